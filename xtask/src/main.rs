//! `cargo xtask`: builds, runs, tests and measures Cairn.

mod arch;
mod bench;
mod build_ebpf;
mod cluster;
mod command;
mod compare;
mod conformance;
mod dist;
mod fuzz;
mod layouts;
mod lint;
mod paths;
mod run;
mod stamp;
mod test;
mod tools;
mod vm;

use std::ffi::OsString;
use std::process::ExitCode;

use clap::Parser;

#[derive(Parser)]
#[command(bin_name = "cargo xtask", about)]
enum Task {
    /// Build Cairn and start the daemon, as root
    #[command(disable_help_flag = true)]
    Run {
        /// Passed on to `cairn run`
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        arguments: Vec<OsString>,
    },
    /// Install the tests' tools, and build the agent and the end-to-end tests
    Prepare,
    /// Prepare, then run the end-to-end tests and the unit tests
    Test {
        /// Filters and flags for the test binaries
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        arguments: Vec<OsString>,
    },
    /// Run the tests of runtimes with every version that can be had
    Versions {
        /// Only the tests whose names contain one of these
        filters: Vec<OsString>,
    },
    /// Run the end-to-end tests with only what Linux 5.15 has
    #[command(name = "test-5.15")]
    AsLinux5_15 {
        /// Filters and flags for the test binary
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        arguments: Vec<OsString>,
    },
    /// Run the page's tests in Firefox
    Firefox,
    /// Check the modules' structure, formatting, types, packaging, clippy's warnings and deploy/
    Lint {
        /// Only these checks
        #[arg(value_parser = lint::CHECKS.map(|(name, _)| name))]
        checks: Vec<String>,
    },
    /// Rebuild the committed BPF objects
    BuildEbpf {
        /// Keep source lines for the verifier's log. Such objects are not to be committed
        #[arg(long)]
        with_lines: bool,
    },
    /// Rewrite the committed tables of the runtimes' fields
    #[command(alias = "python-layouts")]
    Layouts {
        /// Only these runtimes
        #[arg(value_parser = layouts::RUNTIMES.map(|(name, _)| name))]
        runtimes: Vec<String>,
    },
    /// Measure what Cairn costs, beside the released Cairn, perf and lightswitch
    Bench(bench::Arguments),
    /// Run the tests that take too long for the suite
    Soak {
        /// How long the storm lasts
        #[arg(long, default_value_t = 30, value_parser = clap::value_parser!(u32).range(1..))]
        minutes: u32,
        /// Only the tests whose names contain one of these
        filters: Vec<OsString>,
    },
    /// Fuzz Cairn's own parsers
    Fuzz(fuzz::Arguments),
    /// Build the release archive, the Debian package and the container image, in target/dist
    Dist(dist::Arguments),
    /// Profile real programs with Cairn and with another profiler at once, and compare the two
    Compare {
        #[arg(value_parser = compare::PEERS)]
        peer: Option<String>,
    },
    /// Deliver to a real OTLP receiver, and to the Pyroscope program in CAIRN_TEST_PYROSCOPE
    Conformance,
    /// Test on other kernels, under QEMU
    Vm(vm::Arguments),
}

fn main() -> ExitCode {
    let outcome = match Task::parse() {
        Task::Run { arguments } => run::run(&arguments),
        Task::Prepare => test::prepare(),
        Task::Test { arguments } => test::run(&arguments),
        Task::Versions { filters } => test::with_all_versions(&filters),
        Task::AsLinux5_15 { arguments } => test::as_linux_5_15(&arguments),
        Task::Firefox => test::in_firefox(),
        Task::Lint { checks } => lint::run(&checks),
        Task::BuildEbpf { with_lines } => build_ebpf::run(with_lines),
        Task::Layouts { runtimes } => layouts::run(&runtimes),
        Task::Bench(arguments) => bench::run(&arguments),
        Task::Soak { minutes, filters } => bench::soak(minutes, &filters),
        Task::Fuzz(arguments) => fuzz::run(&arguments),
        Task::Dist(arguments) => dist::run(arguments),
        Task::Compare { peer } => compare::run(peer),
        Task::Conformance => conformance::run(),
        Task::Vm(arguments) => vm::run(arguments),
    };
    if let Err(error) = outcome {
        eprintln!("error: {error:#}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}

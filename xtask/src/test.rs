//! `cargo xtask test`.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::Command;
use std::{env, thread};

use anyhow::{Result, anyhow};

use crate::command::{Checked, as_root, cargo, is_root};
use crate::layouts::python;
use crate::paths;
use crate::tools::apt::{self, Package};
use crate::tools::runtimes::{self, Versions};
use crate::tools::{conda, go, npm, publishers};

const PACKAGES: &[Package] = &[
    // Names the C library's own functions, such as `start_thread`.
    Package::with_file("libc6-dbg", "/usr/share/doc/libc6-dbg/copyright"),
    Package::with_program("g++", "g++"),
    Package::with_file("gcc-multilib", "/usr/lib32/crt1.o"),
    Package::with_program("binutils-gold", "ld.gold"),
    Package::with_program("lld", "ld.lld"),
    Package::with_program("dwz", "dwz"),
    Package::with_program("mold", "mold"),
    Package::with_program("musl-tools", "musl-gcc"),
    Package::with_file("libstdc++6-arm64-cross", "/usr/aarch64-linux-gnu/lib/libstdc++.so.6"),
    Package::with_file("openssl", "/usr/bin/openssl"),
    Package::with_file("perl", "/usr/bin/perl"),
    Package::with_file("python3", "/usr/bin/python3"),
    Package::with_file("libpython3-dev", "/usr/lib/x86_64-linux-gnu/pkgconfig/python3-embed.pc"),
    Package::with_file("xz-utils", "/usr/bin/xz"),
    Package::with_file("e2fsprogs", "/sbin/mkfs.ext4"),
    Package::with_program("redis-server", "redis-server").service(),
    Package::with_program("erlang-base", "erl"),
    Package::with_program("nodejs", "node"),
    Package::with_program("php-cli", "php"),
    Package::with_file("php-fpm", "/usr/share/doc/php-fpm/copyright"),
    Package::with_program("ruby", "ruby"),
    Package::with_program("default-jdk-headless", "javac"),
    Package::with_program("strace", "strace"),
    Package::with_program("valgrind", "valgrind"),
    Package::with_file("libjemalloc-dev", "/usr/lib/x86_64-linux-gnu/libjemalloc_pic.a"),
    Package::with_file(
        "libgoogle-perftools-dev",
        "/usr/lib/x86_64-linux-gnu/libtcmalloc_minimal.a",
    ),
    Package::with_file("libmimalloc-dev", "/usr/lib/x86_64-linux-gnu/libmimalloc.so"),
    Package::with_file("systemtap-sdt-dev", "/usr/include/x86_64-linux-gnu/sys/sdt.h"),
    Package::with_program("util-linux", "setpriv"),
];

/// The tests of names and of the model.
const OF_THE_HOOKS: [&str; 5] = ["model::", "names::", "processes::", "swaps::", "--skip=thousand"];

const OF_RUNTIMES: [&str; 7] =
    ["dotnet::", "erlang::", "java::", "node::", "perl::", "php::", "ruby::"];

/// Builds that neither Debian nor conda-forge has: the variable that names one, and its tests.
const OF_OWN_BUILDS: [(&str, &str); 2] =
    [("CAIRN_TEST_ZTS_PHP", "php::a_zts_"), ("CAIRN_TEST_UNTHREADED_PERL", "perl::an_unthreaded_")];

pub fn run(arguments: &[OsString]) -> Result<()> {
    let mut suite = Suite::prepare()?;
    suite.run_end_to_end(arguments)?;
    // Those of files, workers and kernel symbols need root too. They come second, so that CI can
    // compile them on the core that the end-to-end tests leave idle.
    suite.run_as_root(&["--no-fail-fast", "--lib", "--bins", "--"], arguments)?;
    if arguments.iter().any(|argument| !argument.to_string_lossy().starts_with('-')) {
        return Ok(());
    }
    // The kernel has had its choice of hooks. On a new one, these would otherwise go untested.
    suite.environment.push(("CAIRN_TEST_HOOKS", "syscalls".into()));
    suite.run_end_to_end(&[arguments, &OF_THE_HOOKS.map(OsString::from)].concat())
}

/// Installs the tools, and builds the agent and the end-to-end tests.
pub fn prepare() -> Result<()> {
    Suite::prepare().map(drop)
}

/// The tests of runtimes, with every version that can be had.
pub fn with_all_versions(filters: &[OsString]) -> Result<()> {
    let mut suite = Suite::with(Versions::All)?;
    suite.environment.push(("CAIRN_TEST_ELIXIR", runtimes::elixir()?.into()));
    let mut arguments = match filters {
        [] => OF_RUNTIMES.map(OsString::from).into(),
        _ => filters.to_vec(),
    };
    // Other modules' ignored tests belong to other tasks.
    let is_of_runtime = |filter: &OsString| {
        OF_RUNTIMES.iter().any(|module| filter.to_string_lossy().starts_with(module))
    };
    if filters.iter().all(is_of_runtime) {
        arguments.push("--include-ignored".into());
    }
    for (variable, tests) in OF_OWN_BUILDS {
        if env::var_os(variable).is_none() {
            eprintln!("tests {tests}* ... skipped, {variable} is not set");
            arguments.push(format!("--skip={tests}").into());
        }
    }
    suite.run_end_to_end(&arguments)
}

/// The end-to-end tests, with the agent kept from whatever Linux 5.15 lacks.
pub fn as_linux_5_15(arguments: &[OsString]) -> Result<()> {
    let mut suite = Suite::prepare()?;
    suite.environment.push(("CAIRN_TEST_LINUX_5_15", "1".into()));
    let skipped = "wall::the_end_of_every_wait_is_seen";
    eprintln!("test {skipped} ... skipped, the host's kernel may need sched_exit_tp for it");
    suite.run_end_to_end(&[arguments, &["--skip".into(), skipped.into()]].concat())
}

/// The page's main tests, in Firefox.
pub fn in_firefox() -> Result<()> {
    apt::install(&[Package::with_program("firefox-esr", "firefox-esr")])?;
    let driver = conda::program("geckodriver", "geckodriver", "geckodriver")?;
    let mut suite = Suite::prepare()?;
    suite.environment.push(("CAIRN_TEST_GECKODRIVER", driver.into()));
    suite.run_end_to_end(&["page::".into(), "page_over_time::".into()])
}

/// The agent and the end-to-end tests, built, with their tools installed.
pub struct Suite {
    pub environment: Vec<(&'static str, OsString)>,
}

impl Suite {
    pub fn prepare() -> Result<Self> {
        Self::with(Versions::Usual)
    }

    /// Installing mostly waits for the network and the disk, so the build runs beside it.
    fn with(versions: Versions) -> Result<Self> {
        apt::install(&[apt::C_COMPILER])?;
        let targets = ["--bins", "--test=e2e"];
        let build = || Self { environment: Vec::new() }.cargo("build").args(targets).run();
        thread::scope(|scope| {
            let building = scope.spawn(build);
            let suite = Self::install(versions);
            building.join().map_err(|_| anyhow!("the build's thread has panicked"))?.and(suite)
        })
    }

    fn install(versions: Versions) -> Result<Self> {
        apt::install(PACKAGES)?;
        apt::install_chromium()?;
        apt::install_prometheus()?;
        apt::install_perf()?;
        let go = go::install()?;
        let inherited = env::var_os("PATH").unwrap_or_default();
        let path = [go.current_folder].into_iter();
        let path = env::join_paths(path.chain(env::split_paths(&inherited)))?;
        let cairn = env::var_os("CAIRN_BIN").unwrap_or(paths::release()?.join("cairn").into());
        let mut pythons = Vec::new();
        for minor in python::MINOR_VERSIONS {
            pythons.extend(python::install(minor)?.map(|prefix| prefix.join("bin/python3")));
        }
        let mut suite = Self {
            environment: vec![
                ("PATH", path),
                ("CAIRN_TEST_OLD_GO", go.old_program.into()),
                ("CAIRN_TEST_PYTHONS", env::join_paths(pythons)?),
                ("CAIRN_TEST_DDTRACE", publishers::ddtrace()?.into()),
                ("CAIRN_TEST_SPEEDSCOPE", npm::speedscope()?.into()),
                ("CAIRN_BIN", cairn),
            ],
        };
        for runtime in runtimes::ALL {
            suite
                .environment
                .push((runtime.variable, env::join_paths(runtime.programs(versions)?)?));
        }
        Ok(suite)
    }

    /// Runs as root, one test at a time: they measure CPU time, and some stop the agent.
    pub fn run_end_to_end(&self, arguments: &[OsString]) -> Result<()> {
        self.run_as_root(&["--test=e2e", "--", "--test-threads=1"], arguments)
    }

    /// `selection` tells `cargo test` which binary to run.
    pub fn run_as_root(&self, selection: &[&str], arguments: &[OsString]) -> Result<()> {
        let mut command = self.cargo("test");
        if !is_root() {
            // sudo replaces PATH even when it keeps the rest of the environment.
            let mut runner = as_root("env")?;
            for (name, value) in &self.environment {
                runner.arg(format!("{name}={}", value.display()));
            }
            let words = [runner.get_program()].into_iter().chain(runner.get_args());
            let words: Vec<_> = words.map(|word| word.to_string_lossy()).collect();
            command.arg(format!("--config=target.'cfg(all())'.runner={words:?}"));
        }
        let outcome = command.args(selection).args(arguments).run();
        let workloads = paths::release()?.with_file_name("workloads");
        if !is_root() && workloads.exists() {
            as_root("chown")?
                .args(["--recursive", "--reference"])
                .args([paths::release()?, workloads])
                .run()?;
        }
        outcome
    }

    pub fn cargo(&self, subcommand: &str) -> Command {
        let mut command = cargo();
        command.envs(self.environment.iter().cloned()).args(Self::arguments(subcommand));
        command
    }

    /// One profile and one set of packages throughout, so that dependencies are compiled once.
    pub fn arguments(subcommand: &str) -> [&str; 4] {
        [subcommand, "--locked", "--release", "--workspace"]
    }

    pub fn use_agent(&mut self, binary: PathBuf) {
        self.environment.retain(|(name, _)| *name != "CAIRN_BIN");
        self.environment.push(("CAIRN_BIN", binary.into()));
    }
}

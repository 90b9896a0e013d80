//! The end-to-end tests in a guest.

use std::env;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::guest::{Forward, Guest, HOST_ADDRESS, ScratchDisk, Share};
use super::kernel::Kernel;
use super::tools;
use crate::arch::Arch;
use crate::command::Checked;
use crate::paths;
use crate::test::Suite;
use crate::tools::cross::Cross;

pub const SMOKE: &str = "guest::smoke::";

/// The tests that are ignored outside a guest.
const GUEST_ONLY: &str = "guest::";
/// The tests that only Linux 5.10 gets.
const REDUCED: &str = "guest::reduced::";
/// The others that it gets: those of CPU profiles of native code.
const ALSO_REDUCED: &str = "accounts:: delivery:: go:: guest::smoke::the_programs_load_ jit:: labels:: layouts:: \
    names:: processes:: swaps:: unwinding::";
/// The test that changes a guest for good, and so is run in a guest of its own.
const LOCKDOWN: &str = "guest::lockdown::";

/// By the start of their names, with the reason.
const SKIPPED: &[(&str, &str)] = &[
    ("distribution::a_cpp_compile", "takes minutes under emulation"),
    ("python::so_has_every_other", "a guest does not see the other versions"),
    ("node::stacks_are", "takes minutes under emulation"),
    ("node::collected", "takes minutes under emulation"),
    ("ruby::so_they_are_in_a_stripped", "a guest does not see the other versions"),
    ("dotnet::", "Debian has no .NET, and a guest does not see conda-forge's"),
    ("erlang::a_module", "takes minutes under emulation"),
    ("java::a_virtual", "a guest does not see the other versions"),
    ("java::unloaded", "takes minutes under emulation"),
    ("jit::node", "takes minutes under emulation"),
    ("jit::java", "takes minutes under emulation"),
    ("jit::check", "a guest may not see Node.js"),
    ("heap::at_a_period", "valgrind takes minutes under emulation"),
    ("crashes::faults_that_a_jvm", "takes minutes under emulation"),
    ("crashes::the_daemon", "tests the page in a browser, not the kernel"),
    ("scarcity::with_a_worker_stuck", "a guest has no FUSE"),
    ("page::", "tests the page in a browser, not the kernel"),
    ("page_over_time::", "tests the page in a browser, not the kernel"),
    ("labels::the_page", "tests the page in a browser, not the kernel"),
    ("timeline::speedscope", "tests a format in a browser, not the kernel"),
    ("conformance::", "tests delivery, not the kernel"),
    ("outputs::", "tests formats, not the kernel"),
    ("gate::", "needs a machine whose speed is steady"),
    ("tools::", "tests other programs against Cairn's output, not the kernel"),
    ("released::", "tests names and formats, not the kernel"),
    ("diff::go_tool_pprof", "would compile Go's tools in the guest"),
    ("go::names_and_lines_agree_with_go_tool_addr2line", "would compile Go's tools in the guest"),
];

/// What an arm64 guest runs unless it is given filters: all that depends on the machine.
const OF_THE_MACHINE: &str = "accounts:: context:: distribution:: erlang:: go:: guest::smoke:: hooks:: java:: jit:: layouts:: \
    mappings:: model:: names:: node:: perl:: php:: processes:: python:: ruby:: swaps:: unwinding::";

const SKIPPED_ON_ARM64: &[(&str, &str)] = &[
    ("layouts::a_32_bit", "there is no compiler for 32-bit Arm"),
    ("layouts::the_summary_says_why_a_32_bit", "there is no compiler for 32-bit Arm"),
    ("python::an_interpreter_that_is_linked_in", "the guest has no linker"),
    ("go::old_go", "Go 1.18 leaves no way back from its system stack"),
];

const SKIPPED_ON_5_10: &[(&str, &str)] = &[
    ("accounts::a_sample_that_interrupts", "needs a second event"),
    ("labels::an_annotation_has_a_pods_heap", "needs the event heap"),
];

const BUILDER_PORT: u16 = 7000;
const TIME_LIMIT: Duration = Duration::from_secs(2 * 3600);

pub fn run(arch: Arch, kernels: &[Kernel], filters: &[String]) -> Result<()> {
    let tests = Tests::build(arch, "test", "e2e")?;
    let names = match (arch, filters) {
        (Arch::Arm64, []) => {
            tests.names(&Vec::from_iter(OF_THE_MACHINE.split(' ').map(String::from)))
        }
        _ => tests.names(filters),
    }?;
    let mut outcomes = Vec::new();
    for &kernel in kernels {
        let suits = |name: &&String| match kernel {
            Kernel::V5_10 => {
                let mut starts = ALSO_REDUCED.split(' ').chain([REDUCED]);
                arch == Arch::Amd64 && starts.any(|start| name.starts_with(start))
            }
            _ => !name.starts_with(REDUCED),
        };
        let names = without_skipped((arch, kernel), names.iter().filter(suits));
        if !names.is_empty() {
            eprintln!("testing on Linux {kernel}");
            let (apart, rest): (Vec<_>, _) = names.iter().partition(|it| it.starts_with(LOCKDOWN));
            let boots = [rest, apart].into_iter().filter(|names| !names.is_empty());
            let boots = Vec::from_iter(boots.map(|names| tests.run(kernel, &names)));
            outcomes.push((kernel, boots.into_iter().collect::<Result<()>>()));
        }
    }
    ensure!(!outcomes.is_empty(), "no test is left to run; choose another filter or kernel");
    for (kernel, outcome) in &outcomes {
        match outcome {
            Ok(()) => eprintln!("Linux {kernel}: passed"),
            Err(error) => eprintln!("Linux {kernel}: {error:#}"),
        }
    }
    let passed = outcomes.iter().all(|(_, outcome)| outcome.is_ok());
    ensure!(passed, "not every kernel passed");
    Ok(())
}

fn without_skipped<'a>(
    machine: (Arch, Kernel),
    names: impl Iterator<Item = &'a String>,
) -> Vec<&'a String> {
    let runs = |name: &&String| {
        let more = match machine {
            (Arch::Arm64, _) => SKIPPED_ON_ARM64,
            (_, Kernel::V5_10) => SKIPPED_ON_5_10,
            _ => &[],
        };
        let skip = SKIPPED.iter().chain(more).find(|(start, _)| name.starts_with(start));
        skip.inspect(|(_, reason)| eprintln!("test {name} ... skipped, {reason}")).is_none()
    };
    names.filter(runs).collect()
}

pub struct Tests {
    arch: Arch,
    program: PathBuf,
    environment: Vec<(&'static str, OsString)>,
    /// The folder that workloads are built in, and their compilers' variables.
    workloads: PathBuf,
    compilers: Vec<(&'static str, OsString)>,
}

impl Tests {
    /// Builds the `test` or `bench` of this name.
    pub fn build(arch: Arch, kind: &str, name: &str) -> Result<Self> {
        let mut suite = Suite::prepare()?;
        let (mut cargo, mut compilers) = (suite.cargo("test"), suite.environment.clone());
        let mut workloads = paths::release()?.with_file_name("");
        if arch != Arch::HOST {
            let cross = Cross::install()?;
            cross.add_musl(&tools::system(arch)?)?;
            cargo = cross.cargo(&Suite::arguments("test"));
            // With a test beside it, the agent's dependencies have the features of `cargo test`.
            cross.cargo(&Suite::arguments("build")).args(["--bin=cairn", "--test=e2e"]).run()?;
            let path = compilers.iter().filter(|(name, _)| *name == "PATH");
            let path = path.flat_map(|(_, path)| env::split_paths(path));
            let path = env::join_paths([cross.programs()].into_iter().chain(path))?;
            compilers.extend([("PATH", path), ("GOARCH", arch.name().into())]);
            suite.use_agent(cross.agent("release"));
            workloads = cross.folder;
        }
        let messages = cargo
            .args([&format!("--{kind}={name}"), "--no-run", "--message-format=json"])
            .read()?;
        let program = (messages.split(r#""executable":""#).skip(1))
            .filter_map(|rest| rest.split('"').next())
            .find(|path| path.contains(&format!("/deps/{name}-")))
            .with_context(|| format!("cargo did not build {name}"))?;
        let environment = suite.environment;
        Ok(Self { arch, program: program.into(), environment, workloads, compilers })
    }

    fn names(&self, filters: &[String]) -> Result<Vec<String>> {
        let list = |flags: &[&str]| -> Result<Vec<String>> {
            let mut command = Command::new(&self.program);
            let text = self.output_of(command.arg("--list").args(flags).args(filters))?;
            let names = text.lines().filter_map(|line| line.strip_suffix(": test"));
            Ok(names.map(String::from).collect())
        };
        let (mut names, ignored) = (list(&[])?, list(&["--ignored"])?);
        names.retain(|name| name.starts_with(GUEST_ONLY) || !ignored.contains(name));
        Ok(names)
    }

    fn output_of(&self, command: &mut Command) -> Result<String> {
        if self.arch == Arch::HOST {
            return command.read();
        }
        let (mut guest, output) = (self.guest(Kernel::V6_1)?, tempfile::NamedTempFile::new()?);
        guest.output = Some(output.path().into());
        let status = guest.start(command)?.wait(TIME_LIMIT)?;
        let text = std::fs::read_to_string(output)?;
        ensure!(status == 0, "the tests do not start in the guest: {text}");
        Ok(text)
    }

    /// For the guest.
    pub fn command(&self) -> Command {
        let mut command = Command::new(&self.program);
        command
            .current_dir(paths::workspace())
            .envs(self.environment.iter().cloned())
            .env("TMPDIR", "/var/tmp")
            .env("CAIRN_TEST_EMULATED", "1")
            .env("CAIRN_TEST_BUILDER", format!("{HOST_ADDRESS}:{BUILDER_PORT}"));
        let is_passed = |name: &str| {
            name.starts_with("RUST_TEST_")
                || ["CAIRN_TEST_HOOKS", "CAIRN_TEST_LINUX_5_15"].contains(&name)
        };
        command.envs(env::vars().filter(|(name, _)| is_passed(name)));
        command
    }

    fn run(&self, kernel: Kernel, names: &[&String]) -> Result<()> {
        let mut command = self.command();
        command.args(["--test-threads=1", "--include-ignored", "--exact"]).args(names);
        let mut guest = self.guest(kernel)?.start(&command)?;
        let (status, console) = (guest.wait(TIME_LIMIT)?, guest.console());
        ensure!(status == 0, "tests failed; the console said:\n{console}");
        // Some tests provoke the OOM killer, whose report has a trace.
        let count = |text| console.to_lowercase().matches(text).count();
        let is_calm =
            count("call trace:") <= count("invoked oom-killer") && count("leaking uprobe") == 0;
        ensure!(is_calm, "the kernel complained:\n{console}");
        Ok(())
    }

    pub fn guest(&self, kernel: Kernel) -> Result<Guest> {
        let mut guest = Guest::new(self.arch, kernel);
        // The tests that change the whole machine look for this.
        guest.kernel_arguments.push("cairn.guest");
        // A third CPU stays offline, until a test wants a gap in the numbers.
        guest.cpus = 3;
        guest.kernel_arguments.push("maxcpus=2");
        guest.disk = Some(ScratchDisk { mount_point: "/var/tmp", gibibytes: 8 });

        let release = paths::release()?;
        let mut folders = vec![paths::workspace()];
        let cairn = (self.environment.iter()).find(|(name, _)| *name == "CAIRN_BIN");
        let cairn = cairn.and_then(|(_, path)| Path::new(path).parent());
        for folder in [release.parent(), cairn].into_iter().flatten() {
            if !folders.iter().any(|shared| folder.starts_with(shared)) {
                folders.push(folder);
            }
        }
        guest.shares.extend(folders.iter().map(Share::read_only));

        // QEMU cuts a longer command short.
        let variables = self
            .compilers
            .iter()
            .filter(|(name, _)| ["PATH", "GOARCH", "CAIRN_TEST_OLD_GO"].contains(name));
        let mut words = vec!["env".to_owned()];
        words.extend(variables.map(|(name, value)| format!("{name}={}", value.display())));
        words.push(release.join("build-workload").display().to_string());
        words.push(self.workloads.display().to_string());
        guest.forwards.push(Forward::Program { port: BUILDER_PORT, words });
        Ok(guest)
    }
}

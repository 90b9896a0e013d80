//! The `crash` and `oom` events.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use cairn_tests::pace::eventually;
use cairn_tests::process::reported;
use cairn_tests::profile::{Profile, Sample};
use cairn_tests::receiver::Receiver;
use cairn_tests::record::cairn;
use cairn_tests::sandbox::Sandbox;
use cairn_tests::workload::Workload;

use crate::page;

fn crasher() -> Workload {
    Workload::new("crasher.c")
}

/// With what Cairn said, and its exit status.
fn record(events: &str, command: &[&str]) -> Result<(Profile, String, Option<i32>)> {
    let (sandbox, cairn) = (Sandbox::new()?, cairn()?);
    let file = sandbox.path("crash.pb.gz");
    let mut recorder =
        sandbox.spawn(&[&[&cairn, "record", "-e", events, "-o", &file, "--"], command].concat())?;
    let (status, said) = (recorder.wait()?, recorder.stderr()?);
    Ok((Profile::read(&file).context(said.clone())?, said, status.code()))
}

/// Requires one whole stack, in which these functions call one another.
fn ensure_crash(command: &[&str], (name, number): (&str, i32), callers: &[&str]) -> Result<Sample> {
    let (profile, said, status) = record("crash", command)?;
    let [sample] = &profile.samples[..] else { bail!("{command:?} gave:\n{profile}{said}") };
    ensure!(sample.count == 1 && sample.label("signal") == name && status == Some(128 + number));
    ensure!(sample.reaches_its_threads_start() && sample.passes(callers), "{}", sample.folded());
    ensure!(said.contains(&format!("was killed by {name}:\n    ")), "{said}");
    ensure!(callers.iter().all(|caller| said.contains(&format!("\n    {caller} ("))), "{said}");
    Ok(sample.clone())
}

const SEGV: (&str, i32) = ("SIGSEGV", 11);
const ABRT: (&str, i32) = ("SIGABRT", 6);

#[test]
fn each_way_to_crash_gives_one_whole_stack_that_shows_the_fault() -> Result<()> {
    let program = crasher().build()?;
    for (how, signal, callers) in [
        ("fault", SEGV, &["main", "die", "fault"][..]),
        ("abort", ABRT, &["main", "abort"]),
        ("null_call", SEGV, &["main", "die"]),
        ("handler", SEGV, &["main", "die", "fault", "raise"]),
        ("signal_stack", SEGV, &["main", "die", "fault"]),
        ("threads", SEGV, &["fault_together", "fault"]),
    ] {
        ensure_crash(&[&program, how], signal, callers)?;
    }
    let overflow = ensure_crash(&[&program, "overflow"], SEGV, &["main", "die", "recurse"])?;
    ensure!(
        overflow.frames[500].function.ends_with(" frames left out]")
            && overflow.frames.len() <= 1000
    );
    let (profile, _, status) = record("crash", &[&program, "terminate"])?;
    ensure!(profile.count() == 0 && status == Some(128 + 15));
    Ok(())
}

#[test]
fn rust_and_a_python_extension_crash_with_their_own_frames() -> Result<()> {
    let rust = Workload::new("leaker.rs").flags(&["-Cpanic=abort"]).build()?;
    ensure_crash(&[&rust, "panic"], ABRT, &["leaker::main", "leaker::give_up"])?;
    ensure_crash(&[&rust, "overflow"], ABRT, &["leaker::main", "leaker::descend"])?;
    let library = crasher().flags(&["-shared", "-fPIC"]).build()?;
    let script = format!("import ctypes\ndef risk(): ctypes.CDLL({library:?}).fault()\nrisk()");
    let python = ["/usr/bin/python3", "-S", "-X", "faulthandler", "-c", &script];
    ensure_crash(&python, SEGV, &["<module>", "risk", "fault"]).map(drop)
}

#[test]
fn faults_that_a_jvm_handles_are_no_crashes() -> Result<()> {
    let classes = Workload::new("Thrower.java").build()?;
    let recording = Sandbox::new()?.record_event(
        "crash,signal:signal_deliver/period=1/",
        &["java", "-cp", &classes, "Thrower"],
    )?;
    let faults = recording.profile.samples.iter().map(|sample| sample.values[2]).sum::<u64>();
    ensure!(reported(&recording.stdout, "caught")? == 1_000_000 && faults > 0);
    ensure!(recording.profile.count() == 0, "{}", recording.profile);
    Ok(())
}

/// A cgroup with a memory limit below the test's own, in whichever hierarchy has that controller.
struct MemoryLimit {
    folder: PathBuf,
    /// From the hierarchy's root.
    path: String,
}

impl MemoryLimit {
    fn new(bytes: &str) -> Result<Self> {
        let own = fs::read_to_string("/proc/self/cgroup")?;
        let (root, parent, file) = match own.lines().find_map(|line| line.split_once(":memory:")) {
            Some((_, parent)) => ("/sys/fs/cgroup/memory", parent, "memory.limit_in_bytes"),
            // A v2 cgroup that has processes cannot give a controller to its children.
            None => ("/sys/fs/cgroup", "", "memory.max"),
        };
        let parent = format!("{root}{}", parent.trim_end_matches('/'));
        let folder = tempfile::TempDir::with_prefix_in("cairn-test-", &parent)?.keep();
        let limit = Self { path: folder.display().to_string()[root.len()..].to_owned(), folder };
        if !limit.folder.join(file).exists() {
            fs::write(Path::new(&parent).join("cgroup.subtree_control"), "+memory")?;
        }
        fs::write(limit.folder.join(file), bytes)?;
        for (swap, value) in [("memory.swappiness", "0"), ("memory.swap.max", "0")] {
            limit
                .folder
                .join(swap)
                .exists()
                .then(|| fs::write(limit.folder.join(swap), value))
                .transpose()?;
        }
        Ok(limit)
    }

    /// For a shell, which then runs its arguments in the cgroup.
    fn script(&self) -> String {
        format!(r#"echo 0 >{}/cgroup.procs && exec "$@""#, self.folder.display())
    }
}

impl Drop for MemoryLimit {
    fn drop(&mut self) {
        if let Err(error) = eventually(|| Ok(fs::remove_dir(&self.folder)?)) {
            eprintln!("cannot remove {}: {error:#}", self.path);
        }
    }
}

#[test]
fn an_oom_kill_has_its_victim_its_cgroup_and_the_stack_that_allocated() -> Result<()> {
    let (limit, program) = (MemoryLimit::new("32M")?, crasher().build()?);
    let (profile, said, status) =
        record("oom", &["sh", "-c", &limit.script(), "sh", &program, "hoard"])?;
    let [sample] = &profile.samples[..] else { bail!("{profile}{said}") };
    ensure!(
        sample.label("process") == "crasher" && sample.label("cgroup") == limit.path,
        "{sample:?}"
    );
    ensure!(sample.passes(&["_start", "main", "hoard", "oom_kill_process"]), "{}", sample.folded());
    ensure!(
        said.contains(&format!("in {} was killed by the OOM killer", limit.path))
            && status == Some(137)
    );

    // The kernel now prefers another victim to the process that asks. The adjustment is worth the
    // cgroup's limit, which that process nearly has, so the victim must hold some memory too.
    let script = r#"choom -n 1000 -- dd if=/dev/zero bs=8M count=1 | (head -c 1; "$0" hoard)"#;
    let (profile, ..) =
        record("oom", &["sh", "-c", &limit.script(), "sh", "sh", "-c", script, &program])?;
    let is_bystander =
        |it: &Sample| it.label("process") == "dd" && it.root() == "[allocated by crasher]";
    ensure!(profile.count_of(|it| is_bystander(it) && it.has("hoard")) == 1, "{profile}");
    Ok(())
}

#[test]
fn the_daemon_logs_counts_lists_and_pushes_each_death() -> Result<()> {
    let limit = MemoryLimit::new("32M")?;
    let (sandbox, receiver, program) = (Sandbox::new()?, Receiver::start()?, crasher().build()?);
    let config =
        format!("events: [cpu, mmap, crash, oom]\npyroscope: [{{url: '{}'}}]", receiver.url());
    let (daemon, browser) = page::start(&sandbox, &config)?;
    sandbox.spawn(&[&sandbox.copy(&program, "<b>faulty")?, "fault"])?.wait()?;
    sandbox.spawn(&["sh", "-c", &limit.script(), "sh", &program, "hoard"])?.wait()?;
    eventually(|| {
        let (log, metrics, pushed) =
            (daemon.process.stderr()?, daemon.metrics()?, receiver.profile()?);
        for part in [
            "was killed by SIGSEGV: fault (<b>faulty) < die (",
            "hoard (crasher)",
            "by the OOM killer",
            "MiB mapped by hoard",
        ] {
            ensure!(log.contains(part), "{log}");
        }
        ensure!(metrics.count(r#"cairn_profiled_crashes_total{service_name="<b>faulty"}"#)? == 1);
        ensure!(metrics.count(r#"cairn_profiled_oom_kills_total{service_name="crasher"}"#)? == 1);
        let of = |name: &str, function| {
            pushed.weight_of(|it| it.label("__name__") == name && it.has(function))
        };
        ensure!(
            of("crash", "fault") == 1 && of("oom", "hoard") == 1 && of("mmap", "hoard") > 16 << 20
        );
        Ok(())
    })?;
    browser.open(&daemon.url("/"))?;
    browser.await_text("#deaths summary", "<b>faulty (PID ")?;
    browser.click("#deaths summary")?;
    browser.await_text("#deaths details[open]", "mapped by hoard")?;
    browser.ensure_no_complaints()
}

//! The `heap` event.

use std::fs;
use std::ops::Range;

use anyhow::{Context, Result, ensure};
use cairn_tests::daemon::Daemon;
use cairn_tests::http;
use cairn_tests::pace::{eventually, scaled};
use cairn_tests::process::{Process, mapped_range, reported};
use cairn_tests::profile::Profile;
use cairn_tests::receiver::Receiver;
use cairn_tests::record::Recording;
use cairn_tests::sandbox::Sandbox;
use cairn_tests::workload::Workload;
use rustix::process::Signal;

const LIBRARIES: &str = "/usr/lib/x86_64-linux-gnu";
const EVERY_BLOCK: &str = "heap/period=1/";

pub fn leaker() -> Workload {
    Workload::new("leaker.c").compiler("g++")
}

fn record(event: &str, command: &[&str]) -> Result<Recording> {
    record_with(&["-e", event], command)
}

/// For a command whose children, or later programs, allocate at once.
fn record_held(command: &[&str]) -> Result<Recording> {
    record_with(&["--hold-children", "-e", EVERY_BLOCK], command)
}

fn record_with(flags: &[&str], command: &[&str]) -> Result<Recording> {
    let words = [flags, &["--"], command].concat();
    let recording = Sandbox::new()?.start_recorder(&words)?.finish()?;
    ensure!(recording.metrics.accounts()?.dropped == 0, "{}", recording.stderr);
    ensure!(recording.metrics.count("cairn_unfollowed_total")? == 0);
    Ok(recording)
}

/// Blocks and bytes allocated, then blocks and bytes in use.
fn totals(profile: &Profile) -> [u64; 4] {
    [0, 1, 2, 3].map(|index| profile.samples.iter().map(|sample| sample.values[index]).sum())
}

fn under(caller: &str, profile: &Profile) -> [u64; 4] {
    totals(&profile.only(|sample| sample.has(caller)))
}

/// In the order of [`totals`].
fn by_valgrind(command: &[&str]) -> Result<[u64; 4]> {
    let flags = ["valgrind", "--run-libc-freeres=no", "--run-cxx-freeres=no", "--log-fd=1"];
    let log = Sandbox::new()?.run(&[&flags, command].concat())?.replace(',', "");
    let numbers = |after| -> Result<Vec<u64>> {
        let line =
            log.split_once(after).and_then(|(_, rest)| rest.lines().next()).context(after)?;
        Ok(line.split(' ').filter_map(|word| word.parse().ok()).collect())
    };
    let (all, in_use) = (numbers("total heap usage:")?, numbers("in use at exit:")?);
    Ok([all[0], all[2], in_use[1], in_use[0]])
}

pub fn has_probes(sandbox: &Sandbox, process: &Process) -> Result<bool> {
    has_probes_in("libc.so", sandbox, process)
}

/// Whether a file's code in the process differs from the file, as it does with a probe in it.
pub fn has_probes_in(name: &str, sandbox: &Sandbox, process: &Process) -> Result<bool> {
    let maps = sandbox.read(&format!("/proc/{}/maps", process.pid()))?;
    let line = maps.lines().find(|it| it.contains("r-xp") && it.contains(name));
    let Range { start, end } = mapped_range(line.context("it is not mapped")?)?;
    let mut code = vec![0; (end - start) as usize];
    let memory = fs::File::open(sandbox.outside(&format!("/proc/{}/mem", process.pid())))?;
    std::os::unix::fs::FileExt::read_exact_at(&memory, &mut code, start)?;
    let name = format!("/proc/{}/map_files/{start:x}-{end:x}", process.pid());
    let file = fs::read(sandbox.outside(&name))?;
    Ok(!(0..file.len()).step_by(4096).any(|offset| file[offset..].starts_with(&code)))
}

#[test]
fn at_a_period_of_one_byte_the_totals_are_valgrinds_in_cpp_and_in_rust() -> Result<()> {
    let (cpp, rust) = (leaker().build()?, Workload::new("leaker.rs").build()?);
    for (command, leak) in
        [(&[&cpp, "leak", "100", "churn", "50"][..], "leak"), (&[&rust], "leaker::leak")]
    {
        let Recording { profile, stderr, .. } = record(EVERY_BLOCK, command)?;
        let types = [
            "alloc_objects/count",
            "alloc_space/bytes",
            "inuse_objects/count",
            "inuse_space/bytes",
        ];
        ensure!(
            profile.sample_types == types && profile.period_type.as_deref() == Some("space/bytes")
        );
        let (found, expected) = (totals(&profile), by_valgrind(command)?);
        ensure!(found == expected, "{found:?}, not {expected:?}:\n{profile}");
        ensure!(under(leak, &profile) == [100, 4800, 100, 4800], "{profile}");
        ensure!(stderr.contains(&format!("4.7 KiB  {leak}\n")), "{stderr}");
        profile.ensure_share("whole", 99, profile.wholeness()?)?;
    }
    Ok(())
}

#[test]
fn every_allocator_has_exact_totals_shared_or_static_and_may_throw() -> Result<()> {
    let shared = leaker().build()?;
    let archive = |name| {
        let flag = format!("-Wl,--whole-archive,{LIBRARIES}/lib{name}.a,--no-whole-archive");
        leaker().flags(&[&flag]).build()
    };
    let musl = || Workload::new("leaker.c").compiler("musl-gcc");
    let preloaded = ["jemalloc.so.2", "tcmalloc_minimal.so.4", "mimalloc.so.2"];
    let mut programs =
        Vec::from(preloaded.map(|name| (format!("{LIBRARIES}/lib{name}"), shared.clone())));
    for program in [
        leaker().flags(&["-static"]).build()?,
        musl().build()?,
        musl().flags(&["-static"]).build()?,
        archive("jemalloc_pic")?,
        archive("tcmalloc_minimal")?,
    ] {
        programs.push((String::new(), program));
    }
    for (library, program) in programs {
        // This build of mimalloc aborts where `new` should throw.
        let failures = if library.contains("mimalloc") { "0" } else { "3" };
        let preload = format!("LD_PRELOAD={library}");
        let command = ["env", &preload, &program, "fail", failures, "leak", "100", "churn", "20"];
        let Recording { profile, stdout, .. } = record_held(&command)?;
        let expected = [reported(&stdout, "blocks")?, reported(&stdout, "bytes")?, 0, 0];
        let (churned, leaked) = (under("churn", &profile), under("leak", &profile));
        ensure!(churned == expected, "{command:?}: {churned:?}, not {expected:?}:\n{profile}");
        ensure!(leaked == [100, 4800, 100, 4800], "{command:?}: {leaked:?}:\n{profile}");
        ensure!(under("fail", &profile)[1] < 1 << 20 && stdout == Sandbox::new()?.run(&command)?);
    }
    Ok(())
}

#[test]
fn sampled_totals_are_within_their_error_and_blame_only_the_leak() -> Result<()> {
    const PERIOD: f64 = 4096.0;
    let (leaks, turns) = (scaled(40_000), scaled(2000).to_string());
    let command = [&leaker().build()?, "leak", &leaks.to_string(), "churn", &turns];
    let Recording { profile, stdout, .. } = record("heap/period=4KiB/", &command)?;
    let ([_, _, blocks, leaked], [_, churned, _, left]) =
        (under("leak", &profile), under("churn", &profile));
    for (found, expected) in [(leaked, 48 * leaks), (churned, reported(&stdout, "bytes")?)] {
        let error = (expected as f64 * PERIOD).sqrt();
        ensure!((found.abs_diff(expected) as f64) < 5.0 * error, "{found} bytes, of {expected}");
    }
    ensure!(left == 0 && blocks * 48 == leaked, "{profile}");
    Ok(())
}

#[test]
fn a_fork_and_an_exec_begin_heaps_of_their_own() -> Result<()> {
    let program = leaker().build()?;
    let profile = record_held(&[&program, "share", "30"])?.profile;
    ensure!(under("leak_in_child", &profile) == [30, 1440, 30, 1440], "{profile}");
    let shared = totals(&profile.only(|it| it.frames[0].function == "share"));
    ensure!(shared == [100, 100_000, 50, 50_000], "{shared:?}");
    let profile =
        record(EVERY_BLOCK, &[&program, "leak", "100", "exec", "-", "leak", "7"])?.profile;
    ensure!(under("leak", &profile) == [107, 107 * 48, 7, 7 * 48], "{profile}");
    Ok(())
}

#[test]
fn a_command_is_not_traced_once_it_runs() -> Result<()> {
    let status = record("heap", &["grep", "TracerPid", "/proc/self/status"])?.stdout;
    ensure!(status.trim() == "TracerPid:\t0", "{status}");
    Ok(())
}

#[test]
fn a_c_extension_has_pythons_frames_from_its_first_block() -> Result<()> {
    let library = Workload::new("leaker.c").flags(&["-shared", "-fPIC"]).build()?;
    let script = format!("import ctypes\ndef cache(): ctypes.CDLL({library:?}).leak(100)\ncache()");
    let profile = record(EVERY_BLOCK, &["/usr/bin/python3", "-S", "-c", &script])?.profile;
    let leaked = totals(&profile.only(|it| it.passes(&["<module>", "cache", "leak"])));
    ensure!(leaked == [100, 4800, 100, 4800], "{leaked:?}:\n{}", profile.only(|it| it.has("leak")));
    Ok(())
}

#[test]
fn only_the_target_has_probes_and_it_outlives_a_killed_cairn() -> Result<()> {
    let (sandbox, program) = (Sandbox::new()?, leaker().build()?);
    let steps = [&program, "leak", "5", "pause", "0", "churn", "10", "pause", "0", "churn", "10"];
    let (mut target, mut bystander) = (sandbox.spawn(&steps)?, sandbox.spawn(&steps)?);
    target.await_pause()?;
    bystander.await_pause()?;
    let mut recorder = sandbox.start_recorder(&["-e", EVERY_BLOCK, "-p", target.pid()])?;
    eventually(|| has_probes(&sandbox, &target)?.then_some(()).context("no probes"))?;
    ensure!(!has_probes(&sandbox, &bystander)?);
    target.resume()?;
    target.await_pause()?;
    recorder.process.signal(Signal::KILL)?;
    recorder.process.wait()?;
    eventually(|| (!has_probes(&sandbox, &target)?).then_some(()).context("probes are left"))?;
    target.resume()?;
    ensure!(reported(&target.finish()?, "blocks")? == 220);

    // A launched command is traced too.
    let command = [
        "sh",
        "-c",
        "echo $$; \"$@\"; echo status $?",
        "sh",
        &program,
        "pause",
        "0",
        "churn",
        "10",
    ];
    let mut recorder = sandbox.start_recorder(&[&["-e", "heap", "--"], &command[..]].concat())?;
    recorder.process.await_pause()?;
    recorder.process.signal(Signal::KILL)?;
    recorder.process.send("\n")?;
    eventually(|| {
        (reported(&recorder.process.stdout()?, "status")? == 0).then_some(()).context("it failed")
    })
}

/// The kernel looks at every mapping of the file for each probe that it removes. With many, that is
/// still under way when a short recording has been written.
#[test]
fn an_exit_while_probes_are_being_taken_out_leaves_none() -> Result<()> {
    const MAP: &str = "import mmap, sys
libc = open(next(line for line in open('/proc/self/maps') if 'libc.so' in line).split()[-1])
maps = [mmap.mmap(libc.fileno(), 0, mmap.MAP_PRIVATE, mmap.PROT_READ) for _ in range(900)]
print('mapped', flush=True)
sys.stdin.read()";
    let sandbox = Sandbox::new()?;
    let mut crowd = Vec::new();
    for _ in 0..24 {
        let mut mapper = sandbox.spawn(&["/usr/bin/python3", "-c", MAP])?;
        mapper.await_output(|it| Ok(it.stdout()?.contains("mapped").then_some(())))?;
        crowd.push(mapper);
    }
    let mut target = sandbox.spawn(&[&leaker().build()?, "pause", "0"])?;
    target.await_pause()?;
    sandbox.start_recorder(&["-e", "heap", "-d", "100ms", "-p", target.pid()])?.finish()?;
    ensure!(!has_probes(&sandbox, &target)?, "probes are left");
    Ok(())
}

#[test]
fn probes_that_cost_too_much_are_taken_out() -> Result<()> {
    let sandbox = Sandbox::new()?;
    let mut target = sandbox.spawn(&[&leaker().build()?, "pause", "0", "storm", "10"])?;
    target.resume()?;
    let mut recorder = sandbox.start_recorder(&["-e", "heap", "-p", target.pid()])?;
    let said = format!("of the CPU time of process {}, and have been taken out", target.pid());
    recorder.process.await_output(|it| Ok(it.stderr()?.contains(&said).then_some(())))?;
    eventually(|| (!has_probes(&sandbox, &target)?).then_some(()).context("probes are left"))?;
    recorder.process.signal(Signal::INT)?;
    let Recording { profile, metrics, stderr, .. } = recorder.finish()?;
    ensure!(stderr.contains("the profile is partial"), "{stderr}");
    ensure!(metrics.count(r#"cairn_probe_failures_total{reason="overhead"}"#)? == 1);
    ensure!(
        under("churn", &profile)[1] > 0 && metrics.sum("cairn_probe_cost_seconds_total")? > 0.0
    );
    Ok(())
}

#[test]
fn the_daemon_follows_what_a_rule_or_a_request_chooses_and_nothing_else() -> Result<()> {
    let (sandbox, receiver, program) = (Sandbox::new()?, Receiver::start()?, leaker().build()?);
    let start = |name| sandbox.spawn(&[&sandbox.copy(&program, name)?, "drip", "1"]);
    let (_chosen, other) = (start("chosen")?, start("other")?);
    let rule = "{source_labels: [service_name], regex: chosen, target_label: __heap__, replacement: 'true'}";
    let url = receiver.url();
    let config = format!(
        "interval: 1s\nevents: [{EVERY_BLOCK}]\nrelabel_configs: [{rule}]\npyroscope: [{{url: '{url}'}}]"
    );
    let daemon = Daemon::configured(&sandbox, &config)?;
    let stored = eventually(|| {
        let stored = receiver.stored()?;
        ensure!(stored.len() >= 2);
        Ok(stored)
    })?;
    for (name, value) in
        [("__name__", "memory"), ("__delta__", "false"), ("service_name", "chosen")]
    {
        ensure!(
            stored.iter().all(|it| it.labels.get(name).is_some_and(|it| it == value)),
            "{name}"
        );
    }
    // Allocations are those of an interval, and what is in use is all so far.
    let (all, last) =
        (totals(&receiver.profile()?), stored.iter().map(|it| totals(&it.profile)[3]).max());
    ensure!(last.is_some_and(|last| last > 0 && last <= all[1]) && all[3] > all[1], "{all:?}");
    ensure!(!has_probes(&sandbox, &other)?);

    let answer = http::get(&daemon.url("/debug/pprof/heap?seconds=1&service=other"))?;
    let profile = Profile::decode(&answer.bytes()?)?;
    ensure!(
        under("leak", &profile)[3] > 0
            && profile.samples.iter().all(|it| it.label("process") == "other")
    );
    eventually(|| (!has_probes(&sandbox, &other)?).then_some(()).context("probes are left"))?;
    let refusal = http::request(&daemon.url("/debug/pprof/heap?seconds=1&pid=99999"))?.text()?;
    ensure!(refusal.contains("process 99999 is not among"), "{refusal}");
    let mut costly = sandbox.spawn(&[&program, "pause", "0", "storm", "10"])?;
    costly.resume()?;
    let url = daemon.url(&format!("/debug/pprof/heap?seconds=2&pid={}", costly.pid()));
    let refusal = http::request(&url)?.text()?;
    ensure!(refusal.contains("and have been taken out"), "{refusal}");
    ensure!(daemon.metrics()?.count(r#"cairn_profiled_heap_bytes{service_name="chosen"}"#)? > 0);
    daemon.stop()
}

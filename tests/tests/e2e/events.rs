//! Counters, tracepoints and time off the CPU.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::time::Duration;

use anyhow::{Result, ensure};
use cairn_tests::daemon::Daemon;
use cairn_tests::http;
use cairn_tests::pace::{ensure_near, ensure_share, eventually, rates_hold, scaled};
use cairn_tests::process::reported;
use cairn_tests::profile::{Profile, Sample};
use cairn_tests::receiver::Receiver;
use cairn_tests::record::{Recording, cairn};
use cairn_tests::sandbox::{Sandbox, is_as_linux_5_15};
use cairn_tests::workload::Workload;

const GETPPID: &str = "syscalls:sys_enter_getppid";

fn waiter() -> Result<String> {
    Workload::new("waiter.c").build()
}

fn record(sandbox: &Sandbox, event: &str, steps: &[&str]) -> Result<Recording> {
    let recording = sandbox.record_event(event, &[&[waiter()?.as_str()], steps].concat())?;
    let accounts = recording.metrics.accounts()?;
    ensure!(accounts.exported == recording.profile.count() && accounts.dropped == 0);
    Ok(recording)
}

fn pages(sandbox: &Sandbox) -> Result<String> {
    let path = sandbox.path("pages.dat");
    File::create(&path)?.set_len(2000 * 4096)?;
    Ok(path)
}

#[test]
fn sleeps_and_waits_for_a_lock_show_under_their_callers() -> Result<()> {
    let sandbox = Sandbox::new()?;
    let Recording { profile, stdout, path, .. } = record(&sandbox, "off-cpu", &["sleep", "lock"])?;
    ensure!(profile.sample_types == ["samples/count", "offcpu/nanoseconds"]);
    for (caller, figure) in [("nap", "slept"), ("contend", "locked")] {
        let own = profile.only(|sample| sample.passes(&["_start", "main", caller]));
        let total = own.weight_of(|_| true);
        ensure_near(caller, total / 1000, reported(&stdout, figure)?, 5)?;
        let waiting = own.weight_of(|sample| sample.label("thread_state") == "waiting");
        ensure_share("waiting", waiting, total, 50)?;
    }
    // `diff` charges the callers too, and not the scheduler.
    let other = record(&sandbox, "off-cpu", &["ask", "1"])?.path;
    let table = sandbox.run(&[&cairn()?, "diff", "-n", "3", &other, &path])?;
    ensure!(table.contains("nap") && !table.contains("schedule"), "{table}");
    let naps = profile.count_of(|sample| sample.has("nap"));
    ensure!(naps >= 500 || !rates_hold(), "only {naps} of 500 sleeps");
    ensure!(profile.frames().all(|frame| !frame.function.contains("bpf_")), "{profile}");
    Ok(())
}

/// One long wait that is sampled at random stands for fifty, so this is a median of five runs.
#[test]
fn a_storm_of_switches_is_sampled_and_still_adds_up() -> Result<()> {
    let script = format!(
        "for run in 1 2 3 4 5; do sleep 0.2; {} switch >$run & wait; echo $!; done",
        waiter()?
    );
    let sandbox = Sandbox::new()?;
    let Recording { profile, stdout, .. } =
        sandbox.record_event("off-cpu", &["sh", "-c", &script])?;
    let (mut runs, mut switches) = (Vec::new(), 0);
    for (pid, run) in stdout.lines().zip(["1", "2", "3", "4", "5"]) {
        let figures = sandbox.read(&sandbox.path(run))?;
        let found = profile.weight_of(|sample| sample.has("rally") && sample.label("pid") == pid);
        runs.push((found / 1000, reported(&figures, "rallied")?));
        switches += reported(&figures, "switches")?;
    }
    runs.sort_by_key(|(found, measured)| found * 1000 / measured);
    eprintln!("{runs:?}, from {} samples of {switches} switches", profile.count());
    ensure_near("off the CPU", runs[2].0, runs[2].1, 10)?;
    ensure!(
        profile.count() < 1000 * (runs.len() as u64 + profile.duration.as_secs()),
        "too many samples"
    );
    Ok(())
}

#[test]
fn a_thread_that_lacks_only_a_cpu_is_runnable() -> Result<()> {
    let spin = "timeout 1 sh -c 'while :; do :; done'";
    let both = format!("{spin} & {spin}; wait");
    let command = ["taskset", "--cpu-list", "0", "sh", "-c", &both];
    let profile = Sandbox::new()?.record_event("off-cpu", &command)?.profile;
    let runnable = profile.weight_of(|sample| sample.label("thread_state") == "runnable");
    ensure_share("runnable", runnable, 1_000_000_000, 80)
}

/// strace holds up the engine whenever it wakes another thread, as it does at the end of a round.
#[test]
fn a_wait_gets_no_more_time_if_the_agent_is_held_up() -> Result<()> {
    let sandbox = Sandbox::new()?;
    let flags = ["-e", "off-cpu", "--", &waiter()?, "pause", "sleep", "sleep", "sleep"];
    let mut recorder = sandbox.start_recorder(&flags)?;
    recorder.process.await_pause()?;
    let engine = recorder.process.thread_id("cairn-engine")?;
    let mut strace =
        sandbox.spawn(&["strace", "-e", "inject=futex:delay_exit=200ms", "-p", &engine])?;
    strace.await_output(|it| Ok(it.stderr()?.contains("attached").then_some(())))?;
    recorder.process.resume()?;
    let Recording { profile, stdout, .. } = recorder.finish()?;
    ensure!(strace.stderr()?.contains("(DELAYED)"), "the engine was never held up");
    let sleeps = stdout.lines().filter_map(|line| reported(line, "slept").ok());
    ensure_near("asleep", profile.weight_of(|it| it.has("nap")) / 1000, sleeps.sum(), 5)
}

#[test]
fn a_wait_that_outlasts_the_recording_counts_up_to_its_end() -> Result<()> {
    let sandbox = Sandbox::new()?;
    let recorder =
        sandbox.start_recorder(&["-e", "off-cpu", "-d", "1500ms", "--", "sleep", "2"])?;
    let profile = recorder.finish()?.profile;
    ensure_near("asleep", profile.weight_of(|_| true), profile.duration.as_nanos() as u64, 5)
}

#[test]
fn every_page_fault_is_counted_and_lands_on_what_it_touched() -> Result<()> {
    let sandbox = Sandbox::new()?;
    let Recording { profile, stdout, .. } =
        record(&sandbox, "page-faults/period=1/", &["touch", &pages(&sandbox)?])?;
    ensure!(profile.sample_types == ["samples/count", "page_faults/count"]);
    ensure_near("faults", profile.weight_of(|_| true), reported(&stdout, "faults")?, 2)?;
    for place in ["pages.dat", "[anon]", "[heap]", "[stack]"] {
        let faults = profile.weight_of(|sample| sample.has_chain(&["write_pages", place]));
        ensure!((1960..=2040).contains(&faults), "{faults} faults on {place}:\n{profile}");
    }
    Ok(())
}

#[test]
fn a_counter_is_weighted_by_its_period() -> Result<()> {
    let sandbox = Sandbox::new()?;
    let pages = pages(&sandbox)?;
    let Recording { profile, stdout, .. } =
        record(&sandbox, "faults/period=20/", &["touch", &pages])?;
    ensure!(profile.samples.iter().all(|sample| sample.weight == 20 * sample.count));
    ensure_near("faults", profile.weight_of(|_| true), reported(&stdout, "faults")?, 10)?;

    let Recording { profile, stdout, .. } =
        record(&sandbox, "context-switches/freq=999/", &["switch"])?;
    let (samples, switches) = (profile.count(), reported(&stdout, "switches")?);
    ensure!(samples * 4 < switches || !rates_hold(), "{samples} samples of {switches} switches");
    ensure_near("switches", profile.weight_of(|_| true), switches, 10)
}

#[test]
fn a_short_burst_adds_up_at_the_default_pace_and_the_summary_says_that_it_was_thinned() -> Result<()>
{
    let sandbox = Sandbox::new()?;
    let pages = pages(&sandbox)?;
    let (mut found, mut real) = (0, 0);
    for _ in 0..2 {
        let Recording { profile, stdout, stderr, .. } =
            record(&sandbox, "faults", &["touch", &pages])?;
        ensure!(stderr.contains("taken at random") || !rates_hold(), "{stderr}");
        found += profile.weight_of(|_| true);
        real += reported(&stdout, "faults")?;
    }
    ensure_near("faults", found, real, 30)
}

#[test]
fn a_process_that_is_stuck_already_gets_advice() -> Result<()> {
    let sandbox = Sandbox::new()?;
    let mut stuck = sandbox.spawn(&[&waiter()?, "pause"])?;
    stuck.await_pause()?;
    let recorder = sandbox.start_recorder(&["-e", "off-cpu", "-d", "100ms", "-p", stuck.pid()])?;
    ensure!(recorder.finish()?.stderr.contains("no thread began a wait"));
    let recorder = sandbox.start_recorder(&["-d", "100ms", "-p", stuck.pid()])?;
    ensure!(recorder.finish()?.stderr.contains("see where it waits with -e wall"));
    Ok(())
}

#[test]
fn a_busy_event_leaves_cpu_time_its_cold_samples() -> Result<()> {
    let (sandbox, receiver) = (Sandbox::new()?, Receiver::start()?);
    let config = format!(
        "interval: 1s\nevents: [mmap, cpu]\nlimits: {{cold_budget: 4MiB}}\npyroscope: [url: '{}']",
        receiver.url()
    );
    let daemon = Daemon::configured(&sandbox, &config)?;
    sandbox.run(&[
        "sh",
        "-c",
        &format!("for _ in $(seq {}); do openssl version; done", scaled(400)),
    ])?;
    daemon.stop()?;
    let refused = |name: &str| {
        let stored = receiver.stored()?.into_iter().filter(|it| it.labels["__name__"] == name);
        let refused =
            stored.map(|it| it.profile.count_of(|sample| sample.root().contains("cold_budget")));
        anyhow::Ok(refused.sum::<u64>())
    };
    ensure!(refused("mmap")? > 0 || !rates_hold(), "mmap did not spend its budget");
    ensure!(refused("process_cpu")? == 0);
    Ok(())
}

#[test]
fn a_tracepoint_is_sampled_by_period_or_by_frequency() -> Result<()> {
    let sandbox = Sandbox::new()?;
    let asks = |sample: &Sample| sample.passes(&["main", "ask"]);
    let profile = record(&sandbox, &format!("{GETPPID}/period=1/"), &["ask", "300"])?.profile;
    ensure!(profile.weight_of(asks) == 300, "{profile}");

    let calls = scaled(2_000_000);
    let event = format!("{GETPPID}/freq=2000/");
    let profile = record(&sandbox, &event, &["ask", &calls.to_string()])?.profile;
    ensure!(profile.count() * 4 < calls, "{} samples", profile.count());
    ensure_near("calls", profile.weight_of(asks), calls, 20)
}

#[test]
fn an_event_that_is_missing_is_an_error_that_lists_others() -> Result<()> {
    let sandbox = Sandbox::new()?;
    let refusal = |event| {
        let mut process = sandbox.spawn(&[&cairn()?, "record", "-e", event, "--", "true"])?;
        anyhow::Ok((process.wait()?.success(), process.stderr()?))
    };
    for (event, other) in
        [("page-fault", "page-faults"), ("sched:no_such", "sched_switch"), ("cs:u", "modifier")]
    {
        let (succeeded, message) = refusal(event)?;
        ensure!(!succeeded && message.contains(other), "{message}");
    }
    let has_pmu = ["cpu", "cpu_core"].map(|pmu| format!("/sys/bus/event_source/devices/{pmu}"));
    let has_pmu = has_pmu.iter().any(|path| fs::exists(path).unwrap_or(false));
    let (succeeded, message) = refusal("cycles")?;
    ensure!(if succeeded { has_pmu } else { message.contains("context-switches") }, "{message}");
    Ok(())
}

#[test]
fn the_daemon_pushes_and_serves_each_of_its_events() -> Result<()> {
    let (sandbox, receiver) = (Sandbox::new()?, Receiver::start()?);
    let config = format!(
        "interval: 1s\nfrequency: 499\npyroscope: [{{url: '{}'}}]\n\
         events: [cpu, off-cpu, mmap, {{name: page-faults, period: 10}}, '{GETPPID}']",
        receiver.url()
    );
    let daemon = Daemon::configured(&sandbox, &config)?;
    let (waiter, pages) = (waiter()?, pages(&sandbox)?);
    let mut workload =
        sandbox.spawn(&[&waiter, "pause", "touch", &pages, "ask", "9999", "pause"])?;
    workload.await_pause()?;
    // A slow machine must have read the files before five events' samples all wait for them.
    daemon.profile(1)?;
    workload.resume()?;
    workload.await_pause()?;
    let expected = BTreeSet::from([
        "mmap still_mapped/bytes",
        "offcpu offcpu/nanoseconds",
        "page_faults page_faults/count",
        "process_cpu cpu/nanoseconds",
        "syscalls_sys_enter_getppid syscalls_sys_enter_getppid/count",
    ]);
    eventually(|| {
        let mut types = BTreeSet::new();
        for stored in receiver.stored()?.iter().filter(|it| it.labels["service_name"] == "waiter") {
            let last = stored.profile.sample_types.last().cloned().unwrap_or_default();
            types.insert(format!("{} {last}", stored.labels["__name__"]));
        }
        ensure!(types.iter().eq(&expected), "{types:?}");
        Ok(())
    })?;
    let served = |event| {
        let response = http::get(&daemon.url(&format!("/debug/pprof/{event}?seconds=1")))?;
        anyhow::Ok(Profile::decode(&response.bytes()?)?.of_process("waiter"))
    };
    ensure!(served("mmap")?.weight_of(|sample| sample.has("touch")) >= 3 * 2000 * 4096);
    ensure!(served("off-cpu")?.cpu_time() > Duration::from_millis(900));
    ensure!(http::request(&daemon.url("/debug/pprof/major-faults"))?.status() == 404);
    daemon.metrics()?;
    daemon.stop()
}

#[test]
fn an_event_that_is_off_has_no_program_in_the_kernel() -> Result<()> {
    let sandbox = Sandbox::new()?;
    let links = |events: &str| {
        let daemon = Daemon::configured(&sandbox, &format!("events: [{events}]"))?;
        let count = format!("grep -l link_type /proc/{}/fdinfo/* | wc -l", daemon.process.pid());
        anyhow::Ok(sandbox.run(&["sh", "-c", &count])?.trim().parse::<u32>()?)
    };
    // Two or three hooks of the scheduler, and the entry and exit of four calls.
    let types = fs::read("/sys/kernel/btf/vmlinux")?;
    let has_sched_exit = types.split(|&it| it == 0).any(|it| it == b"btf_trace_sched_exit_tp");
    let scheduler = if has_sched_exit && !is_as_linux_5_15() { 3 } else { 2 };
    let (alone, all) = (links("cpu")?, links("cpu, off-cpu, mmap")?);
    ensure!(all == alone + scheduler + 8, "{alone} links for CPU time, and {all} for all");
    Ok(())
}

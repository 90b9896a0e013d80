//! `uprobe`, `usdt`, and a tracepoint's filter.

use anyhow::{Context, Result, ensure};
use cairn_tests::daemon::Daemon;
use cairn_tests::http;
use cairn_tests::pace::{eventually, scaled};
use cairn_tests::process::reported;
use cairn_tests::profile::{Profile, Sample};
use cairn_tests::record::{Recording, cairn};
use cairn_tests::sandbox::Sandbox;
use cairn_tests::workload::Workload;

use crate::heap::{has_probes_in, leaker};

const SELL: &str = "shop::sell(int, long)";

fn probed() -> Result<String> {
    Workload::new("probed.cpp").build()
}

fn record(sandbox: &Sandbox, flags: &[&str], command: &[&str]) -> Result<Recording> {
    let recording = sandbox.start_recorder(&[flags, &["--"], command].concat())?.finish()?;
    ensure!(recording.metrics.accounts()?.dropped == 0, "{}", recording.stderr);
    Ok(recording)
}

/// Of the workload's two callers.
fn calls(profile: &Profile) -> [u64; 2] {
    ["often", "seldom"].map(|caller| profile.weight_of(|it| it.has_chain(&[caller, SELL])))
}

#[test]
fn counts_by_caller_are_exact_in_threads_and_a_child_under_seccomp() -> Result<()> {
    let (sandbox, program, turns) = (Sandbox::new()?, probed()?, scaled(1000));
    let symbols = sandbox.run(&["nm", &program])?;
    let address = symbols
        .lines()
        .find_map(|it| it.strip_suffix(" T _ZN4shop4sellEil"))
        .context("no symbol")?;
    for event in [
        format!("uprobe:{program}:{SELL}"),
        "uprobe:probed:shop::sell".to_owned(),
        "uprobe:probed:shop::sell(int,long)".to_owned(),
        format!("uprobe:{program}:0x{address}"),
        format!("usdt:{program}:shop:sold"),
    ] {
        let Recording { profile, stdout, .. } = record(
            &sandbox,
            &["--hold-children", "-c", "1", "-e", &event],
            &[&program, &turns.to_string()],
        )?;
        ensure!(
            calls(&profile) == [15 * turns, turns] && profile.count() == 16 * turns,
            "{event}:\n{profile}"
        );
        ensure!(reported(&stdout, "caught")? == turns / 10);
    }
    Ok(())
}

#[test]
fn other_events_have_true_stacks_while_threads_pass_breakpoints() -> Result<()> {
    let (program, turns) = (leaker().build()?, scaled(3000).to_string());
    let command = [&program, "churn", &turns];
    let flags = [&["-F", "997", "-e", "cpu,heap", "--"][..], &command].concat();
    let Recording { profile, metrics, .. } = Sandbox::new()?.start_recorder(&flags)?.finish()?;
    // A tick that lands inside the sample of a block is dropped.
    let busy = metrics.count(r#"cairn_samples_dropped_total{reason="sampler_busy"}"#)?;
    ensure!(metrics.accounts()?.dropped == busy);
    let is_true = |it: &Sample| it.root() == "_start" && it.has_chain(&["main", "churn"]);
    profile.only(|it| it.count > 0).ensure_share("whole", 95, is_true)
}

#[test]
fn a_stripped_go_function_counts_once_though_its_stack_grows() -> Result<()> {
    let program = Workload::new("grower.go").flags(&["-ldflags=-s -w"]).build()?;
    let events = format!("uprobe:{program}:main.descend/period=1/,heap,crash");
    let Recording { profile, stdout, .. } =
        record(&Sandbox::new()?, &["-e", &events], &[&program])?;
    ensure!(reported(&stdout, "sum")? == 4950 && profile.count() == 1000, "{profile}");
    Ok(())
}

#[test]
fn a_path_inside_a_container_is_probed_by_record_and_by_the_daemon() -> Result<()> {
    let (sandbox, program) = (Sandbox::new()?, probed()?);
    let script = format!(
        "mount -t tmpfs none /mnt; cp {program} /mnt/real; ln -s real /mnt/shop; exec /mnt/shop 10 pause"
    );
    let start = || sandbox.spawn(&["unshare", "--mount", "sh", "-ec", &script]);
    let event = "uprobe:/mnt/shop:shop::sell/period=1/";
    let (mut first, mut second) = (start()?, start()?);
    first.await_pause()?;
    let recorder = sandbox.start_recorder(&["-e", event, "-p", first.pid()])?;
    // The calls that a new child makes at once are not seen in a process that Cairn has not started.
    let is_exact = |profile: &Profile| matches!(calls(profile), [120..=150, 10]);
    eventually(|| has_probes_in("/mnt/real", &sandbox, &first)?.then_some(()).context("no probe"))?;
    first.resume()?;
    first.resume()?;
    let profile = recorder.finish()?.profile;
    ensure!(is_exact(&profile), "{profile}");

    second.await_pause()?;
    let daemon = Daemon::start(&sandbox, &["-e", event])?;
    second.resume()?;
    second.await_pause()?;
    let url = daemon.url("/page/profile.pb.gz?event=uprobe_shop_shop_sell");
    let profile = Profile::decode(&http::get(&url)?.bytes()?)?;
    ensure!(is_exact(&profile), "{profile}");
    daemon.stop()
}

#[test]
fn what_cannot_be_probed_is_refused_before_the_command_runs() -> Result<()> {
    let (sandbox, cairn, program) = (Sandbox::new()?, cairn()?, probed()?);
    for (flags, cause) in [
        (&[&*format!("uprobe:{program}:shop::sel")][..], "the nearest are shop::sell(int, long)"),
        (&[&format!("usdt:{program}:shop:sol")], "the nearest are shop:sold"),
        (&["uprobe:/no/such/file:main"], "there is no such file"),
        (
            &["syscalls:sys_enter_write", "--filter", "fdd == 1"],
            "there is no field fdd; the fields are",
        ),
    ] {
        let mut recorder =
            sandbox.spawn(&[&[&cairn, "record", "-e"], flags, &["--", "echo", "ran"]].concat())?;
        ensure!(!recorder.wait()?.success() && recorder.stdout()?.is_empty());
        ensure!(recorder.stderr()?.contains(cause), "{}", recorder.stderr()?);
    }
    Ok(())
}

#[test]
fn a_filter_passes_the_hits_that_it_describes() -> Result<()> {
    let script = "for n in 1 2 3; do printf a; printf abc; cd /nowhere; /bin/true; done; /bin/echo";
    for (event, filter, expected) in [
        ("syscalls:sys_enter_write", "fd == 1 && count > 1 || comm == echo", 4),
        ("sched:sched_process_exec", "filename ~ '/bin/t*e' && !(common_pid == 1)", 3),
        ("sched:sched_process_exit", "comm != \"true\"", 2),
    ] {
        let flags = ["-c", "1", "-e", event, "--filter", filter];
        let profile = record(&Sandbox::new()?, &flags, &["sh", "-c", script])?.profile;
        ensure!(profile.count() == expected, "{filter}:\n{profile}");
    }
    Ok(())
}

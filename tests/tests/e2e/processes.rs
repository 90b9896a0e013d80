//! Processes from birth to death.

use std::time::Duration;

use anyhow::{Result, ensure};
use cairn_tests::colours::actor;
use cairn_tests::daemon::Daemon;
use cairn_tests::pace::{ClockCheck, ensure_share, eventually, lengthened, scaled};
use cairn_tests::process::reported;
use cairn_tests::profile::{Frame, Profile, Sample};
use cairn_tests::receiver::Receiver;
use cairn_tests::sandbox::Sandbox;
use cairn_tests::workload::{FRAME_POINTERS, NO_FRAME_POINTERS, Workload};

fn red_and_green() -> Result<(String, String)> {
    Ok((actor("red").build()?, actor("green").build()?))
}

/// Each of the two programs has its own process name and its own functions.
fn ensure_red_and_green(profile: &Profile) -> Result<()> {
    profile.ensure_no_wrong_name()?;
    for (colour, other) in [("red", "green"), ("green", "red")] {
        let own = profile.of_process(colour);
        own.ensure_runs(colour)?;
        ensure!(own.count_of(|sample| sample.runs(other)) == 0, "{own}");
    }
    Ok(())
}

fn check_short_processes(flags: &[&str]) -> Result<()> {
    let spawn = Workload::new("spawn.c").build()?;
    let red = actor("red").flags(flags).build()?;
    let green = actor("green").flags(flags).build()?;
    let count = scaled(1000).to_string();
    let arguments = ["-F", "99", "--", &spawn, "plain", &count, "5", &red, &green];
    let check = ClockCheck::start()?;
    let recording = Sandbox::new()?.start_recorder(&arguments)?.finish()?;
    recording.profile.ensure_no_wrong_name()?;

    let parent = reported(&recording.stdout, "pid")?.to_string();
    let children = recording.profile.only(|sample| sample.label("pid") != parent);
    let microseconds =
        |wanted: fn(&Sample) -> bool| children.only(wanted).cpu_time().as_micros() as u64;
    let named = microseconds(|sample| sample.frames.first().is_some_and(Frame::is_named));
    let clock = reported(&recording.stdout, "children_us")?;
    ensure_share("microseconds found and named", named, clock, 90)?;
    // Five hundred samples give a standard error of 3% or so.
    check.ensure_at_most(
        "found",
        children.cpu_time(),
        Duration::from_micros(clock).mul_f64(1.15),
    )?;
    let whole = microseconds(|sample| sample.runs_any_colour() && sample.has("main"));
    ensure_share("microseconds of spinning found under main", whole, scaled(1000) * 5000, 90)
}

#[test]
fn a_thousand_short_processes_with_frame_pointers() -> Result<()> {
    check_short_processes(FRAME_POINTERS)
}

#[test]
fn a_thousand_short_processes_without_frame_pointers() -> Result<()> {
    check_short_processes(NO_FRAME_POINTERS)
}

#[test]
fn a_forked_child_has_its_parents_code() -> Result<()> {
    let red = actor("red").build()?;
    let recording = Sandbox::new()?.record(&[&red, "fork", "spin", "300"])?;
    let child = reported(&recording.stdout, "child")?.to_string();
    let profile = recording.profile;
    profile.ensure_runs("red")?;
    profile.ensure_share("under the child's PID", 90, |sample| sample.label("pid") == child)
}

#[test]
fn a_vfork_child_shares_code_and_its_exec_leaves_the_parent_alone() -> Result<()> {
    let (red, green) = red_and_green()?;
    let recording = Sandbox::new()?.record(&[&red, "vfork", "200", &green, "spin", "200"])?;
    let profile = recording.profile;
    ensure_red_and_green(&profile)?;
    let execed = profile.of_process("green");
    let in_child = |sample: &Sample| sample.label("pid") == execed.samples[0].label("pid");
    profile.ensure_share("red in the child", 25, |one| one.runs("red") && in_child(one))?;
    profile.ensure_share("red in the parent", 25, |one| one.runs("red") && !in_child(one))
}

#[test]
fn exec_changes_the_name_and_the_code() -> Result<()> {
    let (red, green) = red_and_green()?;
    let command = [&red, "spin", "200", "exec", &green, "spin", "200"];
    ensure_red_and_green(&Sandbox::new()?.record(&command)?.profile)
}

#[test]
fn exec_from_a_second_thread() -> Result<()> {
    let (red, green) = red_and_green()?;
    let command = [&red, "thread", "spin", "200", "exec", &green, "spin", "200"];
    let profile = Sandbox::new()?.record(&command)?.profile;
    ensure_red_and_green(&profile)?;
    let pid = profile.samples[0].label("pid");
    ensure!(profile.samples.iter().all(|sample| sample.label("pid") == pid));
    Ok(())
}

#[test]
fn a_deleted_binary_whose_main_thread_exits() -> Result<()> {
    let sandbox = Sandbox::new()?;
    let red = sandbox.copy(&actor("red").flags(FRAME_POINTERS).build()?, "red")?;
    let recording = sandbox.record(&[&red, "unlink", "leader-exit", "spin", "500"])?;
    recording.profile.ensure_runs("red")
}

#[test]
fn a_deleted_binary_whose_main_thread_left_before_the_agent_came() -> Result<()> {
    let sandbox = Sandbox::new()?;
    let red = sandbox.copy(&actor("red").build()?, "red")?;
    let mut workload = sandbox.spawn(&[&red, "unlink", "leader-exit", "pause", "spin", "99000"])?;
    workload.resume()?;
    eventually(|| {
        let maps = sandbox.read(&format!("/proc/{}/maps", workload.pid()))?;
        ensure!(maps.is_empty(), "the main thread is still there");
        Ok(())
    })?;
    let recorder = sandbox.start_recorder(&["-F", "997", "-d", "1s", "-p", workload.pid()])?;
    recorder.finish()?.profile.ensure_runs("red")
}

#[test]
fn a_reused_pid_has_the_code_of_its_time() -> Result<()> {
    let (red, green) = red_and_green()?;
    let spawn = Workload::new("spawn.c").build()?;
    let milliseconds = lengthened(20, 10).to_string();
    let recording =
        Sandbox::new()?.record(&[&spawn, "one-pid", "40", &milliseconds, &red, &green])?;
    // Now and then a thread of the agent takes the PID, and the workload moves to another.
    ensure!(reported(&recording.stdout, "reused")? > 20);
    ensure_red_and_green(&recording.profile)
}

#[test]
fn a_process_in_a_nested_pid_namespace_has_the_agents_pid_for_it() -> Result<()> {
    let red = actor("red").build()?;
    let command = ["unshare", "--pid", "--fork", &red, "fork", "spin", "300"];
    let recording = Sandbox::new()?.record(&command)?;
    ensure!(reported(&recording.stdout, "child")? == 2);
    let profile = recording.profile.of_process("red");
    profile.ensure_runs("red")?;
    // In the agent's namespace, 1 is init and 2 is no younger than the agent.
    let pid = |sample: &Sample| sample.label("pid").parse::<u32>().unwrap_or(0);
    ensure!(profile.samples.iter().all(|sample| pid(sample) > 2));
    Ok(())
}

#[test]
fn processes_older_than_the_agent_are_named_and_those_outside_are_not_seen() -> Result<()> {
    let (red, green) = red_and_green()?;
    let (sandbox, neighbour) = (Sandbox::new()?, Sandbox::new()?);
    let mut inside = sandbox.spawn(&[&red, "pause", "spin", "99000"])?;
    let mut outside = neighbour.spawn(&[&green, "pause", "spin", "99000"])?;
    inside.resume()?;
    outside.resume()?;
    let recorder = sandbox.start_recorder(&["-F", "997", "-d", "1s", "-a"])?;
    let recording = recorder.finish()?;
    let profile = recording.profile;
    profile.only(|sample| sample.label("pid") == inside.pid()).ensure_runs("red")?;
    let stranger =
        |sample: &Sample| sample.label("process") == "green" || sample.label("pid") == "0";
    ensure!(profile.count_of(stranger) == 0, "{profile}");
    let snapshots = "cairn_proc_snapshots_total{reason=\"startup\"}";
    ensure!(recording.metrics.count(snapshots)? > 0);
    Ok(())
}

#[test]
fn the_service_changes_when_a_shell_execs_the_server() -> Result<()> {
    let (sandbox, receiver) = (Sandbox::new()?, Receiver::start()?);
    let red = actor("red").build()?;
    let daemon = Daemon::start(&sandbox, &["--pyroscope-url", receiver.url()])?;
    let script = r#"i=0; while [ $i -lt 50000 ]; do i=$((i+1)); done; exec "$0" spin 300"#;
    sandbox.run(&["bash", "-c", script, &red])?;
    daemon.stop()?;
    receiver.service("red")?.ensure_runs("red")?;
    let shell = receiver.service("bash")?;
    ensure!(shell.count() > 0 && shell.count_of(Sample::runs_any_colour) == 0, "{shell}");
    Ok(())
}

//! `cairn record`: its targets, its formats and its manners.

use std::fs;

use anyhow::{Context, Result, ensure};
use cairn_tests::cgroup::Cgroup;
use cairn_tests::colours::actor;
use cairn_tests::daemon::Daemon;
use cairn_tests::pace::ensure_share;
use cairn_tests::profile::Profile;
use cairn_tests::record::cairn;
use cairn_tests::sandbox::Sandbox;
use cairn_tests::terminal::Terminal;
use cairn_tests::workload::Workload;

fn ensure_red_alone(profile: &Profile) -> Result<()> {
    ensure!(profile.of_process("green").count() == 0, "a bystander was profiled:\n{profile}");
    profile.of_process("red").ensure_runs("red")
}

#[test]
fn a_command_and_its_children_and_nothing_else() -> Result<()> {
    let sandbox = Sandbox::new()?;
    let _bystander = sandbox.spawn(&[&actor("green").build()?, "spin", "99000"])?;
    let red = actor("red").build()?;
    let profile = sandbox.record(&[&red, "fork", "fork", "spin", "300"])?.profile;
    ensure_red_alone(&profile)?;
    ensure!(profile.sample_types == ["samples/count", "cpu/nanoseconds"]);
    ensure!(
        profile.period == 1_000_000_000 / u64::from(cairn_tests::pace::frequency()),
        "{}",
        profile.period
    );
    Ok(())
}

#[test]
fn a_pid_and_its_children_old_and_new() -> Result<()> {
    let sandbox = Sandbox::new()?;
    let _bystander = sandbox.spawn(&[&actor("green").build()?, "spin", "99000"])?;
    let (red, blue) = (actor("red").build()?, actor("blue").build()?);
    let script = r#""$0" spin 99000 & echo paused; while "$1" spin 100; do :; done"#;
    let mut shell = sandbox.spawn(&["sh", "-c", script, &red, &blue])?;
    shell.await_pause()?;
    let recorder = sandbox.start_recorder(&["-F", "997", "-d", "1500ms", "-p", shell.pid()])?;
    let profile = recorder.finish()?.profile;
    ensure_red_alone(&profile)?;
    let blue = profile.of_process("blue");
    ensure!(blue.samples.iter().any(|one| one.label("pid") != blue.samples[0].label("pid")));
    blue.ensure_runs("blue")
}

#[test]
fn a_cgroup_and_those_below_it() -> Result<()> {
    let cgroup = Cgroup::new()?;
    let below = cgroup.child("below")?;
    let sandbox = Sandbox::new()?;
    let _bystander = sandbox.spawn(&[&actor("green").build()?, "spin", "99000"])?;
    let mut workload =
        sandbox.spawn(&below.around(&[&actor("red").build()?, "pause", "spin", "99000"]))?;
    workload.resume()?;
    let recorder = sandbox.start_recorder(&["-F", "997", "-d", "1s", "--cgroup", &cgroup.path])?;
    ensure_red_alone(&recorder.finish()?.profile)
}

#[test]
fn folded_output_starts_with_the_process_and_marks_kernel_frames() -> Result<()> {
    let sandbox = Sandbox::new()?;
    let frames = Workload::new("frames.c").build()?;
    let output = sandbox.write("out.folded", "an older, longer file\n".repeat(100_000))?;
    sandbox.run(&[&cairn()?, "record", "-o", &output, "--", &frames, "system-call", "500"])?;
    let (mut in_read, mut all) = (0, 0);
    for line in fs::read_to_string(output)?.lines() {
        let (stack, count) = line.rsplit_once(' ').context("no count")?;
        let count: u64 = count.parse().with_context(|| line.to_owned())?;
        all += count;
        if stack.starts_with("frames;_start;")
            && stack.contains(";main;")
            && stack.contains(";vfs_read_[k]")
        {
            in_read += count;
        }
    }
    ensure_share("in vfs_read", in_read, all, 50)
}

#[test]
fn svg_output_is_a_flame_graph() -> Result<()> {
    let sandbox = Sandbox::new()?;
    let red = actor("red").build()?;
    sandbox.run(&[&cairn()?, "record", "-o", "out.svg", "--", &red, "spin", "300"])?;
    let svg = fs::read_to_string(sandbox.path("out.svg"))?;
    ensure!(svg.contains("<svg") && svg.trim_end().ends_with("</svg>"));
    ensure!(svg.contains("<title>red (") && svg.contains("<title>red_work ("));
    Ok(())
}

#[test]
fn the_summary_agrees_with_the_profile() -> Result<()> {
    let recording = Sandbox::new()?.record(&[&actor("red").build()?, "spin", "300"])?;
    let (summary, count) = (recording.stderr, recording.profile.count());
    let hottest = recording.profile.count_of(|sample| sample.frames[0].function == "red_work");
    for expected in [
        &format!("{count} taken, {count} written, 0 dropped"),
        "named: ",
        "truncated: ",
        &format!(" {hottest}  red_work\n"),
    ] {
        ensure!(summary.contains(expected), "no {expected:?} in:\n{summary}");
    }
    ensure!(!summary.contains(['\r', '\x1b']), "progress off a terminal: {summary:?}");
    Ok(())
}

#[test]
fn the_commands_streams_and_surroundings_are_left_alone() -> Result<()> {
    let sandbox = Sandbox::new()?;
    let script = "cat; echo complaint >&2; grep -c tracefs /proc/self/mounts; ls /proc/self/fd; \
        grep -E '^Sig(Blk|Ign)' /proc/self/status; ulimit -n; readlink /proc/self/ns/mnt";
    let mut alone = sandbox.spawn(&["sh", "-c", script])?;
    alone.send("some input\n")?;
    let expected = alone.finish()?;
    let mut recorder = sandbox.start_recording(&["sh", "-c", script])?;
    recorder.process.send("some input\n")?;
    let recording = recorder.finish()?;
    ensure!(recording.stdout == expected, "{:?}, not {expected:?}", recording.stdout);
    ensure!(recording.stderr.contains("complaint\n"), "{}", recording.stderr);
    Ok(())
}

#[test]
fn it_exits_with_the_commands_status() -> Result<()> {
    let sandbox = Sandbox::new()?;
    for (command, expected) in [
        (&["sh", "-c", "exit 42"][..], 42),
        (&["sh", "-c", "kill -KILL $$"], 137),
        (&["no-such-program"], 127),
    ] {
        let status = sandbox.start_recording(command)?.process.wait()?;
        ensure!(status.code() == Some(expected), "{command:?}: {status}");
    }
    Ok(())
}

#[test]
fn a_terminal_shows_progress_and_ctrl_c_writes_the_profile() -> Result<()> {
    let sandbox = Sandbox::new()?;
    let workload = sandbox.spawn(&[&actor("red").build()?, "spin", "99000"])?;
    let command = [&cairn()?, "record", "-F", "997", "-o", "out.pb.gz", "-p", workload.pid()];
    let (mut terminal, mut recorder) = Terminal::start(&sandbox, &command)?;
    let counts = |text: &str| -> Vec<u64> {
        let befores = text.split(" samples");
        befores.filter_map(|before| before.rsplit(' ').next()?.parse().ok()).collect()
    };
    terminal.await_text(|text| counts(text).len() > 1 && counts(text).last() > Some(&200))?;
    terminal.press_ctrl_c()?;
    terminal.await_text(|text| text.contains("red_work"))?;
    recorder.finish()?;
    Profile::read(&sandbox.path("out.pb.gz"))?.ensure_runs("red")
}

#[test]
fn ctrl_c_ends_a_command_and_writes_its_profile() -> Result<()> {
    let sandbox = Sandbox::new()?;
    let (cairn, red) = (cairn()?, actor("red").build()?);
    let command =
        [&cairn, "record", "-F", "997", "-o", "out.pb.gz", "--", &red, "spin", "300", "pause"];
    let (mut terminal, mut recorder) = Terminal::start(&sandbox, &command)?;
    terminal.await_text(|text| text.contains("paused"))?;
    terminal.press_ctrl_c()?;
    let status = recorder.wait()?;
    ensure!(status.code() == Some(130), "{status}");
    Profile::read(&sandbox.path("out.pb.gz"))?.ensure_runs("red")
}

#[test]
fn a_cgroup_that_is_made_anew_is_followed() -> Result<()> {
    let parent = Cgroup::new()?;
    let (first, red) = (parent.child("service")?, actor("red").build()?);
    let sandbox = Sandbox::new()?;
    let daemon = Daemon::start(&sandbox, &["--cgroup", &first.path])?;
    drop(first);
    let second = parent.child("service")?;
    sandbox.run(&second.around(&[&red, "spin", "1000"]))?;
    let taken = daemon.settled_metrics()?.accounts()?.taken;
    ensure!(taken > 0, "no sample was taken");
    Ok(())
}

//! Nothing outside the agent can stall it.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use cairn_tests::colours::actor;
use cairn_tests::daemon::Daemon;
use cairn_tests::pace::{eventually, frequency};
use cairn_tests::record::cairn;
use cairn_tests::sandbox::Sandbox;
use rustix::process::Signal;

#[test]
fn a_daemon_whose_stderr_is_full_samples_answers_and_stops() -> Result<()> {
    let sandbox = Sandbox::new()?;
    // The reader passes the first line on, and then holds the pipe open and fills it.
    let script = r#"mkfifo log
        (exec <log; read -r line; echo "$line" >&2; timeout 1 cat /dev/zero >log; touch full; exec sleep 999) &
        exec "$0" run --listen 127.0.0.1:0 --interval 1s -F "$1" 2>log"#;
    let command = sandbox.command(&["sh", "-c", script, &cairn()?, &frequency().to_string()]);
    let daemon = Daemon::from_command(&sandbox, command)?;
    eventually(|| sandbox.read(&sandbox.path("full")))?;
    // Each of these signals is worth a line.
    eventually(|| {
        for _ in 0..400 {
            daemon.process.signal(Signal::HUP)?;
            std::thread::sleep(Duration::from_micros(500));
        }
        ensure!(
            daemon.metrics()?.count("cairn_log_dropped_lines_total")? > 0,
            "no line is dropped"
        );
        Ok(())
    })?;
    let _workload = sandbox.spawn(&[&actor("red").build()?, "spin", "99000"])?;
    daemon.profile(1)?.of_process("red").ensure_runs("red")?;
    daemon.text("/readyz")?;
    ensure!(daemon.metrics()?.accounts()?.dropped == 0);
    daemon.stop()
}

#[test]
fn a_recording_into_a_pipe_that_nothing_reads_ends_on_a_signal_and_is_saved() -> Result<()> {
    for signal in [Signal::TERM, Signal::HUP] {
        let sandbox = Sandbox::new()?;
        sandbox.run(&["mkfifo", "out.folded"])?;
        let temporary = format!("TMPDIR={}", sandbox.path(""));
        let words = [
            "env",
            "--default-signal",
            &temporary,
            &cairn()?,
            "record",
            "-o",
            "out.folded",
            "--",
            "touch",
            "ran",
        ];
        let mut recorder = sandbox.spawn(&words)?;
        eventually(|| sandbox.read(&sandbox.path("ran")))?;
        recorder.signal(signal)?;
        ensure!(recorder.wait()?.code() == Some(1));
        let log = recorder.stderr()?;
        let saved = log
            .split_once("nothing reads it; it is saved as ")
            .and_then(|it| it.1.split(' ').next());
        sandbox.read(saved.context(log.clone())?)?;
    }
    Ok(())
}

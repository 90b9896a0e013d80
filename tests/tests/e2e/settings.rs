//! Configuration, and what Cairn says when it cannot start.

use std::net::TcpListener;
use std::path::Path;

use anyhow::{Result, ensure};
use cairn_tests::daemon::Daemon;
use cairn_tests::process::Process;
use cairn_tests::profile::Profile;
use cairn_tests::record::cairn;
use cairn_tests::sandbox::Sandbox;

const WORKLOAD: [&str; 3] = ["--", "touch", "started"];
/// Root without the capabilities that Cairn needs, as in a container with the default ones.
pub const POWERLESS: &[&str] = &["setpriv", "--bounding-set=-all", "--inh-caps=-all"];

/// The command fails with one line, apart from its log, that has all of `mentions`, and has started no workload.
pub fn ensure_refused(sandbox: &Sandbox, command: &[&str], mentions: &[&str]) -> Result<()> {
    let mut process = sandbox.spawn(command)?;
    let status = process.wait()?;
    let said = process.stderr()?;
    ensure!(status.code().is_some_and(|code| code != 0), "{status}: {said}");
    let complaints = said.lines().filter(|line| !line.contains(" INFO "));
    ensure!(complaints.count() == 1, "not one line: {said}");
    for mention in mentions {
        ensure!(said.contains(mention), "no {mention:?} in: {said}");
    }
    ensure!(!Path::new(&sandbox.path("started")).exists(), "the workload ran");
    Ok(())
}

pub fn ensure_record_refused(sandbox: &Sandbox, flags: &[&str], mentions: &[&str]) -> Result<()> {
    ensure_refused(sandbox, &[&[&cairn()?, "record"], flags, &WORKLOAD].concat(), mentions)
}

#[test]
fn a_missing_privilege_is_one_sentence() -> Result<()> {
    let (sandbox, cairn) = (Sandbox::new()?, cairn()?);
    let record = [POWERLESS, &[&cairn, "record"], &WORKLOAD].concat();
    ensure_refused(&sandbox, &record, &["grant CAP_BPF"])?;
    let run = [POWERLESS, &[&cairn, "run", "--listen", "127.0.0.1:0"]].concat();
    ensure_refused(&sandbox, &run, &["grant CAP_BPF"])
}

#[test]
fn a_busy_port_is_one_sentence() -> Result<()> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let address = listener.local_addr()?.to_string();
    let command = [&cairn()?, "run", "--listen", &address];
    ensure_refused(&Sandbox::new()?, &command, &[&address, "--listen"])
}

#[test]
fn a_bad_output_is_refused_before_the_workload_starts() -> Result<()> {
    let sandbox = Sandbox::new()?;
    sandbox.run(&["sh", "-ec", "mkdir locked folder.svg; mount -t tmpfs -o ro none locked"])?;
    for output in ["missing/out.pb.gz", "locked/out.pb.gz", "folder.svg"] {
        ensure_record_refused(&sandbox, &["-o", output], &[output])?;
    }
    ensure_record_refused(&sandbox, &["-o", "out.txt"], &[".pb.gz", ".folded", ".svg"])
}

#[test]
fn a_missing_target_is_one_sentence() -> Result<()> {
    let (sandbox, cairn) = (Sandbox::new()?, cairn()?);
    ensure_refused(&sandbox, &[&cairn, "record", "-p", "31999"], &["31999"])?;
    ensure_refused(&sandbox, &[&cairn, "record", "--cgroup", "/no/such/group"], &["/no/such/group"])
}

#[test]
fn a_mistake_in_the_file_is_refused_with_its_line() -> Result<()> {
    let sandbox = Sandbox::new()?;
    for (content, mentions) in [
        ("# note\nfrequency: 19\nintervall: 1s\n", &["line 3", "intervall", "`interval`"][..]),
        ("frequency: 19\r\ninterval: soon\r\n", &["line 2", "expected"]),
        ("limits:\n  stacks: 9\n  stack_ring: 1\n", &["line 3", "KiB"]),
    ] {
        let config = sandbox.write("cairn.yaml", content)?;
        ensure_record_refused(&sandbox, &["--config", &config], mentions)?;
    }
    ensure_record_refused(&sandbox, &["--config", "absent.yaml"], &["absent.yaml"])
}

#[test]
fn flags_win_over_the_environment_and_that_over_the_file() -> Result<()> {
    let sandbox = Sandbox::new()?;
    let frequency = |content: &str, variable: Option<&str>, flags: &[&str]| -> Result<u64> {
        let config = sandbox.write("cairn.yaml", content)?;
        let mut command =
            sandbox.command(&[&cairn()?, "record", "-o", "out.pb.gz", "--config", &config]);
        command.envs(variable.map(|value| ("CAIRN_FREQUENCY", value)));
        command.args(flags).args(["--", "true"]);
        Process::start(&sandbox, command)?.finish()?;
        Ok(1_000_000_000 / Profile::read(&sandbox.path("out.pb.gz"))?.period)
    };
    let from_windows = "\u{feff}frequency: 50\r\nlimits:\r\n  stack_ring: 1 MiB\r\n";
    assert_eq!(frequency("", None, &[])?, 99);
    assert_eq!(frequency(from_windows, None, &[])?, 50);
    assert_eq!(frequency(from_windows, Some("100"), &[])?, 100);
    assert_eq!(frequency(from_windows, Some("100"), &["-F", "200"])?, 200);
    Ok(())
}

#[test]
fn the_example_configuration_starts_the_daemon() -> Result<()> {
    let example = concat!(env!("CARGO_MANIFEST_DIR"), "/../deploy/cairn.example.yaml");
    let (sandbox, receiver) = (Sandbox::new()?, cairn_tests::receiver::Receiver::start()?);
    Daemon::start(&sandbox, &["--config", example, "--pyroscope-url", receiver.url()])?.stop()
}

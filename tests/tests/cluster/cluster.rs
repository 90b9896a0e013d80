//! The cluster of `cargo xtask vm cluster`, through kubectl and helm.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{io, thread};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

pub const DEPLOY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../deploy");
pub const FILES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cluster");
pub const TIMEOUT: &str = "--timeout=5m";

/// Runs kubectl with the words of `line`, and returns its output.
pub fn kubectl(line: &str) -> Result<String> {
    run(Command::new("kubectl").args(line.split(' ')), "")
}

pub fn apply(namespace: &str, objects: &str) -> Result<()> {
    let words = ["apply", "--namespace", namespace, "--filename=-"];
    run(Command::new("kubectl").args(words), objects).map(drop)
}

/// Installs or upgrades the chart with `values.yaml` and these settings, and waits for its pod.
pub fn helm(action: &str, settings: &[&str]) -> Result<()> {
    let mut helm = Command::new("helm");
    helm.args([action, "cairn", &format!("{DEPLOY}/helm/cairn")]);
    helm.args(["--namespace=cairn", &format!("--values={FILES}/values.yaml")]);
    run(helm.args(["--set", &settings.join(",")]), "")?;
    await_rollout()
}

pub fn await_rollout() -> Result<()> {
    kubectl(&format!("-n cairn rollout status daemonset/cairn {TIMEOUT}")).map(drop)
}

/// The agent's pod, of which there must be one, and which must never have crashed.
pub fn agent() -> Result<Agent> {
    let list: Value = serde_json::from_str(&kubectl("-n cairn get pods --output=json")?)?;
    let (pod, second) = (&list["items"][0], &list["items"][1]);
    ensure!(second.is_null(), "two agents: {list}");
    let container = &pod["status"]["containerStatuses"][0];
    ensure!(container["restartCount"] == 0, "{container}");
    ensure!(container["ready"] == true, "{container}");
    let text = |value: &Value| value.as_str().map(String::from).context("no text");
    Ok(Agent { name: text(&pod["metadata"]["name"])?, address: text(&pod["status"]["podIP"])? })
}

#[derive(Debug, PartialEq)]
pub struct Agent {
    pub name: String,
    pub address: String,
}

impl Agent {
    /// Returns the forwarder and its address on this machine.
    pub fn forward(&self, port: u16) -> Result<(Background, String)> {
        let mut kubectl = Command::new("kubectl");
        kubectl.args(["-n", "cairn", "port-forward", "--address=127.0.0.1"]);
        kubectl.args([&self.name, &format!(":{port}")]);
        let mut forwarder = Background(kubectl.stdout(Stdio::piped()).spawn()?);
        let mut output = BufReader::new(forwarder.0.stdout.take().context("no pipe")?);
        let mut line = String::new();
        output.read_line(&mut line)?;
        thread::spawn(move || io::copy(&mut output, &mut io::sink()));
        let address = line.split(' ').nth(2).context("port-forward failed")?;
        Ok((forwarder, address.into()))
    }
}

/// Is killed when dropped.
pub struct Background(pub Child);

impl Drop for Background {
    fn drop(&mut self) {
        if let Err(error) = self.0.kill().and_then(|()| self.0.wait()) {
            eprintln!("cannot end a process: {error}");
        }
    }
}

/// Repeats `attempt`, slowly, for up to three minutes.
pub fn eventually<T>(mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
    let start = Instant::now();
    loop {
        match attempt() {
            Err(_) if start.elapsed().as_secs() < 180 => thread::sleep(Duration::from_secs(2)),
            outcome => return outcome,
        }
    }
}

fn run(command: &mut Command, input: &str) -> Result<String> {
    let piped = Stdio::piped;
    let mut child = (command.stdin(piped()).stdout(piped()).stderr(piped())).spawn()?;
    (child.stdin.take().context("no pipe")?).write_all(input.as_bytes())?;
    let output = child.wait_with_output()?;
    let errors = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{command:?} failed: {errors}");
    Ok(String::from_utf8_lossy(&output.stdout).into())
}

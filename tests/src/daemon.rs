//! `cairn run`.

use std::process::Command;
use std::thread;
use std::time::Duration;

use anyhow::{Result, ensure};
use rustix::process::Signal;

use crate::cgroup::Cgroup;
use crate::http;
use crate::metrics::Metrics;
use crate::pace::{eventually, frequency, rates_hold};
use crate::process::Process;
use crate::profile::Profile;
use crate::record::cairn;
use crate::sandbox::Sandbox;

pub const INTERVAL: Duration = Duration::from_secs(1);

pub struct Daemon {
    pub process: Process,
    /// As in `127.0.0.1:PORT`.
    pub address: String,
}

impl Daemon {
    /// Starts it at the usual frequency with an interval of one second, and waits until it is ready.
    pub fn start(sandbox: &Sandbox, arguments: &[&str]) -> Result<Self> {
        let cairn = cairn()?;
        let mut command = sandbox.command(&[&cairn, "run", "--listen", "127.0.0.1:0"]);
        command.args(["--interval", "1s", "-F", &frequency().to_string()]).args(arguments);
        Self::from_command(sandbox, command)
    }

    /// Starts it with this text in the sandbox's `cairn.yaml`.
    pub fn configured(sandbox: &Sandbox, config: &str) -> Result<Self> {
        Self::from_command(sandbox, Self::command(sandbox, config)?)
    }

    /// Starts it as `configured` does, in a cgroup that then holds its workers too.
    pub fn metered(sandbox: &Sandbox, cgroup: &Cgroup, config: &str) -> Result<Self> {
        Self::metered_binary(&cairn()?, sandbox, cgroup, config)
    }

    /// Like `metered`, with another build of Cairn.
    pub fn metered_binary(
        cairn: &str,
        sandbox: &Sandbox,
        cgroup: &Cgroup,
        config: &str,
    ) -> Result<Self> {
        let file = sandbox.write("cairn.yaml", config)?;
        let words = [cairn, "run", "--listen", "127.0.0.1:0", "--config", &file];
        Self::from_command(sandbox, sandbox.command(&cgroup.around(&words)))
    }

    pub fn command(sandbox: &Sandbox, config: &str) -> Result<Command> {
        let file = sandbox.write("cairn.yaml", config)?;
        Ok(sandbox.command(&[&cairn()?, "run", "--listen", "127.0.0.1:0", "--config", &file]))
    }

    pub fn from_command(sandbox: &Sandbox, command: Command) -> Result<Self> {
        let mut process = Process::start(sandbox, command)?;
        let address = process.await_output(|process| {
            let log = process.stderr()?;
            let rest = log.split_once("listening on http://").map(|(_, rest)| rest);
            let address = rest.and_then(|rest| rest.split_once(['/', ' ', ',', ';', '\n']));
            Ok(address.map(|(address, _)| address.to_owned()))
        })?;
        let url = format!("http://{address}/readyz");
        process.await_output(|_| Ok(http::get(&url).ok()))?;
        Ok(Self { process, address })
    }

    pub fn url(&self, path: &str) -> String {
        format!("http://{}{path}", self.address)
    }

    pub fn text(&self, path: &str) -> Result<String> {
        Ok(http::get(&self.url(path))?.text()?)
    }

    /// Scrapes it. The accounts must balance at every scrape.
    pub fn metrics(&self) -> Result<Metrics> {
        let metrics = Metrics::parse(&self.text("/metrics")?)?;
        metrics.accounts()?;
        Ok(metrics)
    }

    pub fn profile(&self, seconds: u32) -> Result<Profile> {
        let url = self.url(&format!("/debug/pprof/profile?seconds={seconds}"));
        Profile::decode(&http::get(&url)?.bytes()?)
    }

    /// The metrics, once every sample so far is in them and nothing is queued.
    pub fn settled_metrics(&self) -> Result<Metrics> {
        // The answer comes only when the agent has caught up; the next interval then exports it.
        self.profile(1)?;
        thread::sleep(INTERVAL.mul_f64(if rates_hold() { 1.2 } else { 3.0 }));
        eventually(|| {
            let metrics = Metrics::parse(&self.text("/metrics")?)?;
            let queued = metrics.count("cairn_samples_queued")?;
            ensure!(queued == 0, "{queued} samples are queued");
            Ok(())
        })?;
        self.metrics()
    }

    /// Sends SIGTERM, and requires a clean exit.
    pub fn stop(mut self) -> Result<()> {
        self.process.signal(Signal::TERM)?;
        self.process.finish().map(drop)
    }
}

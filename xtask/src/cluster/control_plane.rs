//! etcd, the API server, the scheduler and a few controllers, on the host's loopback address.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};

use super::credentials::Credentials;
use super::{NODE_NAME, Ports, SERVICE_RANGE};
use crate::vm::guest::Running;

const PATIENCE: Duration = Duration::from_secs(600);

/// Without the one for nodes, nothing evicts the pods of a slow guest.
const CONTROLLERS: &str = "daemonset,job,ttl-after-finished,garbagecollector,namespace,\
    serviceaccount,root-ca-cert-publisher";

/// Ends its servers when dropped.
pub struct ControlPlane {
    programs: PathBuf,
    kubeconfig: PathBuf,
    logs: PathBuf,
    servers: Vec<(&'static str, Child)>,
}

impl ControlPlane {
    pub fn new(programs: &Path, kubeconfig: &Path, logs: &Path) -> Self {
        Self {
            programs: programs.into(),
            kubeconfig: kubeconfig.into(),
            logs: logs.into(),
            servers: Vec::new(),
        }
    }

    pub fn start(&mut self, etcd: &Path, ports: &Ports, credentials: &Credentials) -> Result<()> {
        let Credentials { folder, authority, certificate, key } = credentials;
        let [store, peer] =
            [ports.etcd, ports.etcd_peer].map(|port| format!("http://127.0.0.1:{port}"));
        let flags = [
            format!("--data-dir={}/etcd", folder.display()),
            format!("--listen-client-urls={store}"),
            format!("--advertise-client-urls={store}"),
            format!("--listen-peer-urls={peer}"),
            format!("--initial-advertise-peer-urls={peer}"),
            format!("--initial-cluster=default={peer}"),
        ];
        self.spawn("etcd", etcd, &flags)?;

        let flags = [
            "--bind-address=127.0.0.1".into(),
            "--advertise-address=127.0.0.1".into(),
            "--endpoint-reconciler-type=none".into(),
            "--kubelet-preferred-address-types=Hostname".into(),
            "--authorization-mode=RBAC".into(),
            // Debian's etcd is too old to keep the cache fresh.
            "--watch-cache=false".into(),
            "--allow-privileged".into(),
            "--disable-admission-plugins=TaintNodesByCondition".into(),
            "--service-account-issuer=cairn-test".into(),
            format!("--secure-port={}", ports.api),
            format!("--etcd-servers={store}"),
            format!("--service-cluster-ip-range={SERVICE_RANGE}"),
            format!("--client-ca-file={authority}"),
            format!("--tls-cert-file={certificate}"),
            format!("--tls-private-key-file={key}"),
            format!("--kubelet-client-certificate={certificate}"),
            format!("--kubelet-client-key={key}"),
            format!("--service-account-key-file={certificate}"),
            format!("--service-account-signing-key-file={key}"),
        ];
        self.spawn_component("kube-apiserver", &flags)?;
        self.await_success(&["get", "--raw=/readyz"], || Ok(()))?;

        let mut flags = vec![
            "--secure-port=0".into(),
            "--leader-elect=false".into(),
            format!("--kubeconfig={}", self.kubeconfig.display()),
        ];
        self.spawn_component("kube-scheduler", &flags)?;
        flags.push(format!("--controllers={CONTROLLERS}"));
        flags.push(format!("--root-ca-file={authority}"));
        self.spawn_component("kube-controller-manager", &flags)
    }

    pub fn await_node(&mut self, guest: &mut Running) -> Result<()> {
        let ready = ["wait", "--for=condition=Ready", "node", NODE_NAME];
        self.await_success(&ready, || match guest.status()? {
            Some(status) => bail!("the node ended with status {status}; see node.log"),
            None => Ok(()),
        })
    }

    /// Repeats a kubectl command until it succeeds, while `alive` does and every server runs.
    fn await_success(
        &mut self,
        words: &[&str],
        mut alive: impl FnMut() -> Result<()>,
    ) -> Result<()> {
        let start = Instant::now();
        loop {
            thread::sleep(Duration::from_secs(3));
            let output = Command::new(self.programs.join("kubectl"))
                .env("KUBECONFIG", &self.kubeconfig)
                .env("KUBECACHEDIR", self.kubeconfig.with_file_name("cache"))
                .args(words)
                .output()?;
            if output.status.success() {
                return Ok(());
            }
            alive()?;
            for (name, server) in &mut self.servers {
                if let Some(status) = server.try_wait()? {
                    bail!("{name} ended with {status}; see {name}.log");
                }
            }
            ensure!(
                start.elapsed() < PATIENCE,
                "`kubectl {}` still fails: {}",
                words.join(" "),
                String::from_utf8_lossy(&output.stderr)
            );
        }
    }

    fn spawn_component(&mut self, name: &'static str, flags: &[String]) -> Result<()> {
        self.spawn(name, &self.programs.join(name), flags)
    }

    fn spawn(&mut self, name: &'static str, program: &Path, flags: &[String]) -> Result<()> {
        let log = File::create(self.logs.join(format!("{name}.log")))?;
        let server = Command::new("setpriv")
            .arg("--pdeathsig=KILL")
            .arg(program)
            .args(flags)
            .stdout(log.try_clone()?)
            .stderr(log)
            .spawn()
            .with_context(|| format!("cannot start {name}"))?;
        self.servers.push((name, server));
        Ok(())
    }
}

impl Drop for ControlPlane {
    fn drop(&mut self) {
        for (name, server) in self.servers.iter_mut().rev() {
            if let Err(error) = server.kill().and_then(|()| server.wait()) {
                eprintln!("cannot end {name}: {error}");
            }
        }
    }
}

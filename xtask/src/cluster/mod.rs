//! `cargo xtask vm cluster`: the chart and the image on a real Kubernetes node.
//!
//! The control plane runs on the host's loopback address, where it is fast. The node is a guest.

mod control_plane;
mod credentials;
mod images;
mod node;

use std::net::TcpListener;
use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result};
use tempfile::TempDir;

use self::control_plane::ControlPlane;
use self::credentials::Credentials;
use crate::arch::Arch;
use crate::command::Checked;
use crate::tools::{apt, conda};
use crate::vm::debian;
use crate::vm::guest::{Forward, Guest, ScratchDisk, Share};
use crate::vm::kernel::Kernel;
use crate::{dist, paths};

/// The API server dials a node by its name, so it stays on the loopback address.
const NODE_NAME: &str = "localhost";

/// The address of the service `kubernetes`, which is the first of its range.
const API_SERVICE: &str = "10.96.0.1";
const SERVICE_RANGE: &str = "10.96.0.0/24";

#[derive(clap::Args)]
pub struct Arguments {
    /// Put this binary in the image, and build none
    #[arg(long, value_name = "FILE")]
    binary: Option<PathBuf>,
    /// Run this in place of the test, with KUBECONFIG set and kubectl and helm on PATH
    #[arg(last = true)]
    command: Vec<String>,
    /// What the guest runs: be the node that this folder describes
    #[arg(long, hide = true, requires = "api_port")]
    node: Option<PathBuf>,
    #[arg(long, hide = true)]
    api_port: Option<u16>,
}

/// On the host's loopback address.
struct Ports {
    api: u16,
    etcd: u16,
    etcd_peer: u16,
    kubelet: u16,
    receiver: u16,
}

impl Ports {
    fn free() -> Result<Self> {
        let mut held = Vec::new();
        let mut next = || -> Result<u16> {
            let listener = TcpListener::bind("127.0.0.1:0")?;
            let port = listener.local_addr()?.port();
            held.push(listener);
            Ok(port)
        };
        Ok(Self {
            api: next()?,
            etcd: next()?,
            etcd_peer: next()?,
            kubelet: next()?,
            receiver: next()?,
        })
    }
}

pub fn run(kernel: Kernel, arguments: Arguments) -> Result<()> {
    if let Some((folder, api_port)) = arguments.node.zip(arguments.api_port) {
        return node::run(&folder, api_port);
    }
    let mut test = match arguments.command.first() {
        Some(program) => Command::new(program),
        None => Command::new(dist::build_test("cluster")?),
    };
    match arguments.command.get(1..) {
        Some(words) => test.args(words),
        None => test.args(["--ignored", "--nocapture"]),
    };
    apt::install_prometheus()?;
    let helm = dist::chart::helm()?;
    let kubernetes = conda::install("kubernetes", "kubernetes=1.34", "bin/kubelet")?
        .context("Kubernetes comes from conda-forge; put micromamba on PATH")?
        .join("bin");
    let runtime = debian::cached("containerd", |folder| {
        debian::unpack_with_libraries(&node::PACKAGES, folder)
    })?;

    let folder = TempDir::with_prefix("cairn-cluster-")?;
    let logs = paths::release()?.with_file_name("cluster");
    fs::create_dir_all(&logs)?;
    images::build(dist::Build::for_this_machine(arguments.binary)?, folder.path())?;
    let ports = Ports::free()?;
    let credentials = Credentials::create(folder.path())?;
    let kubeconfig = credentials.kubeconfig("127.0.0.1", ports.api)?;
    node::describe(folder.path(), &ports, &credentials, &runtime, &kubernetes)?;

    eprintln!("starting the cluster; its logs go to {}", logs.display());
    let mut guest = Guest::new(Arch::HOST, kernel);
    guest.memory_mebibytes = 3072;
    guest.modules = vec!["bridge", "veth"];
    guest.shares =
        [folder.path(), &runtime, &kubernetes, &paths::release()?].map(Share::read_only).into();
    guest.forwards = vec![
        Forward::ToHost { port: ports.api },
        Forward::ToHost { port: ports.receiver },
        Forward::ToGuest { host_port: ports.kubelet, guest_port: ports.kubelet },
    ];
    guest.disk = Some(ScratchDisk { mount_point: "/var/lib", gibibytes: 16 });
    guest.output = Some(logs.join("node.log"));
    let mut node = Command::new(env::current_exe()?);
    node.args(["vm", "cluster", "--node"]).arg(folder.path());
    node.arg(format!("--api-port={}", ports.api));
    let mut node = guest.start(&node)?;

    let mut control_plane = ControlPlane::new(&kubernetes, &kubeconfig, &logs);
    control_plane.start(&runtime.join("usr/bin/etcd"), &ports, &credentials)?;
    control_plane.await_node(&mut node)?;

    let inherited = env::var_os("PATH").unwrap_or_default();
    let path = [kubernetes, helm.with_file_name("")].into_iter();
    let path = env::join_paths(path.chain(env::split_paths(&inherited)))?;
    test.env("PATH", path)
        .env("KUBECONFIG", kubeconfig)
        .env("KUBECACHEDIR", folder.path().join("cache"))
        .env("CAIRN_TEST_EMULATED", "1")
        .env("CAIRN_TEST_RECEIVER_PORT", ports.receiver.to_string())
        .run()
}

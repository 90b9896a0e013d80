//! `cargo xtask vm`: Cairn on other kernels, under QEMU.

pub mod debian;
pub mod guest;
mod initramfs;
pub mod kernel;
pub mod suite;
pub mod tools;

use std::ffi::OsString;
use std::process::Command;
use std::time::Duration;

use anyhow::{Result, ensure};

use self::guest::{Guest, Share};
use self::kernel::Kernel;
use crate::arch::Arch;
use crate::{cluster, paths};

#[derive(clap::Args)]
pub struct Arguments {
    /// The kernel to boot [default: each in turn for the tests, else 6.1]
    #[arg(long, global = true)]
    kernel: Option<Kernel>,
    /// The guests' architecture
    #[arg(long, global = true, default_value = "amd64")]
    arch: Arch,
    /// Only the end-to-end tests whose names contain one of these
    filters: Vec<String>,
    #[command(subcommand)]
    task: Option<Task>,
}

#[derive(clap::Subcommand)]
enum Task {
    /// Load every BPF program, and profile one workload
    Smoke,
    /// Only download QEMU, the kernel and BusyBox
    Fetch,
    /// Test the chart and the image on a Kubernetes node
    Cluster(cluster::Arguments),
    /// Run one command in a guest, in the checkout
    Exec {
        program: OsString,
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        arguments: Vec<OsString>,
    },
}

pub fn run(arguments: Arguments) -> Result<()> {
    let (arch, kernel) = (arguments.arch, arguments.kernel.unwrap_or(Kernel::V6_1));
    match arguments.task {
        None if arguments.kernel.is_some() => suite::run(arch, &[kernel], &arguments.filters),
        None => suite::run(arch, &Kernel::ALL, &arguments.filters),
        Some(Task::Smoke) => suite::run(arch, &[kernel], &[suite::SMOKE.into()]),
        Some(Task::Fetch) => kernel.fetch(arch).and_then(|_| tools::qemu(arch)).map(drop),
        Some(Task::Cluster(arguments)) => {
            ensure!(arch == Arch::HOST, "the cluster has this machine's architecture only");
            cluster::run(kernel, arguments)
        }
        Some(Task::Exec { program, arguments }) => {
            exec(Guest::new(arch, kernel), Command::new(program).args(arguments))
        }
    }
}

fn exec(mut guest: Guest, command: &mut Command) -> Result<()> {
    guest.shares.push(Share::read_only(paths::workspace()));
    command.current_dir(paths::workspace());
    let status = guest.start(command)?.wait(Duration::MAX)?;
    ensure!(status == 0, "the command ended with status {status}");
    Ok(())
}

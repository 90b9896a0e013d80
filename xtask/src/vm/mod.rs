//! `cargo xtask vm`: Cairn on other kernels, under QEMU.

pub mod debian;
pub mod guest;
mod initramfs;
pub mod kernel;
mod suite;
pub mod tools;

use std::ffi::OsString;
use std::process::Command;
use std::time::Duration;

use anyhow::{Result, ensure};

use self::guest::{Guest, Share};
use self::kernel::Kernel;
use crate::{cluster, paths};

#[derive(clap::Args)]
pub struct Arguments {
    /// The kernel to boot [default: each in turn for the tests, else 6.1]
    #[arg(long, global = true)]
    kernel: Option<Kernel>,
    /// Only the end-to-end tests whose names contain one of these
    filters: Vec<String>,
    #[command(subcommand)]
    task: Option<Task>,
}

#[derive(clap::Subcommand)]
enum Task {
    /// Load every BPF program, and profile one workload
    Smoke,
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
    let kernel = arguments.kernel.unwrap_or(Kernel::V6_1);
    match arguments.task {
        None if arguments.kernel.is_some() => suite::run(&[kernel], &arguments.filters),
        None => suite::run(&Kernel::ALL, &arguments.filters),
        Some(Task::Smoke) => suite::run(&[kernel], &[suite::SMOKE.into()]),
        Some(Task::Cluster(arguments)) => cluster::run(kernel, arguments),
        Some(Task::Exec { program, arguments }) => {
            exec(kernel, Command::new(program).args(arguments))
        }
    }
}

fn exec(kernel: Kernel, command: &mut Command) -> Result<()> {
    let mut guest = Guest::new(kernel);
    guest.shares.push(Share::read_only(paths::workspace()));
    command.current_dir(paths::workspace());
    let status = guest.start(command)?.wait(Duration::MAX)?;
    ensure!(status == 0, "the command ended with status {status}");
    Ok(())
}

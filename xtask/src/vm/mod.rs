//! `cargo xtask vm`: Cairn on other kernels, under QEMU.

pub mod debian;
pub mod guest;
mod initramfs;
pub mod kernel;
pub mod tools;

use std::ffi::OsString;
use std::process::Command;
use std::time::Duration;

use anyhow::{Result, ensure};

use self::guest::{Guest, ScratchDisk, Share};
use self::kernel::Kernel;
use crate::{cluster, paths};

#[derive(clap::Args)]
pub struct Arguments {
    /// The kernel to boot
    #[arg(long, global = true)]
    kernel: Option<Kernel>,
    #[command(subcommand)]
    task: Task,
}

#[derive(clap::Subcommand)]
enum Task {
    /// Test the chart and the image on a Kubernetes node
    Cluster(cluster::Arguments),
    /// Run one command in a guest, in the checkout
    Exec {
        program: OsString,
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        arguments: Vec<OsString>,
    },
}

pub fn run(Arguments { kernel, task }: Arguments) -> Result<()> {
    match task {
        Task::Cluster(arguments) => cluster::run(kernel.unwrap_or(Kernel::V6_1), arguments),
        Task::Exec { program, arguments } => {
            let mut guest = Guest::new(kernel.unwrap_or(Kernel::V6_1));
            guest.shares.push(Share::read_only(paths::workspace()));
            guest.disk = Some(ScratchDisk {
                mount_point: "/var/tmp",
                gibibytes: 4,
            });
            let mut command = Command::new(program);
            command.args(arguments).current_dir(paths::workspace());
            let status = guest.start(&command)?.wait(Duration::MAX)?;
            ensure!(status == 0, "the command ended with status {status}");
            Ok(())
        }
    }
}

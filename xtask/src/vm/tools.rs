//! QEMU and BusyBox.

use std::env;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};

use super::debian;
use crate::command::Checked;
use crate::paths;

const QEMU: &str = "qemu-system-x86_64";

/// A QEMU that ends when the calling thread does: the one on `PATH`, or else Debian's.
pub fn qemu() -> Result<Command> {
    let mut command = Command::new("setpriv");
    command.arg("--pdeathsig=KILL");
    if let Some(installed) = paths::program(QEMU) {
        command.arg(installed);
        return Ok(command);
    }
    let root = debian::cached("qemu-system", |folder| {
        let packages = ["qemu-system-x86", "qemu-system-data", "seabios"];
        debian::unpack_backported(&packages, folder)
    })?;
    let libraries = ["usr/lib/x86_64-linux-gnu", "lib/x86_64-linux-gnu"];
    let libraries = libraries.map(|folder| root.join(folder));
    command.env("QEMU_MODULE_DIR", libraries[0].join("qemu"));
    command.env("LD_LIBRARY_PATH", env::join_paths(libraries)?);
    command.arg(root.join("usr/bin").join(QEMU));
    for firmware in ["usr/share/qemu", "usr/share/seabios"] {
        command.arg("-L").arg(root.join(firmware));
    }
    Ok(command)
}

/// Before version 8.1, a QEMU thread can go on running code that another has changed. The kernel
/// changes its code whenever a tracepoint is attached to, and then locks up.
pub fn accelerator() -> Result<&'static str> {
    let banner = qemu()?.arg("--version").read()?;
    let numbers = banner.split(|c: char| !c.is_ascii_digit());
    let version: Vec<u32> = numbers.filter_map(|it| it.parse().ok()).take(2).collect();
    Ok(match version[..] >= [8, 1][..] {
        true => "tcg,thread=multi",
        false => "tcg,thread=single",
    })
}

/// A static BusyBox, which runs on the host and in guests.
pub fn busybox() -> Result<PathBuf> {
    let root = debian::cached("busybox", |folder| {
        debian::unpack_with_libraries(&["busybox-static"], folder)
    })?;
    (["bin/busybox", "usr/bin/busybox"].iter())
        .map(|path| root.join(path))
        .find(|path| path.exists())
        .context("busybox-static has no busybox")
}

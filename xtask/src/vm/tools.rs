//! QEMU, and the programs that guests run.

use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

use anyhow::Result;

use super::debian;
use crate::arch::Arch;
use crate::command::Checked;
use crate::paths;

/// A QEMU that ends when the calling thread does: the one on `PATH`, or else Debian's.
pub fn qemu(arch: Arch) -> Result<Command> {
    let name = format!("qemu-system-{}", arch.machine());
    let mut command = Command::new("setpriv");
    command.arg("--pdeathsig=KILL");
    if let Some(installed) = paths::program(&name) {
        command.arg(installed);
        return Ok(command);
    }
    let root = debian::cached(&name, |folder| {
        let emulator = if arch == Arch::Arm64 { "qemu-system-arm" } else { "qemu-system-x86" };
        debian::unpack_backported(&[emulator, "qemu-system-data", "seabios"], folder)
    })?;
    let libraries = ["usr/lib/x86_64-linux-gnu", "lib/x86_64-linux-gnu"];
    let libraries = libraries.map(|folder| root.join(folder));
    command.env("QEMU_MODULE_DIR", libraries[0].join("qemu"));
    command.env("LD_LIBRARY_PATH", env::join_paths(libraries)?);
    command.arg(root.join("usr/bin").join(name));
    for firmware in ["usr/share/qemu", "usr/share/seabios"] {
        command.arg("-L").arg(root.join(firmware));
    }
    Ok(command)
}

/// Before version 8.1, a QEMU thread can go on running code that another has changed. The kernel
/// changes its code whenever a tracepoint is attached to, and then locks up.
pub fn accelerator(arch: Arch) -> Result<&'static str> {
    let banner = qemu(arch)?.arg("--version").read()?;
    let numbers = banner.split(|c: char| !c.is_ascii_digit());
    let version: Vec<u32> = numbers.filter_map(|it| it.parse().ok()).take(2).collect();
    Ok(match version[..] >= [8, 1][..] {
        true => "tcg,thread=multi",
        false => "tcg,thread=single",
    })
}

/// The programs that the tests run, for a guest that cannot run the host's.
pub fn system(arch: Arch) -> Result<PathBuf> {
    const PACKAGES: &str = "base-files bash binutils coreutils dash erlang-base findutils grep libpython3-dev \
        libstdc++6 mount musl-dev nodejs openjdk-17-jdk-headless openssl perl php-cli php-fpm procps python3 ruby \
        redis-tools sed strace util-linux xz-utils";
    debian::cached(&format!("system-{}", arch.name()), |root| {
        debian::unpack_system(arch, &Vec::from_iter(PACKAGES.split(' ')), root)?;
        // What the packages' scripts would have done.
        fs::write(root.join("etc/passwd"), "root:x:0:0::/root:/bin/sh\n")?;
        symlink("php8.2", root.join("usr/bin/php"))?;
        symlink("redis-check-rdb", root.join("usr/bin/redis-server"))?;
        for program in ["java", "jstack"] {
            let target = format!("/usr/lib/jvm/java-17-openjdk-{}/bin/{program}", arch.name());
            symlink(target, root.join("usr/bin").join(program))?;
        }
        let mut python = Command::new("/usr/bin/python3");
        python.args(["-m", "compileall", "-qq", "-s"]).arg(root).args(["-p", "/"]);
        python.arg(root.join("usr/lib")).args(["-x", "/test/"]).run()
    })
}

/// A static BusyBox.
pub fn busybox(arch: Arch) -> Result<PathBuf> {
    let root = debian::cached(&format!("busybox-{}", arch.name()), |folder| {
        debian::unpack_system(arch, &["busybox-static"], folder)
    })?;
    Ok(root.join("usr/bin/busybox"))
}

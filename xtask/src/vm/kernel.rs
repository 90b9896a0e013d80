//! The kernels that guests boot.

use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{fmt, fs};

use anyhow::{Context, Result};

use super::{debian, tools};
use crate::arch::Arch;
use crate::command::Checked;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Kernel {
    /// Debian 11's, on which Cairn takes only CPU profiles
    #[value(name = "5.10")]
    V5_10,
    /// Debian 12's
    #[value(name = "6.1")]
    V6_1,
    /// Debian 13's
    #[value(name = "6.12")]
    V6_12,
}

impl fmt::Display for Kernel {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::V5_10 => "5.10",
            Self::V6_1 => "6.1",
            Self::V6_12 => "6.12",
        })
    }
}

impl Kernel {
    pub const ALL: [Self; 3] = [Self::V6_1, Self::V6_12, Self::V5_10];

    fn debian_release(self) -> &'static str {
        match self {
            Self::V5_10 => "bullseye",
            Self::V6_1 => "bookworm",
            Self::V6_12 => "trixie",
        }
    }

    /// Never the cloud kernel, which lacks 9p. One of arm64's has pages of 16 KiB.
    fn flavour(self, arch: Arch) -> &'static str {
        if (self, arch) == (Self::V6_12, Arch::Arm64) { "arm64-16k" } else { arch.name() }
    }

    pub(super) fn fetch(self, arch: Arch) -> Result<Unpacked> {
        let flavour = self.flavour(arch);
        let root = debian::cached(&format!("linux-{self}-{flavour}"), |root| {
            debian::unpack_kernel(self.debian_release(), arch, flavour, root)?;
            if !root.join("lib").exists() {
                symlink("usr/lib", root.join("lib"))?;
            }
            let mut depmod = Command::new(tools::busybox(Arch::HOST)?);
            depmod.args(["depmod", "-b"]).arg(root);
            depmod.arg(release(root)?).run()
        })?;
        let release = release(&root)?;
        Ok(Unpacked {
            image: root.join(format!("boot/vmlinuz-{release}")),
            modules: root.join("lib/modules").join(&release),
            release,
        })
    }
}

fn release(root: &Path) -> Result<String> {
    let mut folders = fs::read_dir(root.join("lib/modules"))?;
    let folder = folders.next().context("the kernel has no modules")??;
    Ok(folder.file_name().to_string_lossy().into())
}

pub struct Unpacked {
    /// As `uname -r` prints it.
    pub release: String,
    pub image: PathBuf,
    pub modules: PathBuf,
}

impl Unpacked {
    /// The files that `modprobe` needs for these modules, relative to `self.modules`.
    /// A module that is built in needs none.
    pub fn files_of(&self, modules: &[&str]) -> Result<Vec<String>> {
        let index = fs::read_to_string(self.modules.join("modules.dep"))?;
        let is_wanted = |line: &&str| {
            let file = line.split(':').next().unwrap_or_default();
            (modules.iter()).any(|module| file.contains(&format!("/{module}.ko")))
        };
        let files = (index.lines().filter(is_wanted)).flat_map(|line| line.split([':', ' ']));
        let files = files.filter(|file| !file.is_empty());
        let indexes = ["modules.dep", "modules.builtin"];
        Ok(files.chain(indexes).map(String::from).collect())
    }
}

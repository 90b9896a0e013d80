//! The Debian package.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use super::tree::{Tree, source_date};
use super::{Build, VERSION, manual};
use crate::command::Checked;
use crate::paths;

const CONFIGURATION: &str = "etc/cairn/cairn.yaml";

/// From the checkout to the package.
const FILES: [(&str, &str); 6] = [
    ("deploy/systemd/cairn.yaml", CONFIGURATION),
    ("deploy/systemd/cairn.service", "usr/lib/systemd/system/cairn.service"),
    ("deploy/cairn.example.yaml", "usr/share/doc/cairn/cairn.example.yaml"),
    ("docs", "usr/share/doc/cairn"),
    ("LICENSE-MIT", "usr/share/doc/cairn/copyright"),
    ("LICENSE-APACHE", "usr/share/doc/cairn/LICENSE-APACHE"),
];

pub fn build(Build { arch, binary, .. }: &Build, manual: &Path, folder: &Path) -> Result<PathBuf> {
    let tree = Tree::new()?;
    tree.copy_executable(binary, "usr/bin/cairn")?;
    for (source, name) in FILES {
        tree.copy(paths::workspace().join(source), name)?;
    }
    manual::add(manual, &tree, "usr")?;
    for script in ["postinst", "prerm"] {
        let source = paths::workspace().join("deploy/debian").join(script);
        tree.copy_executable(source, &format!("DEBIAN/{script}"))?;
    }
    tree.write("DEBIAN/conffiles", format!("/{CONFIGURATION}\n"))?;

    // In Debian's order, only a tilde puts a pre-release before its release.
    let (version, architecture) = (VERSION.replacen('-', "~", 1), arch.name());
    let (major, minor) = least_glibc(binary)?;
    let kibibytes = fs::metadata(binary)?.len().div_ceil(1024);
    let control = format!(
        "Package: cairn\n\
         Version: {version}\n\
         Architecture: {architecture}\n\
         Maintainer: The Cairn authors\n\
         Section: admin\n\
         Priority: optional\n\
         Installed-Size: {kibibytes}\n\
         Depends: libc6 (>= {major}.{minor}), libgcc-s1\n\
         Recommends: ca-certificates, procps\n\
         Description: continuous profiler for Linux nodes\n \
         Samples every process with BPF, and pushes labelled profiles to Pyroscope.\n"
    );
    tree.write("DEBIAN/control", control)?;

    let file = folder.join(format!("cairn_{version}_{architecture}.deb"));
    Command::new("dpkg-deb")
        .args(["--root-owner-group", "-Zgzip", "-z6", "--build"])
        .args([tree.finished()?, &file])
        .env("SOURCE_DATE_EPOCH", source_date()?)
        .read()?;
    Ok(file)
}

fn least_glibc(binary: &Path) -> Result<(u32, u32)> {
    let mut readelf = Command::new("readelf");
    let versions = readelf.arg("--version-info").arg(binary).read()?;
    (versions.split_whitespace())
        .filter_map(|word| {
            let mut numbers = word.strip_prefix("GLIBC_")?.split('.');
            Some((numbers.next()?.parse().ok()?, numbers.next()?.parse().ok()?))
        })
        .max()
        .context("the binary is not linked with glibc")
}

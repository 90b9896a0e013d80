//! What a stable Rust toolchain lacks for building BPF programs, and tools from crates.io.

use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Context, Result};

use super::conda;
use crate::command::{Checked, cargo};
use crate::paths;

pub const BPF_LINKER_VERSION: &str = "0.10.4";

const LIBRARY: &str = "lib/rustlib/src/rust/library";

pub fn bpf_linker() -> Result<PathBuf> {
    install("bpf-linker", BPF_LINKER_VERSION, &[])
}

/// Builds a crate's program into the cache, unless it is there.
pub fn install(name: &str, version: &str, flags: &[&str]) -> Result<PathBuf> {
    let root = paths::cached(&format!("{name}-{version}"))?;
    let program = root.join("bin").join(name);
    if !program.exists() {
        let install = ["install", name, "--locked", "--version", version, "--root"];
        cargo().args(install).arg(&root).args(flags).run()?;
    }
    Ok(program)
}

/// The source of this compiler's standard library: the toolchain's own, else conda-forge's.
pub fn library_source() -> Result<PathBuf> {
    let own = sysroot()?.join(LIBRARY);
    let version = rustc("--version")?;
    let version = version.split(' ').nth(1).unwrap_or_default();
    let name = format!("rust-src-{version}");
    if own.exists() || (!paths::cached(&name)?.exists() && rustup_adds("component", "rust-src")) {
        return Ok(own);
    }
    let prefix = conda::install(&name, &format!("--no-deps rust-src={version}"), LIBRARY)?
        .context(
            "the source of Rust's standard library is missing, and rustup cannot add it; install \
         your toolchain's rust-src, or put micromamba on PATH",
        )?;
    Ok(prefix.join(LIBRARY))
}

pub fn rustup_adds(kind: &str, name: &str) -> bool {
    Command::new("rustup")
        .args([kind, "add", name])
        .stderr(Stdio::null())
        .status()
        .is_ok_and(|status| status.success())
}

/// LLVM's objcopy, since binutils' knows no BPF. rustup's toolchains have one.
pub fn objcopy() -> Result<Command> {
    let own = PathBuf::from(rustc("--print=target-libdir")?).with_file_name("bin/rust-objcopy");
    if own.exists() {
        let mut objcopy = Command::new(own);
        objcopy.env("LD_LIBRARY_PATH", sysroot()?.join("lib"));
        return Ok(objcopy);
    }
    paths::program("llvm-objcopy")
        .map(Command::new)
        .context("llvm-objcopy is missing; install the llvm package")
}

pub fn sysroot() -> Result<PathBuf> {
    rustc("--print=sysroot").map(PathBuf::from)
}

/// The name of this machine's target.
pub fn host() -> Result<String> {
    rustc("--print=host-tuple")
}

fn rustc(argument: &str) -> Result<String> {
    let mut rustc = Command::new("rustc");
    rustc.current_dir(paths::workspace()).arg(argument).read()
}

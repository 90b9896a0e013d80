//! Compilers for arm64. They are unpacked into the cache, since Debian's conflict with gcc-multilib.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use super::{conda, rust};
use crate::command::{cargo, quote};
use crate::paths;
use crate::vm::debian;

const TARGET: &str = "aarch64-unknown-linux-gnu";
/// The oldest that Cairn builds with.
const RUST: &str = env!("CARGO_PKG_RUST_VERSION");

pub struct Cross {
    /// Holds `gcc`, `g++` and `rustc` for arm64, and whatever is built with them.
    pub folder: PathBuf,
    /// Holds the C library, in `usr/aarch64-linux-gnu/lib`.
    pub root: PathBuf,
    rustc: PathBuf,
}

impl Cross {
    pub fn install() -> Result<Self> {
        let root = debian::cached("gcc-aarch64", |folder| {
            // The system may have these libraries, but the compiler looks only beside itself.
            let libraries =
                ["libc6-arm64-cross", "libgcc-s1-arm64-cross", "libstdc++6-arm64-cross"];
            debian::unpack_with_libraries(
                &[&libraries[..], &["g++-aarch64-linux-gnu"]].concat(),
                folder,
            )
        })?;
        let cross =
            Self { folder: paths::release()?.with_file_name("arm64"), root, rustc: rustc()? };
        let (programs, root) = (quote(cross.programs()), quote(&cross.root));
        let tool = format!(
            "env LD_LIBRARY_PATH={root}/usr/lib/x86_64-linux-gnu {root}/usr/bin/aarch64-linux-gnu"
        );
        cross.wrap("ar", &format!("{tool}-ar"))?;
        for compiler in ["gcc", "g++"] {
            cross.wrap(compiler, &format!("{tool}-{compiler} --sysroot={root} -B{programs}/"))?;
        }
        for linker in ["ld.lld", "ld.mold"] {
            cross.wrap(linker, &format!("/usr/bin/{linker}"))?;
        }
        let rustc = quote(&cross.rustc);
        cross.wrap("rustc", &format!("{rustc} --target={TARGET} -Clinker={programs}/gcc"))?;
        Ok(cross)
    }

    pub fn programs(&self) -> PathBuf {
        self.folder.join("bin")
    }

    /// Where a build with this Cargo profile puts it.
    pub fn agent(&self, profile: &str) -> PathBuf {
        self.folder.join(TARGET).join(profile).join("cairn")
    }

    pub fn cargo(&self, arguments: &[&str]) -> Command {
        let (mut command, gcc) = (cargo(), self.programs().join("gcc"));
        command
            .args(arguments)
            .args(["--target", TARGET])
            .env("RUSTC", &self.rustc)
            .env("CARGO_TARGET_DIR", &self.folder)
            .env("CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER", &gcc)
            .env("CC_aarch64_unknown_linux_gnu", &gcc)
            .env("AR_aarch64_unknown_linux_gnu", self.programs().join("ar"));
        command
    }

    /// Adds a `musl-gcc` for the musl that is unpacked under `system`.
    pub fn add_musl(&self, system: &Path) -> Result<()> {
        let specs = fs::read_to_string(system.join("usr/lib/aarch64-linux-musl/musl-gcc.specs"))?;
        let path = self.programs().join("musl-gcc.specs");
        fs::write(&path, specs.replace("/usr/", &format!("{}/usr/", system.display())))?;
        self.wrap("musl-gcc", &format!("{}/gcc -specs {}", quote(self.programs()), quote(path)))
    }

    fn wrap(&self, name: &str, command: &str) -> Result<()> {
        fs::create_dir_all(self.programs())?;
        let path = self.programs().join(name);
        fs::write(&path, format!("#!/bin/sh\nexec {command} \"$@\"\n"))?;
        Ok(fs::set_permissions(path, fs::Permissions::from_mode(0o755))?)
    }
}

/// A compiler that has arm64's standard library: the toolchain's own, else conda-forge's.
fn rustc() -> Result<PathBuf> {
    let (own, name) = (rust::sysroot()?, format!("rust-{RUST}-aarch64"));
    let library = format!("lib/rustlib/{TARGET}");
    if own.join(&library).exists()
        || !paths::cached(&name)?.exists() && rust::rustup_adds("target", TARGET)
    {
        return Ok(own.join("bin/rustc"));
    }
    let packages = ["rust", "rust-std-x86_64-unknown-linux-gnu", &format!("rust-std-{TARGET}")];
    let packages = packages.map(|package| format!("{package}={RUST}.0")).join(" ");
    // Their dependencies would be a C compiler, which the system has.
    let prefix = conda::install(&name, &format!("--no-deps {packages}"), &library)?.with_context(|| {
        format!("Rust's library for {TARGET} is missing, and rustup cannot add it; install it, or put micromamba on PATH")
    })?;
    Ok(prefix.join("bin/rustc"))
}

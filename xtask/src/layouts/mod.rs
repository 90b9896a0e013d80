//! `cargo xtask layouts`: writes the tables of where each version of a runtime keeps its fields.
//!
//! A *probe* is a program that is built with one version's headers, and prints a line for each field.

mod perl;
mod php;
pub mod python;
mod ruby;

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};

use crate::command::{Checked, cargo};
use crate::paths;
use crate::tools::runtimes::Runtime;
use crate::vm::debian;

type Writer = fn() -> Result<()>;

pub const RUNTIMES: [(&str, Writer); 4] =
    [("perl", perl::run), ("php", php::run), ("python", python::run), ("ruby", ruby::run)];

/// With no `names`, every table.
pub fn run(names: &[String]) -> Result<()> {
    let is_wanted = |name| names.is_empty() || names.iter().any(|it| it == name);
    RUNTIMES.iter().filter(|(name, _)| is_wanted(*name)).try_for_each(|(_, write)| write())
}

/// Where one version's headers come from.
#[derive(Clone, Copy)]
enum Source {
    Conda(&'static str),
    /// A release, and its package.
    Debian(&'static str, &'static str),
}

impl Source {
    /// The folder that has this header.
    fn headers(self, runtime: &Runtime, header: &str) -> Result<PathBuf> {
        let root = match self {
            Self::Conda(version) => {
                runtime.install(version)?.context("this task needs micromamba on PATH")?
            }
            Self::Debian(release, package) => {
                debian::cached(package, |into| debian::unpack_from(release, &[package], into))?
            }
        };
        let found = Command::new("find")
            .arg(root)
            .args(["-name", header, "-printf", "%h", "-quit"])
            .read()?;
        Ok(found.into())
    }
}

/// Builds `xtask/probes/NAME.c`, and returns what it prints.
fn probe(name: &str, headers: &[PathBuf], flags: &[&str]) -> Result<String> {
    let (mut cc, program) = (Command::new("cc"), paths::release()?.join("layout"));
    for folder in headers {
        cc.arg("-isystem").arg(folder);
    }
    let source = paths::workspace().join(format!("xtask/probes/{name}.c"));
    cc.args(["-Wall", "-Werror", "-D_GNU_SOURCE"])
        .args(flags)
        .arg(source)
        .arg("-o")
        .arg(&program)
        .run()?;
    Command::new(program).read()
}

/// The same with `NAME.rs`, for a version whose headers can be had only as a `file` of bindings in a
/// crate, which is given as `name@version`.
fn probe_bindings(name: &str, version: &str, package: &str, file: &str) -> Result<String> {
    // This downloads it.
    cargo().args(["info", "--quiet", package]).read()?;
    let registries = fs::read_dir(paths::cargo_home()?.join("registry/src"))?.flatten();
    let mut files = registries.map(|it| it.path().join(package.replace('@', "-")).join(file));
    let program = paths::release()?.join("layout");
    Command::new("rustc")
        .env(
            "BINDINGS",
            files.find(|it| it.exists()).with_context(|| format!("{package} has no {file}"))?,
        )
        .env("VERSION", version)
        .args(["--edition=2021", "--cap-lints=allow", &format!("--cfg=release={version:?}"), "-o"])
        .args([&program, &paths::workspace().join(format!("xtask/probes/{name}.rs"))])
        .run()?;
    Command::new(program).read()
}

/// Each row is a key of this type, and the fields of a `Layout` as a probe prints them.
fn write(runtime: &str, key: &str, rows: &[(String, String)]) -> Result<()> {
    let rows = rows.iter().map(|(key, fields)| format!("({key}, Layout {{ {fields} }}),"));
    let table = format!(
        "//! Written by `cargo xtask layouts`, from each version's headers.

        use cairn_ebpf::runtimes::{runtime}::Layout;

        pub const VERSIONS: &[({key}, Layout)] = &[{}];",
        String::from_iter(rows)
    );
    let path = paths::workspace().join(format!("agent/src/profiler/runtimes/{runtime}/layouts.rs"));
    fs::write(&path, table)?;
    Command::new("rustfmt").arg(path).run()
}

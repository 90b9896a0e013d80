//! Packages from npm: the compiler that checks the page's types, and programs for the tests.

use std::env::consts::ARCH;
use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;

use super::apt::{self, Package};
use crate::command::Checked;
use crate::paths;

const VERSION: &str = "7.1.2";
/// One from when the compiler ran on Node.js.
const SCRIPT_VERSION: &str = "5.9.3";

/// The native program, so that the age of the distribution's Node.js does not matter.
pub fn compiler() -> Result<PathBuf> {
    let architecture = if ARCH == "aarch64" { "arm64" } else { "x64" };
    let package = format!("@typescript/typescript-linux-{architecture}");
    install(&package, VERSION, "lib/tsc")
}

/// A real program for Node.js, and a large library for it to compile.
pub fn script_and_input() -> Result<[PathBuf; 2]> {
    Ok([
        install("typescript", SCRIPT_VERSION, "lib/_tsc.js")?,
        install("effect", "3.10.0", "src/index.ts")?,
    ])
}

/// The page of the viewer for one of the formats that Cairn writes.
pub fn speedscope() -> Result<PathBuf> {
    install("speedscope", "1.25.0", "dist/release/index.html")
}

fn install(package: &str, version: &str, file: &str) -> Result<PathBuf> {
    let name = if package.starts_with('@') { "typescript" } else { package };
    let prefix = paths::cached(&format!("{name}-{version}"))?;
    let compiler = prefix.join("node_modules").join(package).join(file);
    if !compiler.exists() {
        apt::install(&[Package::with_program("npm", "npm")])?;
        eprintln!("installing {name} into {}", prefix.display());
        fs::create_dir_all(&prefix)?;
        Command::new("npm")
            .args(["install", "--loglevel=error", "--ignore-scripts", "--no-audit", "--no-fund"])
            .args([&format!("{package}@{version}"), "--prefix"])
            .arg(&prefix)
            .run()?;
    }
    Ok(compiler)
}

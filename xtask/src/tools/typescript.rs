//! The TypeScript compiler, which checks the types in the page's JavaScript.

use std::env::consts::ARCH;
use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;

use super::apt::{self, Package};
use crate::command::Checked;
use crate::paths;

const VERSION: &str = "7.1.2";

/// The native program, so that the age of the distribution's Node.js does not matter.
pub fn compiler() -> Result<PathBuf> {
    let architecture = if ARCH == "aarch64" { "arm64" } else { "x64" };
    let package = format!("@typescript/typescript-linux-{architecture}");
    let prefix = paths::cached(&format!("typescript-{VERSION}"))?;
    let compiler = prefix.join("node_modules").join(&package).join("lib/tsc");
    if !compiler.exists() {
        apt::install(&[Package::with_program("npm", "npm")])?;
        eprintln!("installing TypeScript into {}", prefix.display());
        fs::create_dir_all(&prefix)?;
        Command::new("npm")
            .args(["install", "--loglevel=error", "--ignore-scripts", "--no-audit", "--no-fund"])
            .args([&format!("{package}@{VERSION}"), "--prefix"])
            .arg(&prefix)
            .run()?;
    }
    Ok(compiler)
}

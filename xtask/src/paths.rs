//! Where things are.

use std::env;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

/// The checkout.
pub fn workspace() -> &'static Path {
    let xtask = Path::new(env!("CARGO_MANIFEST_DIR"));
    xtask.parent().unwrap_or(xtask)
}

/// The folder of release builds. The `cargo xtask` alias puts this program there too.
pub fn release() -> Result<PathBuf> {
    let mut path = env::current_exe().context("cannot find the xtask executable")?;
    path.pop();
    Ok(path)
}

/// The folder of a tool that xtask installs, shared by all checkouts.
pub fn cached(tool: &str) -> Result<PathBuf> {
    let cache = match env::var_os("XDG_CACHE_HOME").map(PathBuf::from) {
        Some(cache) if cache.is_absolute() => cache,
        _ => home()?.join(".cache"),
    };
    Ok(cache.join("cairn").join(tool))
}

pub fn cargo_home() -> Result<PathBuf> {
    match env::var_os("CARGO_HOME") {
        Some(path) => Ok(path.into()),
        None => Ok(home()?.join(".cargo")),
    }
}

fn home() -> Result<PathBuf> {
    env::home_dir().context("cannot find the home folder; set HOME")
}

/// Looks a program up as a shell would.
pub fn program(name: &str) -> Option<PathBuf> {
    env::split_paths(&env::var_os("PATH")?)
        .map(|folder| folder.join(name))
        .find(|path| path.is_file())
}

//! Tests that change or profile the whole machine, or need another kernel: `cargo xtask vm`.

mod capabilities;
mod clock;
mod hotplug;
mod lockdown;
mod node;
mod probes;
mod reduced;
mod smoke;
mod symbols;

use std::fs;

use anyhow::{Context, Result, ensure};

/// Proof that this machine is a guest of `cargo xtask vm`, and may be changed.
struct Guest(());

impl Guest {
    fn new() -> Result<Self> {
        let arguments = fs::read_to_string("/proc/cmdline")?;
        ensure!(
            arguments.split_whitespace().any(|it| it == "cairn.guest"),
            "this test is not safe on a real machine; run `cargo xtask vm`"
        );
        Ok(Self(()))
    }

    /// Writes to a file in `/proc/sys` or `/sys`.
    fn set(&self, path: &'static str, value: &str) -> Result<Setting> {
        let before = fs::read_to_string(path).context(path)?;
        fs::write(path, value).context(path)?;
        Ok(Setting { path, before })
    }
}

/// Is undone when dropped.
#[must_use]
struct Setting {
    path: &'static str,
    before: String,
}

impl Drop for Setting {
    fn drop(&mut self) {
        if let Err(error) = fs::write(self.path, &self.before) {
            eprintln!("cannot restore {}: {error}", self.path);
        }
    }
}

//! The builds of a runtime that `cargo xtask test` has installed beside the system's.

use std::env;

use anyhow::{Context, Result};

use crate::pace::rates_hold;

/// The programs that a variable lists, oldest first. A guest does not see them.
pub fn others(variable: &str) -> Vec<String> {
    let list = env::var_os(variable).filter(|list| rates_hold() && !list.is_empty());
    if list.is_none() {
        eprintln!("skipped for all but the system's version: {variable} names no others");
    }
    list.iter().flat_map(env::split_paths).map(|path| path.display().to_string()).collect()
}

/// Tests the system's program and all others.
pub fn with_each(system: &str, variable: &str, test: impl Fn(&str) -> Result<()>) -> Result<()> {
    with(system, others(variable).iter(), test)
}

/// Tests the system's program, the oldest and the newest.
pub fn with_some(system: &str, variable: &str, test: impl Fn(&str) -> Result<()>) -> Result<()> {
    let others = others(variable);
    with(system, others.first().into_iter().chain(others.iter().skip(1).last()), test)
}

fn with<'a>(
    system: &'a str,
    others: impl Iterator<Item = &'a String>,
    test: impl Fn(&str) -> Result<()>,
) -> Result<()> {
    [system].into_iter().chain(others.map(String::as_str)).try_for_each(|program| {
        eprintln!("with {program}");
        test(program).with_context(|| format!("with {program}"))
    })
}

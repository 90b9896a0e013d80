//! Says whether the committed BPF objects were built from the sources beside them.
//!
//! Rebuilding and comparing bytes would need the very compiler that built them. So a stamp beside
//! the objects has digests of the flags, the dependencies, the sources and the objects themselves.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use sha1_smol::Sha1;

use crate::build_ebpf::{Build, PACKAGE, RUSTFLAGS};
use crate::command::{Checked, cargo};
use crate::paths;
use crate::tools::rust::BPF_LINKER_VERSION;

pub fn write() -> Result<()> {
    let path = path();
    fs::write(&path, current()?).with_context(|| format!("cannot write {}", path.display()))
}

fn path() -> PathBuf {
    paths::workspace().join("agent-ebpf/objects/stamp")
}

fn current() -> Result<String> {
    let mut sources = BTreeSet::from(["agent-ebpf/Cargo.toml".into()]);
    collect_sources(Path::new("agent-ebpf/src"), &mut sources)?;
    let inputs = [
        ("flags", flags()?),
        ("dependencies", dependencies()?),
        ("sources", digests(sources)?),
        ("objects", digests(Build::ALL.map(|build| build.object().into()))?),
    ];
    Ok(inputs.map(|(name, text)| format!("{}  {name}\n", Sha1::from(text).digest())).concat())
}

/// A line for each file, with its digest and its name.
fn digests(files: impl IntoIterator<Item = PathBuf>) -> Result<String> {
    let line = |file: PathBuf| {
        let content = fs::read(paths::workspace().join(&file))
            .with_context(|| format!("cannot read {}", file.display()))?;
        Ok(format!("{}  {}\n", Sha1::from(content).digest(), file.display()))
    };
    files.into_iter().map(line).collect()
}

/// Adds the Rust files below `folder`, but for unit tests.
fn collect_sources(folder: &Path, files: &mut BTreeSet<PathBuf>) -> Result<()> {
    for entry in fs::read_dir(paths::workspace().join(folder))? {
        let entry = entry?;
        let path = folder.join(entry.file_name());
        if path.file_stem().is_some_and(|stem| stem == "tests") {
            continue;
        }
        if entry.file_type()?.is_dir() {
            collect_sources(&path, files)?;
        } else if path.extension().is_some_and(|extension| extension == "rs") {
            files.insert(path);
        }
    }
    Ok(())
}

fn flags() -> Result<String> {
    let manifest = fs::read_to_string(paths::workspace().join("Cargo.toml"))?;
    let profile = manifest
        .lines()
        .skip_while(|&line| line != "[profile.bpf]")
        .take_while(|line| !line.is_empty());
    let flags = profile.chain(RUSTFLAGS).chain([BPF_LINKER_VERSION]);
    Ok(flags.collect::<Vec<_>>().join("\n"))
}

/// The locked name and version of each crate whose code can end up in the object.
fn dependencies() -> Result<String> {
    let tree = cargo()
        .args(["tree", "--quiet", "--locked", "--prefix=none"])
        .args(["--edges=normal", "--color=never"])
        .args(PACKAGE)
        .read()?;
    let crates: BTreeSet<&str> = tree.lines().filter_map(|line| line.split(" (").next()).collect();
    Ok(Vec::from_iter(crates).join("\n"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_committed_bpf_objects_are_fresh() {
        let (stored, current) = (fs::read_to_string(path()).unwrap(), current().unwrap());
        let stored: BTreeSet<&str> = stored.lines().collect();
        let current: BTreeSet<&str> = current.lines().collect();
        let changed: BTreeSet<&str> = stored
            .symmetric_difference(&current)
            .map(|line| line.split_once("  ").map_or(*line, |(_, name)| name))
            .collect();
        assert!(
            changed.is_empty(),
            "the BPF objects are stale, since their {changed:?} changed; run `cargo xtask build-ebpf`"
        );
    }
}

//! A cgroup of the test's own, in the v2 hierarchy.

use std::fs;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};

use crate::pace::eventually;

/// Create it before the sandbox, so that it is empty by the time it is dropped.
pub struct Cgroup {
    pub path: String,
    /// Moves a shell into the cgroup, and execs the shell's arguments.
    script: String,
}

impl Cgroup {
    pub fn new() -> Result<Self> {
        let mounts = fs::read_to_string("/proc/self/mounts")?;
        let root = mounts
            .lines()
            .map(|line| Vec::from_iter(line.split(' ')))
            .find_map(|fields| (fields[2] == "cgroup2").then(|| fields[1]))
            .context("cgroup v2 is not mounted")?;
        let own = fs::read_to_string("/proc/self/cgroup")?;
        let own = own.lines().find_map(|line| line.strip_prefix("0::"));
        let parent = format!("{root}{}", own.context("not in a v2 cgroup")?);
        let folder = tempfile::TempDir::with_prefix_in("cairn-test-", parent)?;
        Ok(Self::at(&folder.keep()))
    }

    pub fn child(&self, name: &str) -> Result<Self> {
        let path = Path::new(&self.path).join(name);
        fs::create_dir(&path)?;
        Ok(Self::at(&path))
    }

    fn at(path: &Path) -> Self {
        let path = path.display().to_string();
        let script = format!(r#"echo 0 >'{path}/cgroup.procs' && exec "$@""#);
        Self { path, script }
    }

    /// A command line that runs `words` in the cgroup.
    pub fn around<'a>(&'a self, words: &[&'a str]) -> Vec<&'a str> {
        [&["sh", "-c", &self.script, "sh"], words].concat()
    }

    /// By their numbers outside any sandbox.
    pub fn processes(&self) -> Result<Vec<u32>> {
        let list = fs::read_to_string(format!("{}/cgroup.procs", self.path))?;
        Ok(list.lines().map(str::parse).collect::<Result<_, _>>()?)
    }

    /// The CPU time of everything that has run in it.
    pub fn cpu_time(&self) -> Result<Duration> {
        let stat = fs::read_to_string(format!("{}/cpu.stat", self.path))?;
        crate::process::reported(&stat, "usage_usec").map(Duration::from_micros)
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        if let Err(error) = eventually(|| Ok(fs::remove_dir(&self.path)?)) {
            eprintln!("cannot remove {}: {error:#}", self.path);
        }
    }
}

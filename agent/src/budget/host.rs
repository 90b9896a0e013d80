//! What the kernel says about memory.

use std::fs;
use std::path::Path;
use std::sync::OnceLock;

#[derive(Clone, Copy, Debug)]
pub struct Host {
    pub cpus: u64,
    /// The tightest limit on the agent's cgroup and those above it.
    pub memory_limit: Option<u64>,
}

impl Host {
    /// As it was when first asked, so that all parts agree.
    pub fn get() -> Self {
        static HOST: OnceLock<Host> = OnceLock::new();
        *HOST.get_or_init(|| {
            let memberships = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
            let memory_limit = memory_limit(Path::new("/sys/fs/cgroup"), &memberships);
            Self {
                cpus: aya::util::online_cpus().map_or(1, |cpus| cpus.len().max(1) as u64),
                memory_limit,
            }
        })
    }
}

/// A container may have its own cgroup mounted as the root, under which its path leads nowhere.
pub(super) fn memory_limit(root: &Path, memberships: &str) -> Option<u64> {
    let places = memberships.lines().filter_map(|line| {
        let (controllers, path) = line.split_once(':')?.1.split_once(":/")?;
        match controllers {
            "" => Some((root.to_owned(), path, &["memory.max", "memory.high"][..])),
            _ if controllers.split(',').any(|name| name == "memory") => {
                Some((root.join("memory"), path, &["memory.limit_in_bytes"][..]))
            }
            _ => None,
        }
    });
    let files = places.flat_map(|(root, path, files)| {
        let cgroups = Path::new(path).ancestors().map(move |cgroup| root.join(cgroup));
        cgroups.flat_map(|cgroup| files.iter().map(move |file| cgroup.join(file)))
    });
    files.filter_map(|file| fs::read_to_string(file).ok()?.trim().parse().ok()).min()
}

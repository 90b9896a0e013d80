//! Finds cgroups by their IDs, by walking the hierarchies.

use std::collections::HashMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use cairn_profile::Cgroups;
use cairn_profile::units::Pid;

use super::path::Owner;

/// The most directories of one hierarchy that a walk visits.
const MAX_CGROUPS: usize = 32_768;

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Cgroup {
    /// From the hierarchy's root. Empty if the cgroup was not found.
    pub path: String,
    pub owner: Owner,
}

impl Cgroup {
    pub fn at(path: &str) -> Self {
        Self { path: path.to_owned(), owner: Owner::of(path) }
    }

    /// As [`Hierarchies::find`] would choose, from what `/proc` says of a living process.
    pub fn of_process(pid: Pid) -> Option<Self> {
        let list = fs::read_to_string(format!("/proc/{pid}/cgroup")).ok()?;
        let paths = list.lines().filter_map(|line| {
            let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
            matches!(controllers, "" | "pids").then_some(path)
        });
        Some(Self::best(paths, &home()).unwrap_or_default())
    }

    /// Of a task's cgroups, the one whose path best identifies its pod, container or service.
    fn best<'a>(paths: impl Iterator<Item = &'a str>, home: &Owner) -> Option<Self> {
        let mut cgroup =
            paths.map(Self::at).max_by_key(|cgroup| (cgroup.owner.detail(), cgroup.path.len()))?;
        // Processes in the agent's own unit were started beside it, as from a terminal or by a CI
        // runner. They are unrelated, so the unit is not their service.
        if cgroup.owner == *home && home.unit.is_some() {
            cgroup.owner = Owner::default();
        }
        Some(cgroup)
    }
}

/// The agent's own.
fn home() -> Owner {
    let own = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    own.lines().map(Owner::of).max_by_key(Owner::detail).unwrap_or_default()
}

pub struct Hierarchies {
    unified: Option<Hierarchy>,
    /// A v1 hierarchy that systemd and every container runtime fill.
    pids: Option<Hierarchy>,
    /// The agent's own.
    home: Owner,
}

impl Hierarchies {
    /// `root` is a v2 hierarchy, or holds the hierarchies of a v1 or hybrid node.
    pub fn under(root: &Path) -> Self {
        let at = |root: PathBuf, proof| {
            let paths = HashMap::new();
            root.join(proof).exists().then_some(Hierarchy { root, paths })
        };
        Self {
            unified: at(root.to_owned(), "cgroup.controllers")
                .or_else(|| at(root.join("unified"), "cgroup.controllers")),
            pids: at(root.join("pids"), "tasks"),
            home: home(),
        }
    }

    /// `None` if there are none.
    pub fn layout(&self) -> Option<&'static str> {
        match (&self.unified, &self.pids) {
            (Some(_), None) => Some("v2"),
            (Some(_), Some(_)) => Some("v1 and v2"),
            (None, Some(_)) => Some("v1 alone, which --cgroup cannot select from,"),
            (None, None) => None,
        }
    }

    /// Walks each hierarchy once at most.
    pub fn learn(&mut self, wanted: &[Cgroups]) {
        if let Some(hierarchy) = &mut self.unified {
            hierarchy.learn(wanted.iter().map(|ids| ids.unified));
        }
        if let Some(hierarchy) = &mut self.pids {
            hierarchy.learn(wanted.iter().map(|ids| ids.pids));
        }
    }

    pub fn find(&self, ids: Cgroups) -> Option<Cgroup> {
        let paths = [(&self.pids, ids.pids), (&self.unified, ids.unified)]
            .into_iter()
            .filter_map(|(hierarchy, id)| hierarchy.as_ref()?.paths.get(&id));
        Cgroup::best(paths.map(String::as_str), &self.home)
    }
}

struct Hierarchy {
    root: PathBuf,
    /// As of the last walk.
    paths: HashMap<u64, String>,
}

impl Hierarchy {
    /// Cgroups come and go during a walk, so one that cannot be read is passed over.
    fn learn(&mut self, mut wanted: impl Iterator<Item = u64>) {
        if wanted.all(|id| self.paths.contains_key(&id)) {
            return;
        }
        self.paths.clear();
        let mut unvisited = vec![PathBuf::new()];
        while let Some(path) = unvisited.pop() {
            let directory = self.root.join(&path);
            let Ok(status) = fs::metadata(&directory) else {
                continue;
            };
            self.paths.insert(status.ino(), format!("/{}", path.display()));
            let is_leaf = status.nlink() == 2;
            if !is_leaf && let Ok(entries) = fs::read_dir(directory) {
                let room = MAX_CGROUPS.saturating_sub(self.paths.len() + unvisited.len());
                let children = entries
                    .flatten()
                    .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
                unvisited.extend(children.take(room).map(|child| path.join(child.file_name())));
            }
        }
    }
}

//! What the processes of a cgroup hold, as `/proc` shows it.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::ops::Range;
use std::time::Duration;

use anyhow::Result;

use crate::cgroup::Cgroup;

const RING_MAP: u64 = 27;
const PF_FORKNOEXEC: u64 = 0x40;

#[derive(Clone, Debug, Default)]
pub struct Footprint {
    /// Resident bytes, with each shared page divided among those who map it.
    pub resident: u64,
    /// Of those, the pages of files, which the kernel can take back.
    pub of_files: u64,
    pub perf_rings: u64,
    /// Bytes, by ID. They include the rings.
    pub maps: BTreeMap<u64, u64>,
    /// Run time, by ID. It is zero unless the kernel's statistics are on.
    pub programs: BTreeMap<u64, Duration>,
    pub links: BTreeSet<u64>,
    pub descriptors: usize,
}

impl Footprint {
    /// Processes may end meanwhile, and then count in part.
    pub fn of(cgroup: &Cgroup) -> Result<Self> {
        let mut footprint = Self::default();
        for pid in cgroup.processes()?.into_iter().filter(|&pid| !awaits_exec(pid)) {
            footprint.add_mappings(&read(format!("/proc/{pid}/smaps")));
            for entry in fs::read_dir(format!("/proc/{pid}/fdinfo")).into_iter().flatten().flatten()
            {
                footprint.add_descriptor(&read(entry.path()));
            }
        }
        Ok(footprint)
    }

    pub fn in_the_kernel(&self) -> u64 {
        self.perf_rings + self.maps.values().sum::<u64>()
    }

    pub fn bytes(&self) -> u64 {
        self.resident + self.in_the_kernel()
    }

    fn add_mappings(&mut self, smaps: &str) {
        for Mapping { range, name, share, anonymous } in mappings(smaps) {
            match name {
                "anon_inode:[perf_event]" => self.perf_rings += range.end - range.start,
                // It is counted by its descriptor.
                "anon_inode:bpf-map" => {}
                _ => {
                    self.resident += share;
                    self.of_files += share.saturating_sub(anonymous);
                }
            }
        }
    }

    fn add_descriptor(&mut self, text: &str) {
        self.descriptors += 1;
        let field = |key| text.lines().find_map(|line| number(line, key));
        // Before Linux 6.4 a ring's `memlock` is zero.
        let ring = field("max_entries:").filter(|_| field("map_type:") == Some(RING_MAP));
        self.maps.extend(field("map_id:").zip(field("memlock:").max(ring)));
        self.programs
            .extend(field("prog_id:").zip(field("run_time_ns:").map(Duration::from_nanos)));
        self.links.extend(field("link_id:"));
    }
}

struct Mapping<'a> {
    range: Range<u64>,
    name: &'a str,
    /// Its resident bytes, with each shared page divided among those who map it.
    share: u64,
    anonymous: u64,
}

/// The kernel lists a few mappings for each `read`, and goes on at the address where the last one
/// ended. If that one has grown meanwhile, as a heap does, it is listed again. Only its last entry counts.
fn mappings(smaps: &str) -> Vec<Mapping<'_>> {
    let mut mappings: Vec<Mapping<'_>> = Vec::new();
    for line in smaps.lines() {
        if let Some(range) = addresses(line) {
            mappings.truncate(mappings.partition_point(|it| it.range.end <= range.start));
            let name = line.split_whitespace().nth(5).unwrap_or_default();
            mappings.push(Mapping { range, name, share: 0, anonymous: 0 });
        } else if let Some(mapping) = mappings.last_mut() {
            mapping.share += number(line, "Pss:").unwrap_or(0) << 10;
            mapping.anonymous += number(line, "Anonymous:").unwrap_or(0) << 10;
        }
    }
    mappings
}

fn addresses(line: &str) -> Option<Range<u64>> {
    let (start, end) = line.split(' ').next()?.split_once('-')?;
    Some(u64::from_str_radix(start, 16).ok()?..u64::from_str_radix(end, 16).ok()?)
}

/// Until then, a child of `vfork` shows all of its parent's memory as its own.
fn awaits_exec(pid: u32) -> bool {
    let stat = read(format!("/proc/{pid}/stat"));
    let flags = stat.rsplit(") ").next().and_then(|fields| fields.split(' ').nth(6)?.parse().ok());
    flags.is_some_and(|flags: u64| flags & PF_FORKNOEXEC != 0)
}

fn read(path: impl AsRef<std::path::Path>) -> String {
    String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into()
}

fn number(line: &str, key: &str) -> Option<u64> {
    line.strip_prefix(key)?.split_whitespace().next()?.parse().ok()
}

pub fn mebibytes(bytes: u64) -> f64 {
    bytes as f64 / f64::from(1 << 20)
}

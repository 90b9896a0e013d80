//! What the machine has: its CPUs, its page size and its settings.

use std::collections::BTreeSet;
use std::{fs, io};

use super::{StartError, during};

/// The size that the kernel accepts for a ring.
pub fn ring_bytes(at_least: u32) -> u32 {
    at_least.clamp(rustix::param::page_size() as u32, 1 << 30).next_power_of_two()
}

pub fn sysctl(name: &str) -> Option<u32> {
    fs::read_to_string(format!("/proc/sys/kernel/{name}")).ok()?.trim().parse().ok()
}

/// One more than the highest number that a CPU can ever have.
pub fn possible_cpus() -> Result<u32, StartError> {
    let list = read_list("possible").map_err(during("list the CPUs"))?;
    Ok(list.last().map_or(1, |cpu| cpu + 1))
}

pub fn read_list(name: &str) -> io::Result<BTreeSet<u32>> {
    let text = fs::read_to_string(format!("/sys/devices/system/cpu/{name}"))?;
    parse_list(&text).ok_or_else(|| io::Error::other(format!("{text:?} is not a list of CPUs")))
}

fn parse_list(text: &str) -> Option<BTreeSet<u32>> {
    let mut cpus = BTreeSet::new();
    for part in text.trim().split(',') {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        cpus.extend(first.parse::<u32>().ok()?..=last.parse().ok()?);
    }
    Some(cpus)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lists_may_have_gaps() {
        assert_eq!(parse_list("0,2-4,190\n"), Some([0, 2, 3, 4, 190].into()));
        assert_eq!(parse_list("0-"), None);
    }
}

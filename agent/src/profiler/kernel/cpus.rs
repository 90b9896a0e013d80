//! The CPUs: which are online, and the events on each.

use std::collections::BTreeSet;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use aya::programs::ProgramFd;
use cairn_profile::Event;
use rustix::io::Errno;
use rustix::net::netlink::{self, SocketAddrNetlink};
use rustix::net::{AddressFamily, RecvFlags, SocketFlags, SocketType};

use super::error::during;
use super::machine::read_list;
use super::{Counters, PerfRing, StartError, perf};

/// Opens a CPU's events. They die when it goes offline, and do not come back with it.
pub struct CpuEvents {
    pub(super) sampler: ProgramFd,
    pub(super) counters: Counters,
    pub(super) events: Vec<Event>,
    pub(super) ring_bytes: u32,
}

impl CpuEvents {
    pub fn online(&self) -> Result<BTreeSet<u32>, StartError> {
        read_list("online").map_err(during("list the CPUs"))
    }

    pub fn track(&self, cpu: u32) -> Result<PerfRing, StartError> {
        PerfRing::open(cpu, self.ring_bytes)
    }

    /// The CPU is sampled until the descriptors are closed.
    pub fn sample(&self, cpu: u32) -> Result<Vec<OwnedFd>, StartError> {
        self.counters.restart_ticks(cpu);
        let attach =
            |(event, index)| perf::attach_to_counter(event, cpu, self.sampler.as_fd(), index);
        self.events.iter().zip(0..).map(attach).filter_map(Result::transpose).collect()
    }
}

/// The kernel's announcements of CPUs that come and go.
pub struct Hotplug(OwnedFd);

impl Hotplug {
    pub fn listen() -> Result<Self, StartError> {
        const KERNEL_GROUP: u32 = 1;
        let listen = || -> io::Result<_> {
            let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
            let socket = rustix::net::socket_with(
                AddressFamily::NETLINK,
                SocketType::DGRAM,
                flags,
                Some(netlink::KOBJECT_UEVENT),
            )?;
            rustix::net::bind(&socket, &SocketAddrNetlink::new(0, KERNEL_GROUP))?;
            Ok(Self(socket))
        };
        listen().map_err(during("listen for CPUs that come online"))
    }

    /// The CPUs that have gone or come since the last call; `None` if announcements were lost.
    pub fn changed(&self) -> Option<BTreeSet<u32>> {
        let mut cpus = Some(BTreeSet::new());
        let mut message = [0; 64];
        loop {
            match rustix::net::recv(&self.0, &mut message, RecvFlags::empty()) {
                Ok((length, _)) => {
                    cpus.iter_mut().for_each(|cpus| cpus.extend(announced_cpu(&message[..length])))
                }
                Err(Errno::NOBUFS) => cpus = None,
                Err(_) => return cpus,
            }
        }
    }
}

impl AsFd for Hotplug {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

fn announced_cpu(message: &[u8]) -> Option<u32> {
    let summary = std::ffi::CStr::from_bytes_until_nul(message).ok()?.to_str().ok()?;
    let (action, cpu) = summary.split_once("@/devices/system/cpu/cpu")?;
    matches!(action, "online" | "offline").then(|| cpu.parse().ok())?
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_announcements_about_cpus_count() {
        assert_eq!(announced_cpu(b"online@/devices/system/cpu/cpu12\0ACTION=online\0"), Some(12));
        assert_eq!(announced_cpu(b"offline@/devices/system/cpu/cpu1\0"), Some(1));
        assert_eq!(announced_cpu(b"add@/devices/system/cpu/cpu1/cache\0"), None);
        assert_eq!(announced_cpu(b"online@/devices/system/memory/memory3\0"), None);
    }
}

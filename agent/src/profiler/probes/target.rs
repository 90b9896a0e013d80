//! One process's probes.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::mpsc::{self, SyncSender};
use std::time::Duration;
use std::{io, thread};

use cairn_ebpf::probe::{Cookie, ProbedProcess, Role};
use cairn_profile::units::{Pid, Timestamp};
use cairn_worker::protocol::Site;
use parking_lot::Mutex;

use super::Detached;
use super::cost::{Meter, TrapCosts};
use crate::profiler::files::{File, ProcessHandle};
use crate::profiler::kernel::{Breakpoint, Counters, ProbeLink, ProbedMap, Uprobes};
use crate::profiler::model::Inode;

/// Closing a probe waits for the kernel, and several can wait at once.
const CLOSERS: usize = 4;
const MAX_UNCLOSED: usize = 1024;

pub struct Target {
    pid: Pid,
    pub handle: ProcessHandle,
    /// The files that have been looked at for each event, which is an index.
    pub seen: HashSet<(u8, Inode)>,
    attached: Vec<Attachment>,
    pub meter: Meter,
    /// The kernel's count of its cost, when that was last read.
    cost: u64,
}

struct Attachment {
    event: u8,
    file: File,
    probes: Vec<ProbeLink>,
}

/// The kernel's side of all targets.
pub struct Attacher {
    uprobes: Uprobes,
    map: ProbedMap,
    costs: TrapCosts,
    heap_event: Option<u8>,
    detached: Detached,
    counters: Counters,
    to_close: SyncSender<Vec<ProbeLink>>,
}

impl Target {
    pub fn open(pid: Pid) -> Option<Self> {
        let (handle, meter) = (ProcessHandle::open(pid, Timestamp::now())?, Meter::start(pid));
        Some(Self { pid, handle, seen: HashSet::new(), attached: Vec::new(), meter, cost: 0 })
    }

    pub fn has(&self, event: u8) -> bool {
        self.attached.iter().any(|it| it.event == event)
    }

    pub fn is_probed(&self) -> bool {
        !self.attached.is_empty()
    }
}

impl Attacher {
    pub fn new(
        (uprobes, map): (Uprobes, ProbedMap),
        heap_event: Option<u8>,
        detached: Detached,
        counters: Counters,
    ) -> io::Result<Self> {
        let (to_close, unclosed) = mpsc::sync_channel(MAX_UNCLOSED);
        let unclosed = Arc::new(Mutex::new(unclosed));
        for _ in 0..CLOSERS {
            let unclosed = Arc::clone(&unclosed);
            let next = move || unclosed.lock().recv().ok();
            let closer = thread::Builder::new().name("cairn-detach".to_owned());
            closer.spawn(move || std::iter::from_fn(next).for_each(drop))?;
        }
        let (costs, own) = TrapCosts::measure(&uprobes)?;
        // The closers end only with the sender.
        let _ = to_close.send(own);
        Ok(Self { uprobes, map, costs, heap_event, detached, counters, to_close })
    }

    /// The probes do nothing before [`Self::publish`].
    pub fn attach(
        &self,
        target: &mut Target,
        event: u8,
        file: File,
        sites: &[Site],
    ) -> io::Result<()> {
        if sites.is_empty()
            || target.attached.iter().any(|it| it.event == event && it.file.id() == file.id())
        {
            return Ok(());
        }
        let mut sites = sites.to_vec();
        // No block may be seen to come before it could be seen to go.
        sites.sort_by_key(|site| site.role != Role::Free as u8);
        let breakpoint = |&Site { offset, role, is_emulated, semaphore }| {
            let cost = if is_emulated { self.costs.emulated } else { self.costs.stepped };
            let role = Role::from_code(role).filter(|&it| it != Role::KernelHit)?;
            Some(Breakpoint { offset, semaphore, cookie: Cookie::new(role, event, cost) })
        };
        let breakpoints = Vec::from_iter(sites.iter().filter_map(breakpoint));
        let probes = self.uprobes.attach(target.pid, file.descriptor(), &breakpoints)?;
        target.attached.push(Attachment { event, file, probes });
        Ok(())
    }

    /// Takes out the probes for which `is_unwanted` holds, given their event and file.
    pub fn detach(&mut self, target: &mut Target, is_unwanted: impl Fn(u8, &File) -> bool) {
        let gone =
            Vec::from_iter(target.attached.extract_if(.., |it| is_unwanted(it.event, &it.file)));
        if !gone.is_empty() {
            target.seen.clear();
            self.publish(target);
            let _ = self.to_close.send(gone.into_iter().flat_map(|it| it.probes).collect());
        }
    }

    /// Tells the programs which of a process's probes count.
    pub fn publish(&mut self, target: &Target) {
        let entry = self.map.get(target.pid);
        let heap = entry.map_or(0, |entry| entry.heap);
        let has_heap = self.heap_event.is_some_and(|event| target.has(event));
        if !target.is_probed() {
            self.map.withdraw(target.pid);
        } else if entry.is_none() || has_heap != (heap != 0) {
            // The programs' own are odd.
            let heap = if has_heap { Timestamp::now().0 & !1 } else { 0 };
            // The map has room for as many as the prober takes on.
            let _ =
                self.map.publish(target.pid, &ProbedProcess { heap, ..entry.unwrap_or_default() });
        }
        if heap != 0 && !has_heap {
            self.detached.lock().push((heap, self.counters.round()));
        }
    }

    /// What probes have cost the process since the last call.
    pub fn take_cost(&self, target: &mut Target) -> Duration {
        let cost = self.map.get(target.pid).map_or(0, |entry| entry.cost);
        Duration::from_nanos(cost.saturating_sub(std::mem::replace(&mut target.cost, cost)))
    }
}

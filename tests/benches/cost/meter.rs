//! Watches all that a profiler costs: its processes, its BPF programs, and its maps and rings.

use std::collections::BTreeMap;
use std::os::fd::{FromRawFd, OwnedFd};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};
use std::{io, thread};

use anyhow::{Result, ensure};
use cairn_tests::cgroup::Cgroup;
use cairn_tests::footprint::Footprint;

/// Memory is sampled often while a profiler starts, when it changes fastest, and after that still
/// often enough to see a short-lived worker.
const START: Duration = Duration::from_millis(1500);
const PAUSES: (Duration, Duration) = (Duration::from_millis(10), Duration::from_millis(50));

/// Create it before the sandbox, and run the profiler in its cgroup.
pub struct Meter {
    pub cgroup: Cgroup,
    seen: Mutex<Seen>,
}

#[derive(Default)]
struct Seen {
    peak: Footprint,
    programs: BTreeMap<u64, Duration>,
    first: Option<Instant>,
}

#[derive(Clone, Debug, Default)]
pub struct Reading {
    pub cpu: Duration,
    pub bpf: Duration,
    pub peak: Footprint,
}

impl Meter {
    pub fn start() -> Result<Arc<Self>> {
        let meter = Arc::new(Self { cgroup: Cgroup::new()?, seen: Mutex::default() });
        let watched = Arc::downgrade(&meter);
        thread::spawn(move || {
            while let Some(Ok(age)) = watched.upgrade().map(|meter| meter.look()) {
                thread::sleep(if age < START { PAUSES.0 } else { PAUSES.1 });
            }
        });
        Ok(meter)
    }

    /// All since the start.
    pub fn read(&self) -> Result<Reading> {
        self.look()?;
        let seen = self.seen.lock().unwrap_or_else(PoisonError::into_inner);
        let (bpf, peak) = (seen.programs.values().sum(), seen.peak.clone());
        Ok(Reading { cpu: self.cgroup.cpu_time()?, bpf, peak })
    }

    /// Returns how long ago the profiler was first seen.
    fn look(&self) -> Result<Duration> {
        let now = Footprint::of(&self.cgroup)?;
        let mut seen = self.seen.lock().unwrap_or_else(PoisonError::into_inner);
        seen.programs.extend(&now.programs);
        if now.bytes() > seen.peak.bytes() {
            seen.first.get_or_insert_with(Instant::now);
            seen.peak = now;
        }
        Ok(seen.first.map_or(Duration::ZERO, |first| first.elapsed()))
    }
}

impl Reading {
    /// The peak stays that of the whole run.
    pub fn since(self, earlier: &Self) -> Self {
        Self { cpu: self.cpu - earlier.cpu, bpf: self.bpf - earlier.bpf, peak: self.peak }
    }

    pub fn seconds(&self) -> f64 {
        (self.cpu + self.bpf).as_secs_f64()
    }
}

/// The kernel times BPF programs for as long as the descriptor is open.
pub fn time_bpf_programs() -> Result<OwnedFd> {
    const BPF_ENABLE_STATS: i32 = 32;
    const BPF_STATS_RUN_TIME: u32 = 0;
    // SAFETY: this command's attributes are one number.
    let fd = unsafe {
        libc::syscall(libc::SYS_bpf, BPF_ENABLE_STATS, &BPF_STATS_RUN_TIME, size_of::<u32>())
    };
    ensure!(fd >= 0, "cannot time BPF programs: {}", io::Error::last_os_error());
    // SAFETY: the descriptor is new, and nobody else has it.
    Ok(unsafe { OwnedFd::from_raw_fd(fd as i32) })
}

//! The kernel's counts and counters, round by round.

use std::io;
use std::mem::offset_of;
use std::os::fd::{AsFd, AsRawFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use aya::maps::{ArrayOfMaps, HashMap, IterableMap, MapData};
use bytemuck::Zeroable;
use cairn_ebpf::sampling::{Count, CountKey};
use cairn_ebpf::setup::{Control, CpuCounters};
use cairn_profile::Round;

use super::StartError;
use super::error::during;
use super::object::Object;
use super::shared::SharedArray;

type CountMap = HashMap<MapData, CountKey, Count>;

/// Two maps of counts: the sampler fills one while the agent empties the other.
pub struct Counts {
    slots: ArrayOfMaps<MapData, CountMap>,
    maps: [CountMap; 2],
    capacity: u32,
}

impl Counts {
    pub(super) fn open(object: &mut Object, capacity: u32) -> Result<Self, StartError> {
        let mut counts = Self {
            slots: object.map("COUNTS")?,
            maps: [object.map("EVEN_COUNTS")?, object.map("ODD_COUNTS")?],
            capacity,
        };
        for round in [Round(0), Round(1)] {
            counts.install(round).map_err(during("install the map of counts"))?;
        }
        Ok(counts)
    }

    pub fn capacity(&self) -> usize {
        self.capacity as usize
    }

    /// Takes the counts of a round that [`Counters::begin`] has ended. Blocks for some milliseconds.
    ///
    /// What a failure leaves in the map comes out with a later round.
    pub fn drain(&mut self, round: Round, counts: &mut Vec<(CountKey, Count)>) -> io::Result<()> {
        self.install(round)?;
        let mut cursor = None;
        while take_batch(&self.maps[round.0 as usize % 2], &mut cursor, counts)? {}
        Ok(())
    }

    /// An update of an array of maps returns only when the programs that were running have ended.
    fn install(&mut self, round: Round) -> io::Result<()> {
        let slot = round.0 as usize % 2;
        self.slots.set(slot as u32, &self.maps[slot], 0).map_err(io::Error::other)
    }
}

/// Moves some entries out of the map, and returns whether there may be more.
fn take_batch(
    map: &CountMap,
    cursor: &mut Option<u32>,
    counts: &mut Vec<(CountKey, Count)>,
) -> io::Result<bool> {
    const BPF_MAP_LOOKUP_AND_DELETE_BATCH: i32 = 25;
    const BATCH: usize = 512;

    #[repr(C)]
    struct Request {
        from: *const u32,
        next: *mut u32,
        keys: *mut CountKey,
        values: *mut Count,
        count: u32,
        map: i32,
        flags: [u64; 2],
    }

    let (mut keys, mut values, mut next) =
        ([CountKey::zeroed(); BATCH], [Count::zeroed(); BATCH], 0);
    let mut request = Request {
        from: cursor.as_ref().map_or(std::ptr::null(), std::ptr::from_ref),
        next: &raw mut next,
        keys: keys.as_mut_ptr(),
        values: values.as_mut_ptr(),
        count: BATCH as u32,
        map: map.map().fd().as_fd().as_raw_fd(),
        flags: [0; 2],
    };
    // SAFETY: the request is laid out as `bpf_attr`'s `batch`, and its arrays hold `count` entries.
    let more = unsafe {
        libc::syscall(
            libc::SYS_bpf,
            BPF_MAP_LOOKUP_AND_DELETE_BATCH,
            &raw mut request,
            size_of::<Request>(),
        )
    } == 0;
    let error = io::Error::last_os_error();
    if !more && error.kind() != io::ErrorKind::NotFound {
        return Err(error);
    }
    counts.extend(keys.into_iter().zip(values).take(request.count as usize));
    *cursor = Some(next);
    Ok(more)
}

/// The number of the current round, and the programs' counters.
#[derive(Clone)]
pub struct Counters {
    control: Arc<SharedArray>,
    by_cpu: Arc<SharedArray>,
}

impl Counters {
    pub(super) fn open(object: &mut Object) -> Result<Self, StartError> {
        Ok(Self {
            control: Arc::new(SharedArray::open(object, "CONTROL")?),
            by_cpu: Arc::new(SharedArray::open(object, "COUNTERS")?),
        })
    }

    pub fn round(&self) -> Round {
        Round(self.control(offset_of!(Control, round)).load(Ordering::SeqCst))
    }

    /// Ends the current round. The one before it must have been drained.
    pub fn begin(&self, round: Round) {
        self.keys_of(round).store(0, Ordering::SeqCst);
        self.control(offset_of!(Control, round)).store(round.0, Ordering::SeqCst);
    }

    /// Turns every event on or off at once, however it is attached.
    pub fn set_sampling(&self, on: bool) {
        self.control(offset_of!(Control, sampling)).store(on.into(), Ordering::SeqCst);
    }

    /// Has the sampler wake the engine for its next new stack.
    pub fn ask_to_be_woken(&self) {
        self.control(offset_of!(Control, asleep)).store(1, Ordering::SeqCst);
    }

    /// The keys that the sampler has made in the current round.
    pub fn keys(&self) -> u64 {
        self.keys_of(self.round()).load(Ordering::SeqCst)
    }

    fn keys_of(&self, round: Round) -> &AtomicU64 {
        self.control(offset_of!(Control, keys) + round.0 as usize % 2 * 8)
    }

    fn control(&self, offset: usize) -> &AtomicU64 {
        &self.control.words()[offset / 8]
    }

    /// A CPU's clock is about to start, and the time for which it stood is no gap in its ticks.
    pub(super) fn restart_ticks(&self, cpu: u32) {
        let offset = cpu as usize * size_of::<CpuCounters>() + offset_of!(CpuCounters, next_tick);
        if let Some(next_tick) = self.by_cpu.words().get(offset / 8) {
            next_tick.store(0, Ordering::SeqCst);
        }
    }

    /// The records of mapping changes that the hooks have sent.
    pub fn changes_sent(&self) -> u64 {
        self.sum(offset_of!(CpuCounters, changes_sent))
    }

    /// Those for which the ring had no room.
    pub fn changes_lost(&self) -> u64 {
        self.sum(offset_of!(CpuCounters, changes_lost))
    }

    /// One counter's sum over all CPUs.
    fn sum(&self, offset: usize) -> u64 {
        let counters = self.by_cpu.words().iter().skip(offset / 8);
        (counters.step_by(size_of::<CpuCounters>() / 8))
            .fold(0, |sum, counter| sum.wrapping_add(counter.load(Ordering::Acquire)))
    }

    /// The sums of all counters. On a large node that is too dear for each turn of the engine.
    pub fn read(&self) -> CpuCounters {
        let mut sums = [0_u64; size_of::<CpuCounters>() / 8];
        for cpu in self.by_cpu.words().chunks(sums.len()) {
            for (sum, counter) in sums.iter_mut().zip(cpu) {
                *sum = sum.wrapping_add(counter.load(Ordering::Acquire));
            }
        }
        bytemuck::cast(sums)
    }
}

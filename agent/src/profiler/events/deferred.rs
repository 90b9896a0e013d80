//! Carries the records that refer to samples from their rings to the end of their round.

use std::sync::{Arc, Once};

use cairn_ebpf::fatal::VictimRecord;
use cairn_ebpf::mapping::MappingRecord;
use cairn_ebpf::probe::HeapRecord;
use cairn_ebpf::setup::CpuCounters;
use cairn_ebpf::waiting::WaitRecord;
use cairn_profile::units::{Pid, Timestamp};
use cairn_profile::{Event, Round};

use super::heap::Heaps;
use super::mappings::Mappings;
use super::victims;
use super::waits::Waits;
use crate::profiler::context::ContextRecord;
use crate::profiler::kernel::{BlockMap, Lost, MappingLosses, Ring};
use crate::profiler::probes::Detached;
use crate::profiler::settings::Settings;
use crate::profiler::stats::{ContextLoss, Fill, Shed, Stats};
use crate::profiler::symbols::EventSamples;

/// A victim exits within moments of its kill.
const REMEMBERED_VICTIMS: usize = 64;

trait Record: Sized {
    fn decode(bytes: &[u8]) -> Option<Self>;

    fn round(&self) -> u64;

    fn bytes(&self) -> usize {
        size_of::<Self>()
    }
}

macro_rules! plain_records {
    ($($type:ty),*) => {$(
        impl Record for $type {
            fn decode(bytes: &[u8]) -> Option<Self> {
                bytemuck::try_pod_read_unaligned(bytes).ok()
            }

            fn round(&self) -> u64 {
                self.round
            }
        }
    )*};
}

plain_records!(HeapRecord, MappingRecord, VictimRecord, WaitRecord);

impl Record for ContextRecord {
    fn decode(bytes: &[u8]) -> Option<Self> {
        Self::decode(bytes)
    }

    fn round(&self) -> u64 {
        self.header.round
    }

    fn bytes(&self) -> usize {
        size_of::<Self>() + self.body.len()
    }
}

/// A ring, and what has been read from it for rounds that are not yet closed.
struct Inbox<T> {
    ring: Ring,
    records: Vec<T>,
    bytes: usize,
    /// Half of the most that it holds.
    usual_bytes: usize,
}

impl<T: Record> Inbox<T> {
    fn new(ring: Ring) -> Self {
        Self { usual_bytes: ring.capacity(), ring, records: Vec::new(), bytes: 0 }
    }

    /// Once it is full, further records stay in the ring. If that overflows, the BPF programs count
    /// the loss.
    fn read(&mut self, fill: Fill, stats: &Stats) {
        if self.bytes < 2 * self.usual_bytes {
            let keep = |bytes: &[u8]| {
                self.records.extend(T::decode(bytes).inspect(|it| self.bytes += it.bytes()));
            };
            stats.fill(fill, self.ring.read(keep), self.ring.capacity());
        }
    }

    fn is_half_full(&self) -> bool {
        self.bytes >= self.usual_bytes
    }

    fn take(&mut self, round: Round) -> Vec<T> {
        let taken = Vec::from_iter(self.records.extract_if(.., |it| it.round() <= round.0));
        self.bytes -= taken.iter().map(T::bytes).sum::<usize>();
        taken
    }
}

pub struct DeferredRings {
    pub contexts: Ring,
    pub waits: Ring,
    pub mappings: (Ring, MappingLosses),
    pub heap: (Ring, MappingLosses),
    pub victims: Ring,
}

/// Reads the records from the rings, on the engine's thread.
pub struct DeferredReader {
    contexts: Inbox<ContextRecord>,
    waits: Inbox<WaitRecord>,
    mappings: Inbox<MappingRecord>,
    mapping_losses: MappingLosses,
    heap: Inbox<HeapRecord>,
    heap_losses: MappingLosses,
    detached: Detached,
    victims: Inbox<VictimRecord>,
    /// The counters when the last round was closed.
    seen: CpuCounters,
    stats: Arc<Stats>,
}

/// One round's records.
pub struct DeferredRecords {
    pub contexts: Vec<ContextRecord>,
    waits: Vec<WaitRecord>,
    lost_a_wait_end: bool,
    mappings: Vec<MappingRecord>,
    /// Losses in this round or in the next: the kernel does not tell the two apart.
    lost_mappings: Lost,
    heap: Vec<HeapRecord>,
    lost_heap: Lost,
    has_refused_blocks: bool,
    /// The heaps that have lost their probes.
    detached: Vec<u64>,
    victims: Vec<VictimRecord>,
}

impl DeferredReader {
    /// A round should hold `context_bytes` of contexts.
    pub fn new(
        rings: DeferredRings,
        context_bytes: usize,
        detached: Detached,
        stats: Arc<Stats>,
    ) -> Self {
        Self {
            contexts: Inbox { usual_bytes: context_bytes, ..Inbox::new(rings.contexts) },
            waits: Inbox::new(rings.waits),
            mappings: Inbox::new(rings.mappings.0),
            mapping_losses: rings.mappings.1,
            heap: Inbox::new(rings.heap.0),
            heap_losses: rings.heap.1,
            detached,
            victims: Inbox::new(rings.victims),
            seen: CpuCounters::default(),
            stats,
        }
    }

    pub fn read(&mut self) {
        self.contexts.read(Fill::ContextRing, &self.stats);
        self.waits.read(Fill::WaitRing, &self.stats);
        self.mappings.read(Fill::MappingRing, &self.stats);
        self.heap.read(Fill::HeapRing, &self.stats);
        self.victims.read(Fill::VictimRing, &self.stats);
    }

    /// Whether the round should end before anything is lost.
    pub fn is_half_full(&self) -> bool {
        self.contexts.is_half_full()
            || self.waits.is_half_full()
            || self.mappings.is_half_full()
            || self.heap.is_half_full()
            || self.victims.is_half_full()
    }

    pub fn close(&mut self, round: Round, counters: &CpuCounters) -> DeferredRecords {
        let seen = std::mem::replace(&mut self.seen, *counters);
        self.stats.count_shed(Shed::Wait, counters.waits_refused - seen.waits_refused);
        self.stats
            .count_context_loss(ContextLoss::RingFull, counters.contexts_lost - seen.contexts_lost);
        self.stats.count_shed(Shed::Block, counters.blocks_refused - seen.blocks_refused);
        let mut detached = self.detached.lock();
        DeferredRecords {
            heap: self.heap.take(round),
            lost_heap: self.heap_losses.take(),
            has_refused_blocks: counters.blocks_refused != seen.blocks_refused,
            detached: detached.extract_if(.., |it| it.1 <= round).map(|it| it.0).collect(),
            victims: self.victims.take(round),
            contexts: self.contexts.take(round),
            waits: self.waits.take(round),
            lost_a_wait_end: counters.wait_ends_lost != seen.wait_ends_lost,
            mappings: self.mappings.take(round),
            lost_mappings: self.mapping_losses.take(),
        }
    }
}

/// Adds the records' weights to the samples, on the symbolizer's thread.
pub struct DeferredWeights {
    waits: Waits,
    mappings: Mappings,
    heaps: Heaps,
    blocks: BlockMap,
    keeps_exits: bool,
    dictionary: cairn_profile::Dictionary,
    /// Of mappings, and of heaps.
    lost_before: [Lost; 2],
    warnings: [Once; 2],
}

impl DeferredWeights {
    pub fn new(settings: &Settings, blocks: BlockMap) -> Self {
        let mappings = Mappings::new(
            settings.dictionary.clone(),
            settings.limits.mappings as usize,
            settings.keeps_exits,
        );
        Self {
            waits: Waits::default(),
            mappings,
            dictionary: settings.dictionary.clone(),
            heaps: Heaps::new(settings.dictionary.clone(), settings.limits.blocks.into()),
            blocks,
            keeps_exits: settings.keeps_exits,
            lost_before: Default::default(),
            warnings: [Once::new(), Once::new()],
        }
    }

    /// What an OOM kill's victim had when it died stays in its round's profiles.
    pub fn begin_round(&mut self, deferred: &DeferredRecords) {
        let victims = &mut self.mappings.victims;
        victims.extend(deferred.victims.iter().map(|victim| Pid(victim.pid)));
        victims.drain(..victims.len().saturating_sub(REMEMBERED_VICTIMS));
    }

    /// Waits that go on get their time up to `end`, if that is given.
    pub fn add(
        &mut self,
        event: &Event,
        deferred: &DeferredRecords,
        named: &mut EventSamples,
        wakers: Option<&EventSamples>,
        end: Option<Timestamp>,
        stats: &Stats,
    ) {
        if event.wait_frequency().is_some() {
            // If the end of some wait was lost, any wait that is still open may really have ended
            // in this round. So none of them gets this round's time.
            let end = end.filter(|_| !deferred.lost_a_wait_end).unwrap_or_default();
            let missed =
                self.waits.add_weights(&deferred.waits, named, wakers, end, &self.dictionary);
            stats.count_shed(Shed::Wait, missed);
            if deferred.lost_a_wait_end {
                stats.count_shed(Shed::Wait, self.waits.abandon_all() as u64);
            }
        } else if *event == Event::Mmap {
            let lost = &deferred.lost_mappings;
            let before = std::mem::replace(&mut self.lost_before[0], lost.clone());
            let has_lost = |pid| lost.may_concern(pid) || before.may_concern(pid);
            let unfollowed = self.mappings.add_weights(&deferred.mappings, named, has_lost);
            // A call has two records.
            let unfollowed = unfollowed + lost.records.div_ceil(2);
            stats.count_shed(Shed::Mapping, unfollowed);
            if unfollowed > 0 {
                self.warnings[0].call_once(|| {
                    tracing::warn!(
                        "some mappings cannot be followed, so bytes are missing; raise \
                         limits.event_ring and limits.mappings"
                    );
                });
            }
        } else if event.is_heap() {
            self.add_to_heap(deferred, named, stats);
        } else if *event == Event::Oom {
            victims::assign(&deferred.victims, named, &self.dictionary);
        }
    }

    fn add_to_heap(&mut self, deferred: &DeferredRecords, named: &mut EventSamples, stats: &Stats) {
        let lost = &deferred.lost_heap;
        let before = std::mem::replace(&mut self.lost_before[1], lost.clone());
        let unfollowed = self.heaps.add_weights(
            (&deferred.heap, &deferred.detached),
            named,
            |pid| self.keeps_exits || self.mappings.victims.contains(&pid),
            |pid| lost.may_concern(pid) || before.may_concern(pid),
        );
        for block in std::mem::take(&mut self.heaps.forgotten) {
            // The process may have freed it meanwhile.
            let _ = self.blocks.remove(&block);
        }
        stats.count_shed(Shed::Block, unfollowed);
        if unfollowed > 0 || deferred.has_refused_blocks {
            self.warnings[1].call_once(|| {
                tracing::warn!(
                    "some heap blocks cannot be followed, so bytes are missing; raise the period of \
                     heap, or limits.blocks and limits.event_ring"
                );
            });
        }
    }
}

//! Carries the records of waits, of mapping calls and of context from their rings to the end of their round.

use std::sync::{Arc, Once};

use cairn_ebpf::mapping::MappingRecord;
use cairn_ebpf::setup::CpuCounters;
use cairn_ebpf::waiting::WaitRecord;
use cairn_profile::units::Timestamp;
use cairn_profile::{Event, Round};

use super::mappings::Mappings;
use super::waits::Waits;
use crate::profiler::context::ContextRecord;
use crate::profiler::kernel::{Lost, MappingLosses, Ring};
use crate::profiler::settings::Settings;
use crate::profiler::stats::{ContextLoss, Fill, Shed, Stats};
use crate::profiler::symbols::EventSamples;

trait Record: Sized {
    fn decode(bytes: &[u8]) -> Option<Self>;

    fn round(&self) -> u64;

    fn bytes(&self) -> usize {
        size_of::<Self>()
    }
}

impl Record for WaitRecord {
    fn decode(bytes: &[u8]) -> Option<Self> {
        bytemuck::try_pod_read_unaligned(bytes).ok()
    }

    fn round(&self) -> u64 {
        self.round
    }
}

impl Record for MappingRecord {
    fn decode(bytes: &[u8]) -> Option<Self> {
        bytemuck::try_pod_read_unaligned(bytes).ok()
    }

    fn round(&self) -> u64 {
        self.round
    }
}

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

/// Reads the records from the rings, on the engine's thread.
pub struct DeferredReader {
    contexts: Inbox<ContextRecord>,
    waits: Inbox<WaitRecord>,
    mappings: Inbox<MappingRecord>,
    mapping_losses: MappingLosses,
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
}

impl DeferredReader {
    /// The ring of contexts comes with how many of its bytes a round should hold.
    pub fn new(
        (contexts, usual_bytes): (Ring, usize),
        waits: Ring,
        mappings: Ring,
        mapping_losses: MappingLosses,
        stats: Arc<Stats>,
    ) -> Self {
        let contexts = Inbox { usual_bytes, ..Inbox::new(contexts) };
        let (waits, mappings) = (Inbox::new(waits), Inbox::new(mappings));
        Self { contexts, waits, mappings, mapping_losses, seen: CpuCounters::default(), stats }
    }

    pub fn read(&mut self) {
        self.contexts.read(Fill::ContextRing, &self.stats);
        self.waits.read(Fill::WaitRing, &self.stats);
        self.mappings.read(Fill::MappingRing, &self.stats);
    }

    /// Whether the round should end before anything is lost.
    pub fn is_half_full(&self) -> bool {
        self.contexts.is_half_full() || self.waits.is_half_full() || self.mappings.is_half_full()
    }

    pub fn close(&mut self, round: Round, counters: &CpuCounters) -> DeferredRecords {
        let seen = std::mem::replace(&mut self.seen, *counters);
        self.stats.count_shed(Shed::Wait, counters.waits_refused - seen.waits_refused);
        self.stats
            .count_context_loss(ContextLoss::RingFull, counters.contexts_lost - seen.contexts_lost);
        DeferredRecords {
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
    dictionary: cairn_profile::Dictionary,
    lost_before: Lost,
    warning: Once,
}

impl DeferredWeights {
    pub fn new(settings: &Settings) -> Self {
        let mappings = Mappings::new(
            settings.dictionary.clone(),
            settings.limits.mappings as usize,
            settings.keeps_exits,
        );
        Self {
            waits: Waits::default(),
            mappings,
            dictionary: settings.dictionary.clone(),
            lost_before: Lost::default(),
            warning: Once::new(),
        }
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
            self.waits.add_weights(&deferred.waits, named, wakers, end, &self.dictionary);
            if deferred.lost_a_wait_end {
                stats.count_shed(Shed::Wait, self.waits.abandon_all() as u64);
            }
        } else if *event == Event::Mmap {
            let lost = &deferred.lost_mappings;
            let before = std::mem::replace(&mut self.lost_before, lost.clone());
            let has_lost = |pid| lost.may_concern(pid) || before.may_concern(pid);
            let unfollowed = self.mappings.add_weights(&deferred.mappings, named, has_lost);
            // A call has two records.
            let unfollowed = unfollowed + lost.records.div_ceil(2);
            stats.count_shed(Shed::Mapping, unfollowed);
            if unfollowed > 0 {
                self.warning.call_once(|| {
                    tracing::warn!(
                        "some mappings cannot be followed, so bytes are missing; raise \
                         limits.event_ring and limits.mappings"
                    );
                });
            }
        }
    }
}

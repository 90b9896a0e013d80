//! Carries the records of waits and of mapping calls from their rings to the end of their round.

use std::sync::{Arc, Once};

use bytemuck::Pod;
use cairn_ebpf::mapping::MappingRecord;
use cairn_ebpf::setup::CpuCounters;
use cairn_ebpf::waiting::WaitRecord;
use cairn_profile::units::Timestamp;
use cairn_profile::{Event, Round};

use super::mappings::Mappings;
use super::waits::Waits;
use crate::profiler::kernel::{Lost, MappingLosses, Ring};
use crate::profiler::settings::Settings;
use crate::profiler::stats::{Fill, Shed, Stats};
use crate::profiler::symbols::EventSamples;

/// A ring, and what has been read from it for rounds that are not yet closed.
struct Inbox<T> {
    ring: Ring,
    records: Vec<T>,
}

impl<T: Pod> Inbox<T> {
    fn new(ring: Ring) -> Self {
        Self { ring, records: Vec::new() }
    }

    /// Stops once it holds twice the ring's size. Further records stay in the ring, and if that
    /// overflows, the BPF programs count the loss.
    fn read(&mut self, fill: Fill, stats: &Stats) {
        if size_of_val(self.records.as_slice()) < 2 * self.ring.capacity() {
            let keep =
                |record: &[u8]| self.records.extend(bytemuck::try_pod_read_unaligned::<T>(record));
            stats.fill(fill, self.ring.read(keep), self.ring.capacity());
        }
    }

    fn is_half_full(&self) -> bool {
        size_of_val(self.records.as_slice()) >= self.ring.capacity()
    }
}

/// Reads the records from the rings, on the engine's thread.
pub struct DeferredReader {
    waits: Inbox<WaitRecord>,
    mappings: Inbox<MappingRecord>,
    mapping_losses: MappingLosses,
    /// The counters when the last round was closed.
    seen: CpuCounters,
    stats: Arc<Stats>,
}

/// One round's records.
pub struct DeferredRecords {
    waits: Vec<WaitRecord>,
    lost_a_wait_end: bool,
    mappings: Vec<MappingRecord>,
    /// Losses in this round or in the next: the kernel does not tell the two apart.
    lost_mappings: Lost,
}

impl DeferredReader {
    pub fn new(waits: Ring, mappings: Ring, losses: MappingLosses, stats: Arc<Stats>) -> Self {
        let (waits, mappings) = (Inbox::new(waits), Inbox::new(mappings));
        Self { waits, mappings, mapping_losses: losses, seen: CpuCounters::default(), stats }
    }

    pub fn read(&mut self) {
        self.waits.read(Fill::WaitRing, &self.stats);
        self.mappings.read(Fill::MappingRing, &self.stats);
    }

    /// Whether the round should end before anything is lost.
    pub fn is_half_full(&self) -> bool {
        self.waits.is_half_full() || self.mappings.is_half_full()
    }

    pub fn close(&mut self, round: Round, counters: &CpuCounters) -> DeferredRecords {
        let seen = std::mem::replace(&mut self.seen, *counters);
        self.stats.count_shed(Shed::Wait, counters.waits_refused - seen.waits_refused);
        DeferredRecords {
            waits: self.waits.records.extract_if(.., |record| record.round <= round.0).collect(),
            lost_a_wait_end: counters.wait_ends_lost != seen.wait_ends_lost,
            mappings: self.mappings.records.extract_if(.., |it| it.round <= round.0).collect(),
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

    pub fn add(
        &mut self,
        event: &Event,
        deferred: &DeferredRecords,
        named: &mut EventSamples,
        end: Timestamp,
        stats: &Stats,
    ) {
        if let Event::OffCpu { .. } = event {
            // If the end of some wait was lost, any wait that is still open may really have ended
            // in this round. So none of them gets this round's time.
            let end = if deferred.lost_a_wait_end { Timestamp(0) } else { end };
            self.waits.add_weights(&deferred.waits, named, end, &self.dictionary);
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

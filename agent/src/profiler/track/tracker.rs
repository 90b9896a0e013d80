//! Merges the tracking rings by time, and notices what they lose.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use cairn_profile::units::Timestamp;
use prometheus::IntCounter;

use super::changes;
use super::perf::{self, Content, KernelCodeChange};
use crate::profiler::kernel::{Counters, Followed, PerfRing, Ring};
use crate::profiler::model::{Change, Record};
use crate::profiler::stats::{Fill, Loss, Stats};

/// What the rings have brought.
#[derive(Default)]
pub struct Update {
    /// In time order.
    pub records: Vec<Record>,
    pub kernel_code: Vec<KernelCodeChange>,
    pub gaps: Vec<Range<Timestamp>>,
    /// Whether this, with the updates before it, is all that happened before the read began.
    pub complete: bool,
}

pub struct Tracker {
    by_cpu: BTreeMap<u32, PerfRing>,
    changes: Ring,
    counters: Counters,
    pub followed: Followed,
    stats: Arc<Stats>,
    counts: RecordCounts,
    /// Records from during a read: another ring may yet bring earlier ones.
    early: Vec<Record>,
    changes_read: u64,
    changes_lost: u64,
    /// When the last read began. Nothing that is lost unnoticed is from before.
    last_read: Timestamp,
}

/// The counter of each type of record, since finding one by its label takes longer than decoding.
#[derive(Default)]
struct RecordCounts(foldhash::HashMap<&'static str, IntCounter>);

impl RecordCounts {
    fn add(&mut self, name: &'static str, stats: &Stats) {
        self.0.entry(name).or_insert_with(|| stats.records(name)).inc();
    }
}

impl Tracker {
    pub fn new(changes: Ring, counters: Counters, followed: Followed, stats: Arc<Stats>) -> Self {
        Self {
            by_cpu: BTreeMap::new(),
            changes,
            counters,
            followed,
            stats,
            counts: RecordCounts::default(),
            early: Vec::new(),
            changes_read: 0,
            changes_lost: 0,
            last_read: Timestamp::now(),
        }
    }

    pub fn add_cpu(&mut self, cpu: u32, ring: PerfRing) {
        self.by_cpu.insert(cpu, ring);
    }

    pub fn remove_cpu(&mut self, cpu: u32) {
        self.by_cpu.remove(&cpu);
    }

    /// Empties the rings, of records and of losses.
    pub fn discard(&mut self) {
        self.read();
    }

    /// Reads every ring.
    ///
    /// The kernel commits a record before the change that it reports can have any effect. So a
    /// complete update holds all that matters to the samples that had been read before it.
    pub fn read(&mut self) -> Update {
        let began = Timestamp::now();
        let mut update = Update { records: std::mem::take(&mut self.early), ..Update::default() };
        update.complete = self.read_changes(&mut update);
        self.read_perf(&mut update);
        self.last_read = began;

        update.records.retain(|record| match record.change {
            // The child's own bit is set only after this record is written.
            Change::Forked { parent } if self.followed.contains(parent) => true,
            _ => self.followed.contains(record.pid),
        });
        update.records.sort_by_key(|record| record.time);
        update.kernel_code.sort_by_key(|change| change.time);
        let settled =
            update.records.partition_point(|record| update.complete && record.time <= began);
        self.early = update.records.split_off(settled);
        update
    }

    /// Returns false if a record that is still being written hides finished ones behind it.
    fn read_changes(&mut self, update: &mut Update) -> bool {
        let sent = self.counters.changes_sent();
        let mut read = 0;
        let bytes = self.changes.read(|bytes| {
            read += 1;
            if let Some((name, record)) = changes::decode(bytes) {
                self.counts.add(name, &self.stats);
                update.records.push(record);
            }
        });
        self.stats.fill(Fill::ChangeRing, bytes, self.changes.capacity());
        self.changes_read += read;

        let lost = self.counters.changes_lost();
        if lost > self.changes_lost {
            self.stats.lost_records.inc_by(lost - self.changes_lost);
            self.stats.count_loss(Loss::ChangeRing);
            self.changes_lost = lost;
            update.gaps.push(self.last_read..Timestamp::now());
        }
        self.changes_read >= sent
    }

    /// perf says that it lost records only with its next one, so a ring that was full is a loss.
    fn read_perf(&mut self, update: &mut Update) {
        for ring in self.by_cpu.values_mut() {
            let roomy = ring.capacity().saturating_sub(perf::LONGEST_WRITE);
            let (mut used, mut last_with_room) = (0, self.last_read);
            let most = ring.read(|first, second| {
                for bytes in perf::records(first, second) {
                    used += bytes.len();
                    let Some(record) = perf::decode(&bytes) else {
                        self.counts.add("other", &self.stats);
                        continue;
                    };
                    if used <= roomy {
                        last_with_room = record.time;
                    }
                    self.counts.add(record.name, &self.stats);
                    match record.content {
                        Content::Process(record) => update.records.push(record),
                        Content::KernelCode(change) => update.kernel_code.push(change),
                        Content::Lost { records } => self.stats.lost_records.inc_by(records),
                        Content::Nothing => {}
                    }
                }
            });
            self.stats.fill(Fill::TrackingRing, most, ring.capacity());
            if most > roomy {
                self.stats.count_loss(Loss::TrackingRing);
                update.gaps.push(last_with_room..Timestamp::now());
            }
        }
    }
}

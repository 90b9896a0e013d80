//! Pairs each call's records, and puts the changes in the order of their times.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use cairn_profile::units::{Tid, Timestamp};

use super::change::{Change, Entry, Record};

/// A record may reach the ring this long after its timestamp.
const LATE: Duration = Duration::from_millis(20);
/// The stream waits no longer than this for a slow removal.
const LONGEST_WAIT: Duration = Duration::from_secs(1);
/// A call that seems to take this long has lost its second record.
const LONGEST_CALL: Duration = Duration::from_secs(60);
const MAX_HELD: usize = 1 << 17;

#[derive(Default)]
pub struct Order {
    under_way: HashMap<Tid, Entry>,
    /// By time, and then by arrival.
    held: BTreeMap<(Timestamp, u64), Change>,
    arrivals: u64,
    released: Timestamp,
}

impl Order {
    pub fn add(&mut self, record: Record) {
        let change = match record {
            Record::Entered(entry) => {
                self.under_way.insert(entry.change.tid, entry);
                None
            }
            Record::Returned(exit) => {
                self.under_way.remove(&Tid(exit.tid)).and_then(|entry| entry.finish(&exit))
            }
            Record::Whole(change) => Some(change),
        };
        self.arrivals += 1;
        self.held.extend(change.map(|change| ((change.time, self.arrivals), change)));
    }

    /// For when records were lost: a call must not be paired with another's result.
    pub fn forget_calls(&mut self, is_in_doubt: impl Fn(&Change) -> bool) {
        self.under_way.retain(|_, entry| !is_in_doubt(&entry.change));
    }

    /// The changes that are safe to print, because no earlier change can still arrive. Every record
    /// up to the time `read` must have been added.
    pub fn release(&mut self, read: Timestamp) -> Vec<Change> {
        self.under_way.retain(|_, entry| read.since(entry.change.time) < LONGEST_CALL);
        let removals = self.under_way.values().filter(|entry| entry.frees_addresses());
        let awaited = removals.map(|entry| entry.change.time);
        let awaited = awaited.filter(|&began| read.since(began) < LONGEST_WAIT).min();
        self.release_before(awaited.unwrap_or(read).min(read.minus(LATE)))
    }

    pub fn release_all(&mut self) -> Vec<Change> {
        self.release_before(Timestamp(u64::MAX))
    }

    fn release_before(&mut self, limit: Timestamp) -> Vec<Change> {
        let mut changes = Vec::new();
        while let Some((&(time, _), _)) = self.held.first_key_value()
            && (time < limit || self.held.len() > MAX_HELD)
            && let Some((_, change)) = self.held.pop_first()
        {
            self.released = self.released.max(time);
            changes.push(Change { time: self.released, ..change });
        }
        changes
    }
}

#[cfg(test)]
mod tests {
    use bytemuck::{Zeroable, bytes_of};
    use cairn_ebpf::mapping::{Description, MappingRecord, Step, SystemCall};

    use super::*;
    use crate::commands::maps::Kind;

    const MS: u64 = 1_000_000;

    fn add(order: &mut Order, ms: u64, tid: u32, step: Step, call: SystemCall) {
        let (step_code, call, arguments) = (step as u8, call as u8, [4096; 6]);
        let record = MappingRecord::zeroed();
        let record =
            MappingRecord { time: ms * MS, tid, step: step_code, call, arguments, ..record };
        let description = Description { record, ..Description::zeroed() };
        let bytes = if step == Step::Returned { bytes_of(&record) } else { bytes_of(&description) };
        order.add(Record::decode(bytes).unwrap());
    }

    #[test]
    fn a_slow_removal_comes_before_the_mapping_that_takes_its_place() {
        let mut order = Order::default();
        add(&mut order, 1, 1, Step::Entered, SystemCall::Mmap);
        add(&mut order, 2, 2, Step::Entered, SystemCall::Munmap);
        add(&mut order, 3, 1, Step::Returned, SystemCall::Mmap);
        assert!(order.release(Timestamp(500 * MS)).is_empty());
        add(&mut order, 600, 2, Step::Returned, SystemCall::Munmap);
        let kinds = order.release(Timestamp(600 * MS)).into_iter().map(|change| change.kind);
        assert_eq!(Vec::from_iter(kinds), [Kind::Munmap, Kind::Mmap]);
    }

    #[test]
    fn a_call_that_never_returns_holds_nothing_up_for_long() {
        let mut order = Order::default();
        add(&mut order, 1, 1, Step::Entered, SystemCall::Munmap);
        add(&mut order, 2, 2, Step::Ended, SystemCall::Mmap);
        assert_eq!(order.release(Timestamp(1100 * MS)).len(), 1);
    }
}

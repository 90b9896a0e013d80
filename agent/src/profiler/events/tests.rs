use std::collections::BTreeMap;

use cairn_ebpf::mapping::{MappingRecord, Step, SystemCall};
use cairn_ebpf::sampling::StackId;
use cairn_profile::fixtures::{DICTIONARY, sample};
use cairn_profile::{self as profile, Sample, Tag};
use proptest::collection::vec;
use proptest::prelude::*;

use super::mappings::Mappings;
use crate::profiler::symbols::EventSamples;

const PAGE: u64 = 4096;
const CALLERS: [&str; 3] = ["a", "b", "c"];
const FAILED: u64 = -12_i64 as u64;

fn record(step: Step, tid: u32, call: SystemCall, given: &[u64]) -> MappingRecord {
    let mut record: MappingRecord = bytemuck::Zeroable::zeroed();
    record.arguments[..given.len()].copy_from_slice(given);
    MappingRecord { step: step as u8, call: call as u8, pid: 1, owner: 1, tid, ..record }
}

/// Each caller is a thread, and has the stack ID of its number.
fn enter(caller: u32, call: SystemCall, arguments: &[u64]) -> MappingRecord {
    let record = record(Step::Entered, caller, call, arguments);
    let tag = if call == SystemCall::Mmap { Tag::Anonymous as u8 } else { 0 };
    MappingRecord { stack_id: StackId(u64::from(caller) + 1), tag, ..record }
}

fn call(caller: u32, call: SystemCall, arguments: &[u64], result: u64) -> [MappingRecord; 2] {
    [enter(caller, call, arguments), record(Step::Returned, caller, call, &[result])]
}

fn map(caller: u32, first: u64, pages: u64) -> [MappingRecord; 2] {
    call(caller, SystemCall::Mmap, &[0, pages * PAGE - 1], first * PAGE)
}

/// The samples of a round with these records, and the mappings that it gave up on.
fn round(mappings: &mut Mappings, records: &[MappingRecord], lost: bool) -> (Vec<Sample>, u64) {
    let mut named = EventSamples::default();
    for (caller, place) in CALLERS.into_iter().zip(0..) {
        let stack_id = StackId(place as u64 + 1);
        let count = records.iter().filter(|record| record.stack_id == stack_id).count() as u64;
        let sample = sample("p", &[caller], count);
        named.samples.push(Sample::new(sample.stack, sample.attributes, count, 0));
        named.stack_ids.insert(stack_id, place);
    }
    let calls = profile::count(&named.samples);
    let unfollowed = mappings.add_weights(records, &mut named, |_| lost);
    assert_eq!(profile::count(&named.samples), calls);
    (named.samples, unfollowed)
}

fn pages_by_caller(samples: &[Sample], value: fn(&Sample) -> u64) -> [u64; 3] {
    CALLERS.map(|caller| {
        let own = samples
            .iter()
            .filter(|it| it.stack.functions_leaf_first().any(|it| *it.name == *caller));
        own.map(value).sum::<u64>() / PAGE
    })
}

fn still_mapped(samples: &[Sample]) -> [u64; 3] {
    pages_by_caller(samples, |sample| sample.weight)
}

proptest! {
    #![proptest_config(crate::testing::seeded(300))]

    #[test]
    fn the_totals_are_those_of_a_table_of_pages(
        rounds in vec(vec((0..3_u32, 0..4, 1..40_u64, 1..12_u64, 1..40_u64, 1..12_u64), 0..12), 1..5),
    ) {
        let (mut mappings, mut owners) = (Mappings::new(DICTIONARY.clone(), 1000, false), BTreeMap::new());
        for steps in rounds {
            let (mut records, mut mapped, mut unmapped) = (Vec::new(), [0; 3], [0; 3]);
            for (caller, kind, first, pages, to, new_pages) in steps {
                let range = [first * PAGE, pages * PAGE, new_pages * PAGE];
                let (made, removed, added) = match kind {
                    0 => (map(caller, first, pages), 0..0, first..first + pages),
                    1 => (call(caller, SystemCall::Munmap, &range, 0), first..first + pages, 0..0),
                    2 => (call(caller, SystemCall::Mremap, &range, FAILED), 0..0, 0..0),
                    _ => {
                        let moved = call(caller, SystemCall::Mremap, &range, to * PAGE);
                        (moved, first..first + pages, to..to + new_pages)
                    }
                };
                records.extend(made);
                let gone = removed.chain(added.clone()).filter_map(|page| owners.remove(&page));
                unmapped[caller as usize] += gone.count() as u64;
                mapped[caller as usize] += added.end - added.start;
                owners.extend(added.map(|page| (page, caller)));
            }
            let (samples, unfollowed) = round(&mut mappings, &records, false);
            let owned = [0, 1, 2].map(|n| owners.values().filter(|&&it| it == n).count() as u64);
            prop_assert_eq!((still_mapped(&samples), unfollowed), (owned, 0));
            prop_assert_eq!(pages_by_caller(&samples, |it| it.traffic().added), mapped);
            prop_assert_eq!(pages_by_caller(&samples, |it| it.traffic().removed), unmapped);
        }
    }
}

#[test]
fn a_removal_that_returns_late_spares_the_mapping_that_took_its_place() {
    let [begun, returned] = call(1, SystemCall::Munmap, &[PAGE, 4 * PAGE], 0);
    let mut mappings = Mappings::new(DICTIONARY.clone(), 10, false);
    round(&mut mappings, &[&map(0, 1, 4)[..], &[begun], &map(2, 1, 3)].concat(), false);
    let (samples, _) = round(&mut mappings, &[returned], false);
    assert_eq!(still_mapped(&samples), [0, 0, 3]);
    assert_eq!(pages_by_caller(&samples, |sample| sample.traffic().removed), [0, 4, 0]);
    assert!(samples.iter().all(|sample| sample.attributes.tag == Some(Tag::Anonymous)));
}

#[test]
fn the_heap_grows_and_shrinks_by_whole_pages() {
    let brk = |caller, from, to, result| call(caller, SystemCall::Brk, &[to, from], result);
    let (low, middle, high) = (PAGE + 8, 4 * PAGE + 8, 9 * PAGE);
    let records =
        [brk(0, low, high, high), brk(1, high, middle, middle), brk(2, middle, 8, middle)];
    let (samples, _) =
        round(&mut Mappings::new(DICTIONARY.clone(), 10, false), records.as_flattened(), false);
    assert_eq!(still_mapped(&samples), [3, 0, 0]);
}

#[test]
fn only_a_recording_keeps_what_was_mapped_at_an_exit() {
    for (keeps, step, kept) in
        [(true, Step::Ended, 4), (true, Step::Executed, 0), (false, Step::Ended, 0)]
    {
        let mut mappings = Mappings::new(DICTIONARY.clone(), 10, keeps);
        round(&mut mappings, &map(0, 1, 4), false);
        let (samples, _) = round(&mut mappings, &[record(step, 1, SystemCall::Mmap, &[])], false);
        assert_eq!(still_mapped(&samples), [kept, 0, 0]);
        assert!(round(&mut mappings, &[], false).0.is_empty());
    }
}

#[test]
fn what_cannot_be_followed_is_counted_and_never_shown_as_still_mapped() {
    let mut mappings = Mappings::new(DICTIONARY.clone(), 2, false);
    let records = [map(0, 1, 1), map(0, 2, 1), map(1, 5, 1), map(2, 7, 1)];
    let (samples, unfollowed) = round(&mut mappings, records.as_flattened(), false);
    assert_eq!((still_mapped(&samples), unfollowed), ([2, 1, 0], 1));
    let (samples, unfollowed) = round(&mut mappings, &[], true);
    assert_eq!((still_mapped(&samples), unfollowed), ([0, 0, 0], 2));
}

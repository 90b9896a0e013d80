use std::sync::Arc;
use std::time::Instant;

use bytemuck::Zeroable;
use cairn_ebpf::sampling::{ColdHeader, Count, CountKey, MAX_FRAMES, SampleHeader};
use cairn_ebpf::tracking::Generation;
use cairn_ebpf::unwind::{Registers, Rule};
use cairn_profile::fixtures::{DICTIONARY, process};
use cairn_profile::units::{Address, FileOffset, KernelAddress, Pid, Timestamp};
use cairn_profile::{Attributes, Round, Truncation};
use proptest::collection::vec;
use proptest::prelude::*;

use super::backlog::{Backlog, Need, PATIENCE, Pending};
use super::known::KnownStacks;
use super::sample::Counted;
use super::trace::Frames;
use super::*;
use crate::profiler::model::{Inode, MappedFile};
use crate::profiler::model::{Layout, Mapping, Unannounced, View};

const STACK: u64 = 0x7000_0000;
const CODE: u64 = 0x10_0000;
const OUTERMOST: u64 = CODE + 0x800;

fn layout() -> Layout {
    let inode = Inode { device_major: 8, device_minor: 1, number: 1, generation: None };
    let file = Arc::new(MappedFile { path: "/bin/app".into(), inode, seen_at: Timestamp(0) });
    Layout::from_iter([Mapping {
        range: Address(CODE)..Address(CODE + 0x1000),
        offset: FileOffset(0),
        file,
    }])
}

/// A cold sample at `ip`, whose callers are linked by frame pointers.
fn cold(generation: u64, ip: u64, callers: &[u64]) -> RawSample {
    let mut header = ColdHeader {
        registers: Registers::interrupted(ip, [STACK; 16]),
        stack_start: STACK,
        ..ColdHeader::zeroed()
    };
    header.sample.key.generation = Generation(generation);
    let stack: Vec<u64> = callers
        .iter()
        .zip(1..)
        .flat_map(|(&caller, depth)| [STACK + 16 * depth, caller + 1])
        .collect();
    RawSample::from_cold_ring(
        &[bytemuck::bytes_of(&header), bytemuck::cast_slice(&stack)].concat(),
        &mut Default::default(),
    )
    .unwrap()
}

fn rule(_: &Mapping, offset: FileOffset) -> Result<Rule, FileOffset> {
    Ok(if offset.0 == OUTERMOST - CODE { Rule::Outermost } else { Rule::FramePointer })
}

fn round(capacity: usize) -> RoundStacks {
    RoundStacks::new(RoundLimits { capacity, ..RoundLimits::default() })
}

fn key(stack: u64) -> CountKey {
    CountKey { event: 0, pid: 1, generation: Generation(100), cgroup: 1, stack }
}

const IN_FILE: RawFrame = RawFrame::File { source: 0, offset: FileOffset(5) };

/// A kernel frame at `address`, called from a file.
fn trace(address: u64) -> Trace {
    let attributes = DICTIONARY.intern(Attributes::of(DICTIONARY.intern(process(1, "app"))));
    let raw = vec![RawFrame::Kernel(KernelAddress(address)), IN_FILE];
    Trace::new(0, attributes, Frames { raw, ..Frames::default() })
}

#[test]
fn a_cold_sample_goes_on_from_where_a_rule_was_missing() {
    let mut sample = cold(2, CODE, &[CODE + 0x10, OUTERMOST]);
    let lacking = |mapping: &Mapping, offset| {
        if offset == FileOffset(0x10) { Err(offset) } else { rule(mapping, offset) }
    };
    assert_eq!(
        resolve::unwind(&mut sample, &layout(), |_| false, || None, lacking),
        Err(FileOffset(0x10))
    );
    assert_eq!(resolve::unwind(&mut sample, &layout(), |_| false, || None, rule), Ok(()));
    assert_eq!(sample.user, [CODE, CODE + 0x10, OUTERMOST].map(Address));
    assert!(sample.truncation.is_none() && sample.rest.is_none());
}

#[test]
fn code_outside_files_is_walked_through_unless_it_may_have_been_withdrawn() {
    for (generation, frames, truncation) in [(2, 2, None), (3, 1, Some(Truncation::UnknownCode))] {
        let mut sample = cold(generation, 0x5000_0000, &[OUTERMOST]);
        resolve::unwind(&mut sample, &layout(), |_| false, || None, rule).unwrap();
        assert_eq!((sample.user.len(), sample.truncation), (frames, truncation));
    }
}

#[test]
fn a_deep_stack_leaves_room_for_its_mark() {
    let mut sample = cold(2, CODE, &[CODE; 1500]);
    resolve::unwind(&mut sample, &layout(), |_| false, || None, rule).unwrap();
    assert_eq!((sample.user.len(), sample.truncation), (MAX_FRAMES, Some(Truncation::Depth)));

    let trace = locate::trace(&sample, None, &Default::default(), &DICTIONARY);
    assert_eq!(
        (trace.frames.raw.len(), trace.attributes.truncation),
        (999, Some(Truncation::Depth))
    );
}

#[test]
fn kernel_callers_are_dated_back_into_their_calls() {
    let header = SampleHeader { kernel_frames: 2, user_frames: 1, ..SampleHeader::zeroed() };
    let record =
        [bytemuck::bytes_of(&header), bytemuck::bytes_of(&[0x900_u64, 0x800, 0x700])].concat();
    let sample = RawSample::from_stack_ring(&record).unwrap();
    assert_eq!(
        (sample.kernel, sample.user),
        ([0x900, 0x7ff].map(KernelAddress).into(), vec![Address(0x700)])
    );
    assert!(
        (0..record.len()).all(|length| RawSample::from_stack_ring(&record[..length]).is_none())
    );
}

#[test]
fn a_count_that_spans_a_missed_call_loses_its_user_frames() {
    let mut round = round(8);
    for stack in [1, 2] {
        round.add(trace(stack), Counted::InKernel(key(stack)));
    }
    round.suspect(Unannounced { pid: Pid(1), time: Timestamp(200) });
    let count = |last| Count { samples: 1, weight: 1, last };
    round.settle(vec![(key(1), count(199)), (key(2), count(201))], &DICTIONARY, |_| None);

    let user_frame = |stack| {
        let mut stacks = round.totals.keys().map(|trace| &trace.frames.raw);
        stacks.find(|frames| frames[0] == RawFrame::Kernel(KernelAddress(stack))).unwrap()[1]
    };
    assert_eq!((round.totals.len(), user_frame(1), user_frame(2)), (2, IN_FILE, RawFrame::Unknown));
}

#[test]
fn a_known_stack_outlives_the_round_in_which_it_is_withdrawn() {
    let mut known = KnownStacks::new(1000);
    known.add(key(1), Arc::new(trace(1)), Round(0));
    known.close_round(Round(0), Round(1));
    // The sampler may have counted it in round 1 before it learnt of the withdrawal in round 2.
    known.withdraw(Pid(1), Round(2));
    assert_eq!(known.changes, [(key(1).stack_id(), true), (key(1).stack_id(), false)]);
    for round in [1, 2] {
        assert!(known.take_count(&key(1), Round(round)).is_some());
        known.close_round(Round(round), Round(round + 1));
    }
    assert!(known.take_count(&key(1), Round(3)).is_none());
}

#[test]
fn one_need_leaves_room_for_others_and_nobody_waits_for_ever() {
    let pending = || Pending::new(cold(2, CODE, &[CODE; 100]), None);
    let mut backlog = Backlog::new(10 * pending().sample.bytes());
    let (stuck, other) = (Need::Snapshot(Pid(1)), Need::Snapshot(Pid(2)));
    assert_eq!((0..20).filter(|_| backlog.hold(stuck, pending()).is_none()).count(), 5);
    assert!(backlog.hold(other, pending()).is_none());
    assert_eq!(backlog.release(other).len(), 1);

    assert_eq!(backlog.release_overdue(Instant::now() + 2 * PATIENCE).len(), 5);
    assert_eq!((backlog.bytes(), backlog.open(stuck), backlog.open(other)), (0, false, true));
}

#[test]
fn a_waiting_sample_learns_that_its_program_has_ended() {
    let (mut backlog, need) = (Backlog::new(1 << 20), Need::Snapshot(Pid(1)));
    for pid in [1, 2] {
        let mut sample = cold(2, CODE, &[]);
        sample.header.key.pid = pid;
        let (layout, vacated, executable, parent) = (layout(), Default::default(), None, None);
        let view =
            View { layout, vacated, executable, parent, runs_same_program: true, current: true };
        assert!(backlog.hold(need, Pending::new(sample, Some(view))).is_none());
    }
    backlog.outdate(Pid(1));
    let views = backlog.release(need).into_iter().filter_map(|pending| pending.view);
    let flags = Vec::from_iter(views.map(|view| [view.runs_same_program, view.current]));
    assert_eq!(flags, [[false; 2], [true; 2]]);
}

proptest! {
    #![proptest_config(crate::testing::seeded(200))]

    #[test]
    fn a_round_keeps_or_drops_every_sample_and_stays_small(
        capacity in 1..12_usize,
        samples in vec((0..40_u64, proptest::option::of(1..9_u64)), 0..120),
    ) {
        let (mut stacks, mut counts, mut taken) = (round(capacity), Vec::new(), 0);
        for ((stack, in_kernel), number) in samples.into_iter().zip(0..) {
            let counted = in_kernel.map_or(Counted::Here { key: key(number), weight: 10 }, |_| Counted::InKernel(key(number)));
            stacks.add(trace(stack), counted);
            counts.extend(in_kernel.map(|samples| (key(number), Count { samples, weight: samples * 10, last: 0 })));
            taken += in_kernel.unwrap_or(1);
        }
        stacks.settle(counts, &DICTIONARY, |_| None);
        prop_assert_eq!(stacks.totals.values().map(|totals| totals.samples).sum::<u64>() + stacks.dropped[0], taken);
        prop_assert!(stacks.totals.values().all(|totals| totals.weight == totals.samples * 10));
        prop_assert!(stacks.totals.len() <= 2 * capacity);
    }
}

//! Reads the pprof labels of the goroutine that the current thread runs.
//!
//! Go never changes a set of labels: it makes a new one, and stores one pointer. So none is torn.

use core::hint::black_box;
use core::ops::ControlFlow;

use cairn_ebpf::runtimes::Memory;

use super::labels::{MAX_LABELS, add_label};
use super::value_of;
use crate::helpers::{UserMemory, repeat};
use crate::scratch::own_scratch;

/// The offset of `m`, the thread, in `g`.
const THREAD: u64 = 48;
/// On arm64, by its DWARF number.
const GOROUTINE_REGISTER: usize = 28;

/// A map's bucket has a tag byte for each slot, the keys, the values and a pointer to more.
const SLOTS: u64 = 8;
const KEYS: u64 = SLOTS;
const VALUES: u64 = KEYS + 16 * SLOTS;
const OVERFLOW: u64 = VALUES + 16 * SLOTS;
/// A lower tag marks a slot that is empty, or whose entry has moved.
const LEAST_TAG: u8 = 5;

/// How far the walk through a map has got.
#[repr(C)]
pub struct Buckets {
    current: u64,
    next: u64,
    end: u64,
    /// The entries that have yet to be found.
    missing: u64,
}

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn read_go_labels() -> u32 {
    let Some(scratch) = own_scratch() else { return 0 };
    let publishers = &scratch.context.publishers;
    if publishers.go.labels == 0 {
        return 0;
    }
    let field = |object: u64, offset: u64| UserMemory.word(object.wrapping_add(offset));
    let running = match publishers.goroutine.kind {
        0 => scratch.saved.general(GOROUTINE_REGISTER),
        _ => value_of(&publishers.goroutine),
    };
    // On the system stack, and in a signal handler, `g` is not the goroutine that is worked for.
    let thread = field(running, THREAD);
    let goroutine = field(thread, publishers.go.current.into());
    let labels = field(goroutine, publishers.go.labels.into());
    if labels == 0 || field(goroutine, THREAD) != thread {
        return 0;
    }
    if publishers.go.is_map == 1 {
        return read_go_map(field(labels, 0));
    }
    let (pairs, count) = (field(labels, 0), field(labels, 8));
    scratch.context.header.omitted_labels += u16::from(count > MAX_LABELS);
    repeat(count.min(MAX_LABELS) as u32, |index| {
        let pair = pairs.wrapping_add(32 * u64::from(index));
        let [key, key_bytes, value, value_bytes] = UserMemory.piece(pair, 32);
        add_label(key, key_bytes, value, value_bytes);
        ControlFlow::Continue(())
    });
    0
}

/// The map begins with its count, flags, the logarithm of its number of buckets, and at 16 those.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn read_go_map(map: u64) -> u32 {
    let Some(scratch) = own_scratch() else { return 0 };
    let [count, sizes, first, _] = UserMemory.piece(map, 24);
    let end = first.wrapping_add((OVERFLOW + 8) << (sizes >> 8 & 7));
    scratch.context.buckets = Buckets { current: 0, next: first, end, missing: count };
    repeat(2 * MAX_LABELS as u32, |turn| {
        let (buckets, slot) = (black_box(&mut scratch.context.buckets), u64::from(turn) % SLOTS);
        if buckets.missing == 0 || slot == 0 && !buckets.advance() {
            return ControlFlow::Break(());
        }
        let field = |offset: u64| UserMemory.word(buckets.current.wrapping_add(offset));
        if field(slot) as u8 >= LEAST_TAG {
            let (key, value) = (KEYS + 16 * slot, VALUES + 16 * slot);
            add_label(field(key), field(key + 8), field(value), field(value + 8));
            buckets.missing -= 1;
        }
        ControlFlow::Continue(())
    });
    // A map that is growing keeps some entries in its old buckets.
    let context = black_box(&mut scratch.context);
    context.header.omitted_labels += u16::from(context.buckets.missing != 0);
    0
}

impl Buckets {
    /// Returns whether there is another.
    #[inline(always)]
    fn advance(&mut self) -> bool {
        self.current = UserMemory.word(self.current.wrapping_add(OVERFLOW));
        if self.current == 0 && self.next != self.end {
            (self.current, self.next) = (self.next, self.next.wrapping_add(OVERFLOW + 8));
        }
        self.current != 0
    }
}

//! Reads an address space's maple tree, which the kernel's own helper refuses to do under the lock.
//!
//! A node has its parent's address, pivots, and one slot more than pivots. A slot holds the
//! addresses up to its pivot. The agent checks the sizes in BTF, and `probe_tree` checks the rest.

use core::ffi::c_void;
use core::ops::ControlFlow;

use cairn_ebpf::setup::{BRANCH_PIVOTS, LEAF_PIVOTS};
use cairn_ebpf::tracking::Span;

use crate::helpers::read_kernel;
use crate::maps::setup;
use crate::registers;
use crate::task::{Task, field};
use crate::vmas::{self, Contents, Search, Stretch, VmaAddress};

/// Nodes are aligned, so references to them have these bits to spare.
const TAG_BITS: u64 = 0xff;
/// Enough for millions of mappings.
const MAX_HEIGHT: usize = 10;
/// A node's parent and pivots are read in parts, since a program's calls share a small stack.
#[cfg(not(feature = "linux-5-15"))]
const PART_STARTS: [usize; 2] = [0, 8];
#[cfg(feature = "linux-5-15")]
const PART_STARTS: [usize; 4] = [0, 4, 8, 12];
const PART: usize = (1 + LEAF_PIVOTS) / PART_STARTS.len();
/// Above every user address, and below every kernel address.
const TOP: u64 = 1 << 62;

/// The address of the `mm_struct` that holds it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Tree(u64);

pub enum Slot {
    Mapping(VmaAddress),
    Gap { end: u64 },
    Unreadable,
}

impl Tree {
    #[inline(always)]
    pub fn of(mm: u64) -> Self {
        Self(mm)
    }

    #[inline(always)]
    pub fn at(self, address: u64) -> Slot {
        match descend(self.0, address) {
            0 => Slot::Unreadable,
            end @ ..=TOP => Slot::Gap { end },
            vma => Slot::Mapping(VmaAddress(vma)),
        }
    }

    #[inline(always)]
    pub fn step(self, address: u64, wanted: Contents) -> Stretch {
        match self.at(address) {
            Slot::Mapping(vma) => Stretch { end: vma.end(), is_wanted: vma.holds(wanted) },
            Slot::Gap { end } => Stretch { end, is_wanted: false },
            Slot::Unreadable => Stretch { end: address, is_wanted: false },
        }
    }

    #[inline(always)]
    pub fn search(self, span: &Span, wanted: Contents) -> Search {
        search_tree(self.0, span.start, span.end, wanted)
    }
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn search_tree(mm: u64, start: u64, end: u64, wanted: Contents) -> Search {
    let step = |address| Tree(mm).step(address, wanted);
    // Nearly every call concerns one mapping, and is spared the loop.
    match step(start) {
        Stretch { is_wanted: true, .. } => Search::Present,
        first if first.end >= end => Search::Absent,
        first => vmas::visit(first.end, end, vmas::MANY_STEPS, step, |_| ControlFlow::Break(())),
    }
}

/// Returns the mapping at an address, or else the end of the gap, or else zero.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn descend(mm: u64, address: u64) -> u64 {
    let mut parent = mm.wrapping_add(setup!(lock.mm_tree).into());
    let (mut entry, mut last) = (field::<u64>(parent, setup!(lock.tree_root)), TOP - 1);
    for _ in 0..MAX_HEIGHT {
        let (node, kind) = (entry & !TAG_BITS, (entry >> 3 & 0xf) as u32);
        let pivots = match kind {
            _ if kind == setup!(lock.leaf_kind) => LEAF_PIVOTS,
            _ if kind == setup!(lock.branch_kind) => BRANCH_PIVOTS,
            _ => break,
        };
        let mut slot = pivots;
        'node: for first in PART_STARTS {
            let words: [u64; PART] = read_kernel(node.wrapping_add(first as u64 * 8));
            for (place, &word) in words.iter().enumerate() {
                let index = first + place;
                if index == 0 && (word ^ parent) & !TAG_BITS != 0 {
                    return 0;
                }
                if index != 0 && index <= pivots && address <= word {
                    (slot, last) = (index - 1, last.min(word));
                    break 'node;
                }
            }
        }
        (parent, entry) = (node, read_kernel(node.wrapping_add((1 + pivots + slot) as u64 * 8)));
        if pivots == LEAF_PIVOTS {
            return if entry == 0 { last.wrapping_add(1) } else { entry };
        }
    }
    0
}

/// The agent runs this once. Returns 1 if its own tree shows what the kernel's helper does.
#[unsafe(no_mangle)]
#[unsafe(link_section = "raw_tp")]
fn probe_tree(_: *mut c_void) -> u32 {
    let (tree, here) = (Tree::of(Task::current().mm()), registers::next_instruction());
    let (code, gap) = (tree.step(here, Contents::FileCode), tree.step(0, Contents::FileCode));
    let find = |address| core::hint::black_box(vmas::find(address).unwrap_or_default());
    let agrees = find(here).end == code.end && find(gap.end).start == gap.end;
    (agrees && code.is_wanted && gap.end != 0).into()
}

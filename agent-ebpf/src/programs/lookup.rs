//! Finds the mapping at an address on Linux 5.15 and 5.10, which have no `bpf_find_vma`.
//!
//! That helper takes the address space's lock, or fails with `EBUSY`. A program cannot take the lock
//! itself. So this reads the tree without it, and fails with `EBUSY` if a writer held the lock
//! before or after the search, or if any mapping was added or removed in between.

use core::ffi::c_void;

use aya_ebpf::programs::RawTracePointContext;

use crate::maps::setup;
use crate::registers;
use crate::task::{Task, field};
use crate::tree::{Slot, Tree};
use crate::vmas::{EBUSY, ENOENT, Vma, VmaAddress};

/// The bit of an `rw_semaphore`'s count that its writer sets.
const WRITER_LOCKED: u64 = 1;
/// A red-black tree of n nodes is at most 2 log₂(n + 1) high, so this is enough for millions.
const MAX_HEIGHT: usize = 48;

/// The number of the system call `bpf`.
const CALL_BPF: u32 = 321;

// What `locate` returns in place of a mapping's address.
const UNREADABLE: u64 = 0;
const GAP: u64 = 1;

#[inline(always)]
pub fn find(address: u64) -> Result<Vma, i64> {
    let mm = Task::current().mm();
    if mm == 0 {
        return Err(ENOENT);
    }
    // In this order, a writer that overlaps the search is seen at the lock or in the count.
    let before = changes(mm);
    if is_locked(mm) {
        return Err(EBUSY);
    }
    let place = locate(mm, address);
    // Even if that is no mapping: old verifiers refuse to copy fields that were never written.
    let vma = VmaAddress(place).read();
    match place {
        _ if is_locked(mm) || changes(mm) != before => Err(EBUSY),
        UNREADABLE => Err(EBUSY),
        GAP => Err(ENOENT),
        _ => Ok(vma),
    }
}

/// Whether a writer has the lock now. This takes less stack than a search.
#[inline(always)]
pub fn is_busy(_address: u64) -> bool {
    is_locked(Task::current().mm())
}

#[inline(always)]
fn is_locked(mm: u64) -> bool {
    field::<u64>(mm, setup!(lookup.mm_lock_count)) & WRITER_LOCKED != 0
}

/// The sequence number rises when a mapping is removed, and the count when one is added.
#[inline(always)]
fn changes(mm: u64) -> u64 {
    let number = |offset| u64::from(field::<u32>(mm, offset));
    number(setup!(lookup.mm_sequence)) << 32 | number(setup!(lookup.mm_map_count))
}

#[inline(always)]
fn locate(mm: u64, address: u64) -> u64 {
    if setup!(lookup.is_red_black) == 1 {
        return descend_red_black(mm, address);
    }
    // A kernel with a maple tree has the helper, and comes here only to test these programs.
    match Tree::of(mm).at(address) {
        Slot::Mapping(vma) => vma.0,
        Slot::Gap { .. } => GAP,
        Slot::Unreadable => UNREADABLE,
    }
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn descend_red_black(mm: u64, address: u64) -> u64 {
    let mut node: u64 = field(mm, setup!(lookup.mm_root));
    for _ in 0..MAX_HEIGHT {
        if node == 0 {
            return GAP;
        }
        let vma = VmaAddress(node.wrapping_sub(setup!(lookup.vma_node).into()));
        node = if address >= vma.end() {
            field(node, setup!(lookup.node_right))
        } else if address < vma.start() {
            field(node, setup!(lookup.node_left))
        } else {
            return vma.0;
        };
    }
    UNREADABLE
}

/// The agent runs this on its own mappings, with an address and the start and end of its mapping,
/// or zeros for a gap. Returns 1 if [`find`] agrees, and if the saved registers are those of that call.
#[unsafe(no_mangle)]
#[unsafe(link_section = "raw_tp")]
fn probe_lookup(ctx: *mut c_void) -> u32 {
    let ctx = RawTracePointContext::new(ctx);
    let expected: (u64, u64) = (ctx.arg(1), ctx.arg(2));
    let agrees = match find(ctx.arg(0)) {
        Ok(vma) => (vma.start, vma.end) == expected,
        Err(error) => error == ENOENT && expected == (0, 0),
    };
    (agrees && registers::system_call().0 == CALL_BPF).into()
}

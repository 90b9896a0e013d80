//! Finds the start of the compiled method that holds an address.

use core::ops::ControlFlow;

use cairn_ebpf::runtimes::Memory;
use cairn_ebpf::runtimes::dotnet::Clr;

use crate::helpers::{UserMemory, repeat};

// Among the flags of a range of code. Pointers in the tree have the first too.
const IS_COLLECTIBLE: u64 = 1;
const IS_HEAP: u64 = 2;

const MAX_RANGES: u32 = 1024;
/// A word of a heap's map is for 256 bytes, so longer methods have no name beyond 256 KiB.
const MAX_MAP_WORDS: u32 = 1024;

/// The last heap of code that was found. Within one sample it cannot change.
#[repr(C)]
pub struct Heap {
    start: u64,
    end: u64,
    flags: u64,
    /// Its map has four bits for each 32 bytes from `base` on, which say where a method starts there.
    base: u64,
    map: u64,
    /// How far a search has got.
    next: u64,
    found: u64,
}

impl Heap {
    #[inline(always)]
    pub fn forget(&mut self) {
        self.end = 0;
    }

    #[inline(always)]
    pub fn is_collectible(&self) -> bool {
        self.flags & IS_COLLECTIBLE != 0
    }

    /// Zero if the address is in no heap.
    #[inline(always)]
    pub fn start_of_code(&mut self, clr: &Clr, address: u64) -> u64 {
        if address < self.start || address >= self.end {
            self.find(clr, address);
        }
        if self.end == 0 { 0 } else { self.search_map(address.wrapping_sub(self.base)) }
    }

    #[inline(never)]
    fn find(&mut self, clr: &Clr, address: u64) {
        let is_list = clr.major_version < 8;
        self.next = if is_list { UserMemory.word(clr.ranges) } else { clr.ranges };
        for level in (0..5).rev().filter(|_| !is_list) {
            let entry = 8 * (address >> (17 + 8 * level) & 0xff);
            self.next = UserMemory.word(self.next.wrapping_add(entry)) & !IS_COLLECTIBLE;
        }
        self.found = 0;
        // A list has the ranges themselves, and the tree has pieces that point to theirs.
        repeat(MAX_RANGES, |_| {
            let words = UserMemory.piece(self.next, 32);
            let [start, end, range, next] = match clr.major_version < 8 {
                true => [words[0], words[1], self.next, words[3]],
                false => [words[1], words[2], words[3], words[0] & !IS_COLLECTIBLE],
            };
            (self.start, self.end, self.next) = (start, end, next);
            if start <= address && address < end {
                self.found = range;
            }
            if self.found == 0 && next != 0 {
                ControlFlow::Continue(())
            } else {
                ControlFlow::Break(())
            }
        });
        self.flags = UserMemory.field(self.found, if is_list { 40 } else { 16 });
        let heap = UserMemory.field(self.found, if is_list { 48 } else { 40 });
        [self.base, self.map, _, _] = UserMemory.piece(heap.wrapping_add(32), 16);
        if self.flags & IS_HEAP == 0 {
            self.end = 0;
        }
    }

    #[inline(never)]
    fn search_map(&mut self, offset: u64) -> u64 {
        (self.next, self.found) = (offset / 256, 0);
        repeat(MAX_MAP_WORDS, |_| {
            let word = UserMemory.piece(self.map.wrapping_add(4 * self.next), 4)[0];
            // From .NET 10, a word that lies wholly within a method has that method's offset.
            if word & 0xf > 8 {
                self.found = self.base.wrapping_add((word & !0xf) + ((word & 0xf) - 9) * 4);
            } else {
                self.found = last_start(word, self.next, offset, self.base);
            }
            let is_done = self.found != 0 || self.next == 0;
            self.next = self.next.wrapping_sub(1);
            if is_done { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        });
        self.found
    }
}

/// The address of the last method in a word of the map that starts no later than `offset`, or zero.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn last_start(word: u64, index: u64, offset: u64, base: u64) -> u64 {
    for bucket in (0..8).rev() {
        let from_one = word >> (28 - 4 * bucket) & 0xf;
        let start =
            index.wrapping_mul(256).wrapping_add(bucket * 32 + from_one * 4).wrapping_sub(4);
        if from_one != 0 && start <= offset {
            return base.wrapping_add(start);
        }
    }
    0
}

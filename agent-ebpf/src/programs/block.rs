//! A copy of one of an interpreter's objects and of its neighbours.
//!
//! A call into the kernel costs more than a kilobyte of copying. An interpreter's frames lie next to
//! each other, and a name's text follows its length, so one read can serve for several.

use core::hint::black_box;

use cairn_ebpf::setup::PAGE_BYTES;

use crate::helpers::copy_from_user;

/// A block starts at a multiple of this, and so lies within one page.
const BLOCK_BYTES: u64 = 1024;
/// How much [`Block::read_ahead`] reads. Most names fit in it.
const AHEAD_WORDS: usize = 12;
const WORDS: usize = 256;
/// No read reaches this far into the words, so from here on they are zero.
const ZEROS: u64 = BLOCK_BYTES + 512;

#[repr(C)]
pub struct Block {
    /// The addresses that have been copied.
    start: u64,
    end: u64,
    /// Where the current object is in the copy, in bytes.
    object: u64,
    words: [u64; WORDS],
}

impl Block {
    /// A copy holds for one sample only.
    #[inline(always)]
    pub fn clear(&mut self) {
        self.end = 0;
    }

    /// Makes this the current object, up to the end of the word that has this field. Reads its whole
    /// block, unless that is at hand. If it cannot be read, its fields are zero.
    #[inline(always)]
    pub fn read_to(&mut self, address: u64, field: u16) -> bool {
        let end = end_of(address, field);
        if address < self.start || end > self.end {
            let start = address & !(BLOCK_BYTES - 1);
            if !self.copy(start, end.max(start.wrapping_add(BLOCK_BYTES))) {
                return false;
            }
        }
        self.object = address.wrapping_sub(self.start);
        true
    }

    /// The same for an object that may have a short text behind that field.
    #[inline(always)]
    pub fn read_ahead(&mut self, address: u64, field: u16) {
        // The next page may not be there.
        let page_end = (address | (PAGE_BYTES - 1)).wrapping_add(1);
        let ahead = address.wrapping_add(8 * AHEAD_WORDS as u64).min(page_end);
        self.object = 0;
        self.copy(address, end_of(address, field).max(ahead));
    }

    /// Of the current object. A smaller field is in the low bits.
    #[inline(always)]
    pub fn field(&self, offset: u16) -> u64 {
        let at = self.object as usize + usize::from(offset as u8);
        self.words[black_box(at / 8) % WORDS] >> (offset % 8 * 8)
    }

    /// Copies a text if [`Self::read_ahead`] has got all of it, and returns whether it has.
    #[inline(always)]
    pub fn copy_text<const N: usize>(&self, to: &mut [u64; N], address: u64, bytes: u64) -> bool {
        let offset = address.wrapping_sub(self.start);
        let is_here = offset.is_multiple_of(8)
            && offset < 8 * AHEAD_WORDS as u64
            && bytes <= self.end.saturating_sub(address).min(8 * AHEAD_WORDS as u64);
        if is_here {
            let first = black_box(offset as usize / 8) % 16;
            for (index, word) in to.iter_mut().enumerate().take(AHEAD_WORDS) {
                // SAFETY: it is a reference. The compiler would make any other copy a loop over bytes.
                *word = unsafe { core::ptr::read_volatile(&self.words[first + index]) };
            }
        }
        is_here
    }

    #[inline(always)]
    fn copy(&mut self, start: u64, end: u64) -> bool {
        // A read through a null pointer would take a page fault, which costs as much as ten reads.
        let is_read = start >= PAGE_BYTES
            && copy_from_user(&mut self.words, end.wrapping_sub(start).min(ZEROS), start);
        (self.start, self.end) = (start, end);
        if !is_read {
            (self.end, self.object) = (0, ZEROS);
        }
        is_read
    }
}

/// The address behind the word that has this field. No object that is read is over 256 bytes long.
#[inline(always)]
fn end_of(address: u64, field: u16) -> u64 {
    address.saturating_add(u64::from(field as u8 | 7) + 1)
}

//! Finds the blob that holds an address in the code cache.

use core::hint::black_box;
use core::ops::ControlFlow;

use cairn_ebpf::runtimes::Memory;
use cairn_ebpf::runtimes::hotspot::{HEADER_BYTES, Jvm};

use crate::helpers::{UserMemory, copy_from_user, repeat};

const REMEMBERED: usize = 512;
const MAX_HOPS: u32 = 256;
/// In a segment map.
const FREE: u64 = 0xff;

#[repr(C)]
pub struct Blob {
    /// The block that `header` is a copy of, or zero. Within one sample it cannot change.
    pub block: u64,
    header: [u64; HEADER_BYTES / 8],
    /// Where a search has got to in a segment map.
    segment: u64,
    /// An address, and the block in which it was last found. Each is checked before its use.
    remembered: [[u64; 2]; REMEMBERED],
}

impl Blob {
    /// Becomes the blob that holds `address`, if there is one.
    #[inline(always)]
    pub fn find(&mut self, jvm: &Jvm, address: u64) -> bool {
        if self.block != 0 && self.holds(jvm, address) {
            return true;
        }
        let line = address / 64;
        let slot = || black_box((line ^ line >> 9) as usize) % REMEMBERED;
        let [remembered, block] = self.remembered[slot()];
        // A header that is marked as used is no stale one: freeing a block clears the mark.
        if remembered == line
            && self.load(jvm, block, address)
            && (self.is_method(jvm) || self.is_interpreter(jvm))
        {
            return true;
        }
        let block = self.search(jvm, address);
        self.remembered[slot()] = [line, block];
        self.load(jvm, block, address)
    }

    #[inline(never)]
    fn search(&mut self, jvm: &Jvm, address: u64) -> u64 {
        let Some(heap) = jvm.heaps.iter().find(|heap| (heap.start..heap.end).contains(&address))
        else {
            return 0;
        };
        let shift = jvm.segment_shift % 64;
        self.segment = heap.segment_map.wrapping_add((address - heap.start) >> shift);
        repeat(MAX_HOPS, |_| match UserMemory.piece(self.segment, 1)[0] {
            0 | FREE => ControlFlow::Break(()),
            hop => {
                self.segment = self.segment.wrapping_sub(hop);
                ControlFlow::Continue(())
            }
        });
        heap.start.wrapping_add(self.segment.wrapping_sub(heap.segment_map) << shift)
    }

    #[inline(never)]
    fn load(&mut self, jvm: &Jvm, block: u64, address: u64) -> bool {
        self.block = block;
        let is_found = copy_from_user(&mut self.header, jvm.blobs.bytes.into(), block)
            && self.field(jvm.blobs.is_used) as u8 == 1
            && self.holds(jvm, address);
        if !is_found {
            self.block = 0;
        }
        is_found
    }

    /// A smaller field is in the low bits.
    #[inline(always)]
    pub fn field(&self, offset: u16) -> u64 {
        self.header[black_box(usize::from(offset) / 8) % (HEADER_BYTES / 8)] >> (offset % 8 * 8)
    }

    /// The address at the offset from the blob that a field holds.
    #[inline(always)]
    pub fn at(&self, jvm: &Jvm, field: u16) -> u64 {
        self.start(jvm).wrapping_add((self.field(field) as u32).into())
    }

    #[inline(always)]
    fn start(&self, jvm: &Jvm) -> u64 {
        self.block.wrapping_add(jvm.blobs.blob.into())
    }

    #[inline(always)]
    pub fn holds(&self, jvm: &Jvm, address: u64) -> bool {
        address.wrapping_sub(self.start(jvm)) < (self.field(jvm.blobs.size) as u32).into()
    }

    #[inline(always)]
    pub fn is_method(&self, jvm: &Jvm) -> bool {
        self.field(jvm.blobs.header_size) as u16 == jvm.blobs.nmethod_bytes
    }

    #[inline(always)]
    pub fn is_interpreter(&self, jvm: &Jvm) -> bool {
        self.holds(jvm, jvm.interpreter)
    }

    #[inline(always)]
    pub fn code(&self, jvm: &Jvm) -> u64 {
        let field = jvm.blobs.code;
        if jvm.blobs.code_is_address == 1 { self.field(field) } else { self.at(jvm, field) }
    }

    /// Zero if its code has no frame of a fixed size.
    #[inline(always)]
    pub fn frame_bytes(&self, jvm: &Jvm) -> u64 {
        (self.field(jvm.blobs.frame_words) as i32).max(0) as u64 * 8
    }
}

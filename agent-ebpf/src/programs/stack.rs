//! Reads the user stack through a window, since a call into the kernel costs more than many bytes.

use core::ffi::c_void;
use core::hint::black_box;

use aya_ebpf::helpers::generated::bpf_probe_read_user;
use cairn_ebpf::setup::PAGE_BYTES;

/// A step reads the return address first, and then the registers that were pushed below it.
const BELOW: u64 = 64;

#[repr(C)]
pub struct Window {
    start: u64,
    length: u64,
    words: [u64; PAGE_BYTES as usize / 8],
}

impl Window {
    #[inline(always)]
    pub fn clear(&mut self) {
        self.length = 0;
    }

    #[inline(always)]
    pub fn read(&mut self, address: u64) -> Option<u64> {
        if !address.is_multiple_of(8)
            || address.wrapping_sub(self.start) >= self.length && !self.move_to(address)
        {
            return None;
        }
        let index = black_box(address.wrapping_sub(self.start) as usize / 8);
        Some(self.words[index % self.words.len()])
    }

    /// Zero if it cannot be read.
    #[inline(never)]
    pub fn word(&mut self, address: u64) -> u64 {
        self.read(address).unwrap_or(0)
    }

    /// Returns whether the memory at `address` could be read.
    #[inline(never)]
    fn move_to(&mut self, address: u64) -> bool {
        // To the page's end only: its neighbours may not be there.
        let page = address & !(PAGE_BYTES - 1);
        self.start = address.wrapping_sub(BELOW).max(page);
        let length =
            black_box(page.wrapping_add(PAGE_BYTES).wrapping_sub(self.start)).min(PAGE_BYTES);
        // SAFETY: `length` is within the words.
        let result = unsafe {
            bpf_probe_read_user(
                self.words.as_mut_ptr().cast(),
                length as u32,
                self.start as *const c_void,
            )
        };
        self.length = if result == 0 { length } else { 0 };
        result == 0
    }
}

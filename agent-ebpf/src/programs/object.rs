//! A copy of the start of one of a runtime's objects. One read costs less than one for each field.

use core::hint::black_box;

use crate::helpers::copy_from_user;

const WORDS: usize = 32;

#[repr(C)]
pub struct Object([u64; WORDS]);

impl Object {
    /// What cannot be read is zero.
    #[inline(always)]
    pub fn read(&mut self, address: u64, bytes: u8) -> bool {
        copy_from_user(&mut self.0, bytes.into(), address)
    }

    /// Reads up to the end of the word that has this field.
    #[inline(always)]
    pub fn read_to(&mut self, address: u64, field: u16) -> bool {
        copy_from_user(&mut self.0, u64::from(field | 7) + 1, address)
    }

    /// A smaller field is in the low bits.
    #[inline(always)]
    pub fn field(&self, offset: u16) -> u64 {
        self.0[black_box(usize::from(offset) / 8) % WORDS] >> (offset % 8 * 8)
    }
}

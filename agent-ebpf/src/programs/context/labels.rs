//! Copies labels into a sample's context.

use core::hint::black_box;
use core::ops::ControlFlow;

use aya_ebpf::helpers::generated::bpf_probe_read_user;
use cairn_ebpf::context::MAX_LABEL_BYTES;
use cairn_ebpf::runtimes::Memory;

use super::{Context, value_of};
use crate::helpers::{UserMemory, repeat};
use crate::scratch::own_scratch;

/// No more entries of a list are looked at.
pub const MAX_LABELS: u64 = 64;
const MAX_TEXT_BYTES: usize = u8::MAX as usize;

/// Parca's set is a pointer to its entries and their number. An entry is the key's length and
/// pointer, and then the value's.
#[inline(always)]
pub fn read_parca(context: &Context) {
    let set = value_of(&context.publishers.parca);
    if set == 0 {
        return;
    }
    let (entries, count) = (UserMemory.word(set), UserMemory.word(set.wrapping_add(8)));
    repeat(count.min(MAX_LABELS) as u32, |index| {
        let entry = entries.wrapping_add(32 * u64::from(index));
        let [key_bytes, key, value_bytes, value] = UserMemory.piece(entry, 32);
        add_label(key, key_bytes, value, value_bytes);
        ControlFlow::Continue(())
    });
}

/// A label is added whole or not at all.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn add_label(key: u64, key_bytes: u64, value: u64, value_bytes: u64) -> u32 {
    let Some(context) = own_scratch().filter(|_| key != 0).map(|it| &mut it.context) else {
        return 0;
    };
    let at = u64::from(context.header.attribute_bytes) + u64::from(context.header.label_bytes);
    let bytes = key_bytes.wrapping_add(value_bytes).wrapping_add(2);
    let is_copied = key_bytes | value_bytes <= MAX_TEXT_BYTES as u64
        && at + bytes <= MAX_LABEL_BYTES as u64
        && copy::<MAX_TEXT_BYTES>(context, at + 2, key_bytes, key)
        && copy::<MAX_TEXT_BYTES>(context, at + 2 + key_bytes, value_bytes, value);
    if is_copied {
        let at = black_box(at as usize) % MAX_LABEL_BYTES;
        (context.body[at], context.body[at + 1]) = (key_bytes as u8, value_bytes as u8);
        context.header.label_bytes += bytes as u16;
    } else {
        context.header.omitted_labels += 1;
    }
    0
}

/// Copies at most `MOST` bytes of the process's memory into the body, and returns whether it could.
#[inline(always)]
pub fn copy<const MOST: usize>(context: &mut Context, at: u64, bytes: u64, address: u64) -> bool {
    let (at, bytes) = black_box((at as usize, bytes as usize));
    if bytes > MOST || at > context.body.len() - MOST {
        return false;
    }
    // SAFETY: the body has that much room, and the helper catches faults.
    unsafe {
        let to = context.body.as_mut_ptr().add(at).cast();
        bpf_probe_read_user(to, bytes as u32, address as *const _) == 0
    }
}

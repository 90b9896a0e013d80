//! Identifies an interpreter's function by its names, so that one which is freed lends nothing to the
//! next at its address.

use core::hint::black_box;
use core::ops::ControlFlow;

use aya_ebpf::helpers::generated::bpf_probe_read_user_str;
use cairn_ebpf::runtimes::{
    CodeId, DESCRIPTION_MARK, DescriptionHeader, FunctionRecord, InterpretedFrame, NAME_BYTES,
    Part, RuntimeId,
};
use cairn_ebpf::sampling::mix;

use crate::block::Block;
use crate::helpers::{copy_from_user, repeat};
use crate::runtimes::describe;
use crate::scratch::own_scratch;

/// The length of a C string.
pub const TO_FIRST_ZERO: u64 = u64::MAX;

/// Descriptions are sent straight from `header` and `record`.
#[repr(C)]
pub struct Function {
    /// The objects that the names are from. Within one sample they cannot change.
    sources: [u64; 3],
    hashes: [u64; 3],
    /// The last string that was read. [`read_name`] takes a text from here if it can.
    pub string: Block,
    header: DescriptionHeader,
    pub record: FunctionRecord,
}

impl Function {
    #[inline(always)]
    pub fn begin(&mut self, runtime: RuntimeId, round: u64) {
        self.sources = [1; 3];
        self.string.clear();
        (self.header.mark, self.header.runtime, self.header.round) =
            (DESCRIPTION_MARK, runtime, round);
    }

    /// Whether this part must be read from `object`, because the frame before had it from another.
    #[inline(always)]
    pub fn needs(&mut self, part: Part, object: u64) -> bool {
        core::mem::replace(&mut self.sources[black_box(part as usize).min(2)], object) != object
    }
}

/// `part` is a [`Part`].
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn read_name(part: u32, address: u64, bytes: u64) -> u32 {
    let Some(scratch) = own_scratch() else { return 0 };
    take_name(&mut scratch.interpreter.function, part, address, bytes);
    0
}

#[inline(always)]
fn take_name(function: &mut Function, part: u32, address: u64, mut bytes: u64) {
    const WORDS: usize = NAME_BYTES / 8;
    let part = black_box(part as usize).min(2);
    let (name, hash) = (&mut function.record.names[part], &mut function.hashes[part]);
    if bytes == TO_FIRST_ZERO {
        let words = name.words.as_mut_ptr().cast();
        // SAFETY: the words have that much room, and the helper catches faults.
        let copied =
            unsafe { bpf_probe_read_user_str(words, NAME_BYTES as u32, address as *const _) };
        bytes = copied.max(1) as u64 - 1;
    } else if bytes != 0
        && !function.string.copy_text(&mut name.words, address, bytes)
        && !copy_from_user(&mut name.words, bytes, address)
    {
        bytes = 0;
    }
    (name.bytes, *hash) = (bytes, bytes);
    if bytes < NAME_BYTES as u64 {
        // What an earlier name left behind this one must not get into the hash.
        name.words[black_box(bytes as usize / 8) % WORDS] &= (1 << (bytes % 8 * 8)) - 1;
    }
    repeat(bytes.min(NAME_BYTES as u64).div_ceil(8) as u32, |index| {
        *hash = mix(*hash, name.words[black_box(index as usize) % WORDS]);
        ControlFlow::Continue(())
    });
}

/// For a text that follows a word which has its length from bit `shift` on. `address` is that word's.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn read_counted_name(part: u32, address: u64, shift: u32) -> u32 {
    let Some(scratch) = own_scratch() else { return 0 };
    let string = &mut scratch.interpreter.function.string;
    string.read_ahead(address, 0);
    // The longest length would stand for a C string.
    let bytes = (string.field(0) >> (shift % 64)).min(TO_FIRST_ZERO - 1);
    take_name(&mut scratch.interpreter.function, part, address.wrapping_add(8), bytes);
    0
}

/// Adds a frame of the function that has been read. A line of zero is unknown.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn add_function(line: u32, is_entry: u32) -> u32 {
    let Some(scratch) = own_scratch() else { return 0 };
    let function = &mut scratch.interpreter.function;
    let FunctionRecord { first_line, kind, .. } = function.record;
    let seed =
        u64::from(first_line) << 32 | u64::from(kind) << 8 | u64::from(function.header.runtime.0);
    function.header.id = CodeId::from_hash(function.hashes.into_iter().fold(mix(0, seed), mix));
    // SAFETY: the record follows the header.
    unsafe { describe(&raw mut function.header, 0, || size_of::<FunctionRecord>() as u64) };
    let position = if line == 0 { u32::MAX } else { line.wrapping_sub(first_line) };
    let frame = InterpretedFrame::new(function.header.id, position.into(), is_entry != 0);
    scratch.push_interpreted(frame);
    0
}

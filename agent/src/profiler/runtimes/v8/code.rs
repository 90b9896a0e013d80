//! Finds the compiled code that holds an address.
//!
//! V8 keeps no index that can be read from outside, and a function's current code need not be the
//! code that runs. But each piece of code has a header in front of it, which this goes back to.

use cairn_ebpf::runtimes::v8::OBJECT_TAG;

use super::heap::{Heap, Object};

/// Instructions begin at a multiple of this.
const ALIGNMENT: usize = 32;
const PAGE_BYTES: u64 = 4096;
/// Longer code has no lines and no inlined calls past this point.
const MAX_CODE_BYTES: u64 = 512 << 10;
/// The pointer from the header to its `Code`, where those are two objects.
const HEADER_CODE: u64 = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Code {
    pub object: Object,
    /// That of the address in question, from the first instruction.
    pub offset: u32,
}

impl Code {
    pub fn around(heap: &mut Heap, address: u64) -> Option<Self> {
        let header_bytes = u64::from(heap.build.instructions);
        let first = ALIGNMENT.wrapping_sub(header_bytes as usize) % ALIGNMENT;
        let mut page = [0; PAGE_BYTES as usize];
        let last = address.checked_sub(header_bytes)?;
        for back in (0..MAX_CODE_BYTES).step_by(PAGE_BYTES as usize) {
            let start = (last - last % PAGE_BYTES).checked_sub(back)?;
            heap.memory.read_directly(start, &mut page)?;
            for at in (first..page.len() - 7).step_by(ALIGNMENT).rev() {
                let (header, map) =
                    (start + at as u64, bytemuck::pod_read_unaligned(&page[at..at + 8]));
                // Hardly any instructions look like a tagged pointer.
                let is_pointer =
                    |word: u64| word % 8 == OBJECT_TAG && (1 << 24..1 << 48).contains(&word);
                let header = Object(header + OBJECT_TAG);
                if header.0 - OBJECT_TAG <= last
                    && is_pointer(map)
                    && heap.is(header, heap.build.instructions_type)
                {
                    return Self::behind(heap, header, address);
                }
            }
        }
        None
    }

    fn behind(heap: &mut Heap, header: Object, address: u64) -> Option<Self> {
        let build = heap.build;
        let start = header.0 - OBJECT_TAG + u64::from(build.instructions);
        let mut object = header;
        if let Some(code_start) = build.code_start {
            object = heap.typed(header, HEADER_CODE, build.code_type)?;
            (heap.raw(object, code_start) == Some(start)).then_some(())?;
        }
        let offset = u32::try_from(address - start).ok()?;
        (offset < heap.raw(object, build.code_size)?).then_some(Self { object, offset })
    }

    pub fn kind(self, heap: &mut Heap) -> Option<u16> {
        heap.raw::<u16>(self.object, heap.build.code_flags).map(|flags| flags & 0xf)
    }

    /// Its deoptimisation data if it is optimised, and its bytecode if it is the baseline compiler's.
    pub fn data(self, heap: &mut Heap) -> Option<Object> {
        heap.object(self.object, heap.build.code_data)
    }

    /// Its positions if it is optimised, and its bytecode's offsets if it is the baseline compiler's.
    pub fn table(self, heap: &mut Heap) -> Option<Vec<u8>> {
        let table = heap.object(self.object, u64::from(heap.build.code_data) + 8)?;
        heap.byte_array(table)
    }
}

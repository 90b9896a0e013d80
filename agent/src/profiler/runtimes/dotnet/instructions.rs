//! Finds the IL instruction from which a place in compiled code was made.

use cairn_ebpf::runtimes::dotnet::Clr;

use crate::profiler::runtimes::vm::Memory;

// The debug information begins with these flags, each for a part that comes before the one needed.
const HAS_PATCHPOINTS: u8 = 1;
const HAS_INLINES: u8 = 2;
/// An entry with less stands for the prologue, the epilogue, or no instruction.
const FIRST_INSTRUCTION: u32 = 3;
const MAX_BYTES: u32 = 1 << 16;

/// `header` is that of the compiled code, which begins with a pointer to its debug information.
pub fn at(clr: &Clr, memory: &mut Memory, header: u64, offset: u64) -> Option<u32> {
    let info = memory.pointer(header, 0_u64)?;
    let flags =
        memory.get::<u8>(info, 0_u64).filter(|it| it & !(HAS_PATCHPOINTS | HAS_INLINES) == 0)?;
    let mut skipped = 1;
    if flags & HAS_PATCHPOINTS != 0 {
        let (count, fixed) = if clr.major_version == 6 { (0, 20) } else { (8, 32) };
        skipped += fixed + 4 * u64::from(memory.get::<u32>(info, skipped + count)?);
    }
    if flags & HAS_INLINES != 0 {
        skipped += 4 + u64::from(memory.get::<u32>(info, skipped)?);
    }
    let start = info.wrapping_add(skipped);
    let lengths = Vec::from_iter(memory.stream(start).take(16));
    let mut lengths = Bits { bytes: &lengths, at: 0 };
    let (bytes, _of_variables) =
        (lengths.number().filter(|&it| it < MAX_BYTES)?, lengths.number()?);
    let table = memory.bytes(start.wrapping_add(lengths.at.div_ceil(8) as u64), bytes as usize)?;
    find(&table, clr.major_version >= 10, offset)
}

/// Each entry has its distance in the code from the one before, an instruction, and flags.
fn find(table: &[u8], is_packed: bool, offset: u64) -> Option<u32> {
    let mut bits = Bits { bytes: table, at: 0 };
    let count = bits.number()?;
    let widths = if is_packed { Some([bits.number()?, bits.number()?]) } else { None };
    bits.at = bits.at.next_multiple_of(if is_packed { 8 } else { 4 });
    let (mut code, mut found) = (0, 0);
    for _ in 0..count {
        let (distance, instruction) = match widths {
            Some([first, second]) => bits
                .take(2)
                .and_then(|_| bits.take(first.checked_add(1)?))
                .zip(bits.take(second.checked_add(1)?))?,
            None => bits.number().zip(bits.number()).filter(|_| bits.number().is_some())?,
        };
        code += u64::from(distance);
        if code > offset {
            break;
        }
        found = instruction.checked_sub(FIRST_INSTRUCTION).unwrap_or(found);
    }
    Some(found)
}

/// The low bits of each byte come first.
struct Bits<'a> {
    bytes: &'a [u8],
    at: usize,
}

impl Bits<'_> {
    fn take(&mut self, count: u32) -> Option<u32> {
        (0..(count <= 32).then_some(count)?).try_fold(0, |sum, place| {
            let bit = self.bytes.get(self.at / 8)? >> (self.at % 8) & 1;
            self.at += 1;
            Some(sum | u32::from(bit) << place)
        })
    }

    /// Three bits of each four, the highest first. The fourth says that more follow.
    fn number(&mut self) -> Option<u32> {
        let mut number = 0;
        loop {
            let nibble = self.take(4)?;
            number = number << 3 | nibble & 7;
            if nibble < 8 {
                return Some(number);
            }
        }
    }
}

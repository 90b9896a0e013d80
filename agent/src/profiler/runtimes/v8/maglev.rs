//! The calls that Maglev has inlined. It keeps no table of positions, but at each call it notes the
//! interpreter's frames that a deoptimisation would have to make: a *translation*.

use super::code::Code;
use super::heap::{Heap, Object};
use super::positions::number;

/// How many operands each of a translation's opcodes has.
const OPERANDS: &[u8; 45] = b"643321343331003311101111111111111111101111121";
/// With and without a value to return. Other frames are those of builtins.
const INTERPRETED_FRAMES: [u8; 2] = [0, 1];
const BEGIN: [u8; 2] = [14, 15];
/// Repeats some steps of an earlier translation. So does a higher number, which includes how many.
const REPEAT: u8 = 44;
const MAX_STEPS: usize = 1 << 14;

const SAFEPOINTS_HEADER: u64 = 16;
/// The deoptimisation data has its points this far behind its inlined calls, with three words each.
const TO_POINTS: u64 = 4;

/// An opcode and its first two operands.
type Step = (u8, [u64; 2]);

/// Outermost first, each frame's function as an index among the literals, and its bytecode's offset.
pub fn frames(heap: &mut Heap, code: Code, data: Object) -> Option<Vec<(u64, Option<u32>)>> {
    let point = u64::from(heap.build.deopt_inlinings) + TO_POINTS + 3 * deopt_point(heap, code)?;
    let start = heap.element(data, point + 1)?;
    let start = u64::try_from(heap.integer(data, start)?).ok()?;
    let translations = heap.object_at(data, 0_u64)?;
    let mut read =
        |start, earlier: &[Step]| translation(heap.stream(translations, start)?, earlier);
    let [distance, _] = read(start, &[])?.first()?.1;
    let earlier = if distance == 0 { Vec::new() } else { read(start.checked_sub(distance)?, &[])? };
    let frames = read(start, &earlier)?.into_iter().filter(|it| INTERPRETED_FRAMES.contains(&it.0));
    // These numbers have their sign in the lowest bit.
    let offset = |signed: u64| signed.is_multiple_of(2).then_some((signed / 2) as u32);
    Some(frames.map(|(_, [at, literal])| (literal / 2, offset(at))).collect())
}

/// From the table of safepoints, which follows the code. A frame that waits to be deoptimised
/// returns to its point's exit.
fn deopt_point(heap: &mut Heap, code: Code) -> Option<u64> {
    let start: u64 = heap.raw(code.object, heap.build.code_start?)?;
    let table = start.wrapping_add(heap.raw::<u32>(code.object, heap.build.code_size)?.into());
    let [_, count, format]: [u32; 3] = heap.memory.get(table, 0_u64)?;
    let [registers, address, point] = [1, 4, 7].map(|shift| (format >> shift & 7) as usize);
    let stride = 2 * address + point + 1 + registers;
    let entries =
        heap.memory.bytes(table.wrapping_add(SAFEPOINTS_HEADER), count as usize * stride)?;
    let value = |bytes: &[u8]| bytes.iter().rev().fold(0, |sum, &byte| sum << 8 | u64::from(byte));
    let wanted = u64::from(code.offset) + 1;
    // The point and the exit count from one.
    let is_it = |entry: &&[u8]| {
        value(&entry[..address]) == wanted
            || value(&entry[address + point..][..address]) == wanted + 1
    };
    let entry = entries.chunks_exact(stride).find(is_it).filter(|_| format & 1 == 1)?;
    value(&entry[address..][..point]).checked_sub(1)
}

fn translation(mut bytes: impl Iterator<Item = u8>, earlier: &[Step]) -> Option<Vec<Step>> {
    let mut steps = Vec::new();
    while let Some(opcode) = bytes.next().filter(|it| steps.is_empty() || !BEGIN.contains(it)) {
        (steps.len() < MAX_STEPS).then_some(())?;
        let mut operands = [u64::from(opcode).saturating_sub(OPERANDS.len() as u64), 0];
        for index in 0..OPERANDS.get(usize::from(opcode)).map_or(0, |digit| digit - b'0') {
            let operand = number(&mut bytes)?;
            operands.get_mut(usize::from(index)).into_iter().for_each(|slot| *slot = operand);
        }
        match opcode {
            REPEAT.. => steps.extend(earlier.iter().skip(steps.len()).take(operands[0] as usize)),
            _ => steps.push((opcode, operands)),
        }
    }
    Some(steps)
}

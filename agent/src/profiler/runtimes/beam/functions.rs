//! The function, file and line at an address in a module.

use cairn_profile::Line;
use cairn_worker::protocol::MAX_TEXT_BYTES;

use crate::profiler::runtimes::vm::Memory;

const MODULE_LINES: u64 = 72;
/// A function's code begins with a header, which has its module, name and arity here.
const FUNCTION_NAMES: u64 = 16;
/// The table of atoms has their addresses in segments of this many.
const SEGMENT_ATOMS: u64 = 1024;
const ATOMS_SEGMENTS: u64 = 120;

pub struct Reader {
    /// The address of the table of atoms.
    pub atoms: u64,
    pub release: u8,
}

impl Reader {
    pub fn line(
        &self,
        memory: &mut Memory,
        module: u64,
        functions: u16,
        address: u64,
    ) -> Option<Line> {
        let (functions, count) =
            (module.wrapping_add(functions.into()), memory.get(module, 0_u64)?);
        let index = span_with(memory, functions, count, address)?;
        let function = memory.pointer(functions, 8 * index)?;
        let [module_name, name, arity]: [u64; 3] = memory.get(function, FUNCTION_NAMES)?;
        let (module_name, name, arity) =
            (self.atom(memory, module_name)?, self.atom(memory, name)?, arity as u8);
        let name = match module_name.strip_prefix("Elixir.") {
            Some(module_name) => format!("{module_name}.{name}/{arity}"),
            None => format!("{module_name}:{name}/{arity}"),
        };
        let (file, line) = place(memory, module, index, address).unzip();
        Some(Line { file: file.flatten(), line, ..Line::function(name) })
    }

    fn atom(&self, memory: &mut Memory, term: u64) -> Option<String> {
        let index = (term & 0x3f == 0xb).then_some(term >> 6)?;
        let segments = memory.pointer(self.atoms, ATOMS_SEGMENTS)?;
        let segment = memory.pointer(segments, index / SEGMENT_ATOMS * 8)?;
        let atom = memory.pointer(segment, index % SEGMENT_ATOMS * 8)?;
        let (length, text) = (memory.get::<u16>(atom, 24_u64)?, memory.pointer(atom, 32_u64)?);
        // From release 28, its text is in a binary.
        let text = if self.release >= 28 { (text & !7).wrapping_add(16) } else { text };
        Some(
            String::from_utf8_lossy(&memory.bytes(text, usize::from(length).min(MAX_TEXT_BYTES))?)
                .into_owned(),
        )
    }
}

/// Which of `count` spans holds an address. `bounds` has the start of each, and the end of the last.
fn span_with(memory: &mut Memory, bounds: u64, count: u64, address: u64) -> Option<u64> {
    let mut bound = |index: u64| memory.get::<u64>(bounds, 8 * index);
    let index = (0..20).rev().fold(0, |index, bit| {
        let further = index | 1 << bit;
        if further < count && bound(further).is_some_and(|start| start <= address) {
            further
        } else {
            index
        }
    });
    (count > 0 && (bound(index)?..bound(index + 1)?).contains(&address)).then_some(index)
}

/// A module's table has a span of code for each place, and for each function its first span.
fn place(
    memory: &mut Memory,
    module: u64,
    function: u64,
    address: u64,
) -> Option<(Option<String>, u32)> {
    let table = memory.pointer(module, MODULE_LINES)?;
    let [files, place_bytes, places, all]: [u64; 4] = memory.get(table, 0_u64)?;
    let [first, end]: [u64; 2] = memory.get(table, 24 + 8 * function)?;
    let index = span_with(memory, first, end.checked_sub(first)? / 8, address)?
        + first.checked_sub(all)? / 8;
    let place = match place_bytes as u32 {
        2 => memory.get::<u16>(places, 2 * index)?.into(),
        _ => memory.get::<u32>(places, 4 * index)?,
    };
    let file = memory.get(files, 8 * (place >> 24)).and_then(|list| string(memory, list));
    Some((file, place & 0xff_ffff)).filter(|_| place != 0)
}

/// A list of characters.
fn string(memory: &mut Memory, mut list: u64) -> Option<String> {
    let mut text = String::new();
    while list & 3 == 1 && text.len() < MAX_TEXT_BYTES {
        let [character, rest]: [u64; 2] = memory.get(list & !7, 0_u64)?;
        text.push(char::from_u32((character >> 4) as u32)?);
        list = rest;
    }
    Some(text).filter(|text| !text.is_empty())
}

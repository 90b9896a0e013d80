//! What the interpreters have in common whose functions the sampler describes by name.

use std::ops::Range;

use bytemuck::Pod;
use cairn_ebpf::runtimes::{FunctionRecord, NAME_BYTES, Name, RuntimeId};
use cairn_profile::Line;
use cairn_profile::units::{Address, FileOffset};
use cairn_worker::protocol::{Interpreter, JitFrame};

/// A function, as the sampler described it. Every byte of it is the workload's to choose.
pub struct Function {
    pub kind: u32,
    pub scope: Option<String>,
    pub name: Option<String>,
    file: Option<String>,
    pub first_line: Option<u32>,
    line: Option<u32>,
}

impl Function {
    pub fn decode(description: &[u8], position: Option<u32>) -> Option<Self> {
        let FunctionRecord { first_line, kind, names } =
            bytemuck::try_pod_read_unaligned(description).ok()?;
        let [scope, name, file] = names.each_ref().map(text);
        let line = position.and_then(|position| first_line.checked_add(position));
        Some(Self {
            kind,
            scope,
            name,
            file,
            first_line: Some(first_line).filter(|&it| it != 0),
            line,
        })
    }

    pub fn named(self, name: String) -> Line {
        Line {
            file: self.file,
            line: self.line,
            start_line: self.first_line,
            ..Line::function(name)
        }
    }
}

/// Up to a zero, behind which a generated name has what makes it unique.
fn text(name: &Name) -> Option<String> {
    let bytes = &bytemuck::bytes_of(&name.words)[..NAME_BYTES.min(name.bytes as usize)];
    let text = bytes.split(|&byte| byte == 0).next().filter(|text| !text.is_empty())?;
    // An interpreter may keep a name in Latin-1 whenever it can, and two such names must stay apart.
    let chunks = text.utf8_chunks();
    let mut decoded = String::from_iter(chunks.flat_map(|chunk| {
        chunk.valid().chars().chain(chunk.invalid().iter().map(|&byte| char::from(byte)))
    }));
    if name.bytes > NAME_BYTES as u64 && text.len() == NAME_BYTES {
        // The cut may be within a character.
        let rest = text.utf8_chunks().last().map_or(0, |chunk| chunk.invalid().len());
        decoded.truncate(decoded.len() - 2 * rest);
        decoded.push('…');
    }
    Some(decoded)
}

/// What a parser has found. `state` has its addresses as linked, and so has `first_loop`.
pub fn interpreter(
    runtime: RuntimeId,
    loops: Vec<Range<FileOffset>>,
    jit_frame: Option<JitFrame>,
    first_loop: u64,
    state: &impl Pod,
) -> Interpreter {
    let layout = Ok([&first_loop.to_ne_bytes(), bytemuck::bytes_of(state)].concat());
    Interpreter { runtime: runtime.0, loops, has_trampolines: false, jit_frame, layout }
}

/// The state from [`interpreter`], and what turns one of its addresses into the process's. Zero stays.
pub fn loaded<T: Pod>(layout: &[u8], first_loop: Address) -> Option<(T, impl Fn(u64) -> u64)> {
    let (linked, state) = layout.split_first_chunk()?;
    let bias = first_loop.0.wrapping_sub(u64::from_ne_bytes(*linked));
    let relocate = move |address: u64| if address == 0 { 0 } else { address.wrapping_add(bias) };
    Some((bytemuck::try_pod_read_unaligned(state).ok()?, relocate))
}

/// Of a description's length.
#[cfg(any(test, fuzzing))]
pub fn padded(bytes: &[u8]) -> Vec<u8> {
    bytes.iter().copied().chain(std::iter::repeat(0)).take(size_of::<FunctionRecord>()).collect()
}

//! Finds the native code that runs an interpreter's frames, in a file that may be stripped.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::ops::Range;

use cairn_profile::units::FileOffset;
use cairn_worker::formats::elf::Elf;

/// Code that the loop branches to this often is a part of it.
const MIN_BRANCHES: usize = 8;
const MAX_LOOP_PARTS: usize = 4;

/// A profile-guided build moves the loop's cold code elsewhere, where a stripped file has no name
/// for it. Branches lead there, and hardly to any other function.
pub fn with_cold_parts(
    elf: &Elf,
    main: Range<u64>,
    function_around: impl Fn(FileOffset) -> Option<Range<FileOffset>>,
) -> Option<Vec<Range<FileOffset>>> {
    let code = elf.layout.segment_at(main.start)?.bytes(elf.data, &main);
    let start = elf.layout.offset_of(main.start)?;
    let mut parts: Vec<(Range<FileOffset>, usize)> = Vec::new();
    let mut targets = HashMap::<_, usize>::new();
    for target in far_branches(code, main.start).filter(|target| !main.contains(target)) {
        *targets.entry(elf.layout.offset_of(target)).or_default() += 1;
    }
    for (target, count) in targets {
        let Some(target) = target else { continue };
        match parts.iter_mut().find(|(part, _)| part.contains(&target)) {
            Some((_, branches)) => *branches += count,
            None => parts.extend(function_around(target).map(|part| (part, count))),
        }
    }
    parts.sort_by_key(|(part, branches)| (Reverse(*branches), part.start));
    let cold = parts.into_iter().filter(|&(_, branches)| branches >= MIN_BRANCHES);
    let main = start..FileOffset(start.0 + code.len() as u64);
    Some([main].into_iter().chain(cold.map(|(part, _)| part)).take(MAX_LOOP_PARTS).collect())
}

/// Where each `b` leads: a conditional branch cannot reach that far.
#[cfg(target_arch = "aarch64")]
fn far_branches(code: &[u8], address: u64) -> impl Iterator<Item = u64> {
    let words = code.as_chunks().0.iter().map(|&word| i32::from_le_bytes(word));
    let branches = words.zip((0_u64..).step_by(4)).filter(|(word, _)| word >> 26 == 0b101);
    branches.map(move |(word, at)| {
        address.wrapping_add(at).wrapping_add_signed((word << 6 >> 4).into())
    })
}

/// Where each `jcc rel32` leads, and some bytes that only look like one.
#[cfg(target_arch = "x86_64")]
fn far_branches(code: &[u8], address: u64) -> impl Iterator<Item = u64> {
    code.windows(6).zip(6_u64..).filter_map(move |(bytes, end)| match *bytes {
        [0x0f, 0x80..=0x8f, a, b, c, d] => Some(
            address.wrapping_add(end).wrapping_add_signed(i32::from_le_bytes([a, b, c, d]).into()),
        ),
        _ => None,
    })
}

/// Where each `b` and `bl` leads.
#[cfg(target_arch = "aarch64")]
pub fn callees(code: &[u8], address: u64) -> impl Iterator<Item = u64> {
    let words = code.as_chunks().0.iter().map(|&word| i32::from_le_bytes(word));
    let calls = words.zip((0_u64..).step_by(4)).filter(|(word, _)| word >> 26 & 0x1f == 0b101);
    calls.map(move |(word, at)| {
        address.wrapping_add(at).wrapping_add_signed((word << 6 >> 4).into())
    })
}

/// Where each `call` and `jmp rel32` leads, and some bytes that only look like one.
#[cfg(target_arch = "x86_64")]
pub fn callees(code: &[u8], address: u64) -> impl Iterator<Item = u64> {
    code.windows(5).zip(5_u64..).filter_map(move |(bytes, end)| match *bytes {
        [0xe8 | 0xe9, a, b, c, d] => Some(
            address.wrapping_add(end).wrapping_add_signed(i32::from_le_bytes([a, b, c, d]).into()),
        ),
        _ => None,
    })
}

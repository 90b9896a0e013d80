//! Recognises CPython by the symbols that it exports, which stripping leaves. Runs in the worker.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::ops::Range;

use cairn_ebpf::runtimes::python::{ABSENT, ID};
use cairn_profile::units::FileOffset;
use cairn_worker::formats::elf::Elf;
use object::ObjectSymbol;

use super::build::{Build, Offsets, Version};
use super::layouts::VERSIONS;
use crate::profiler::runtimes::symbols::Symbols;
use cairn_worker::protocol::Interpreter;

/// The start of `_Py_DebugOffsets`, after which come the version and whether there is no GIL.
const COOKIE: &[u8] = b"xdebugpy";
/// Code that the loop branches to this often is a part of it.
const MIN_BRANCHES: usize = 8;
const MAX_LOOP_PARTS: usize = 4;

pub fn detect(
    file: &[u8],
    function_around: impl Fn(FileOffset) -> Option<Range<FileOffset>>,
) -> Option<Interpreter> {
    let refuse = |name| Some(Interpreter::without_loops(ID.0, Err(name)));
    let symbols = Symbols::parse(file)?;
    // A program that has CPython linked in may export none of it. Its full table is searched then.
    let is_linked_in = symbols.has_section(".PyRuntime");
    let exported = |name| if is_linked_in { symbols.any(name) } else { symbols.exported(name) };
    let Some(main_loop) = exported("_PyEval_EvalFrameDefault") else {
        return is_linked_in
            .then(|| refuse("a Python that is linked in and stripped".to_owned()))?;
    };

    let contents = |name| Some(symbols.contents(&exported(name)?));
    // Before 3.11, each version is known by a function that it added.
    let minor = match contents("Py_Version") {
        Some(version) => u16::from(*version.get(2)?),
        None if exported("PyIter_Send").is_some() => 10,
        None if exported("PyCMethod_New").is_some() => 9,
        None => return refuse("Python before 3.9".to_owned()),
    };
    let unsupported = |build| refuse(format!("Python 3.{minor}{build}"));
    let Some(version) = VERSIONS.iter().find(|version| version.minor == minor) else {
        return unsupported("");
    };
    if exported("_Py_MergeZeroLocalRefcount").is_some() {
        return unsupported(" without the GIL");
    }
    let build = || {
        let distance = |name| Some(exported(name)?.address().wrapping_sub(main_loop.address()));
        let addresses = main_loop.address()..main_loop.address().checked_add(main_loop.size())?;
        let build = Build {
            minor,
            offsets: offsets(version, contents("_PyRuntime")?)?,

            to_runtime: distance("_PyRuntime")?,
            to_code_type: distance("PyCode_Type")?,
        };
        let layout = Ok(build.object_bytes().and(postcard::to_stdvec(&build).ok())?);
        let loops = loops(&symbols.elf, addresses, function_around)?;
        // With `-X perf`, each function is called through one of its own.
        Some(Interpreter { runtime: ID.0, loops, has_trampolines: minor >= 12, layout })
    };
    build().or_else(|| unsupported(" in an unknown build"))
}

/// `runtime` is how `_PyRuntime` starts out.
fn offsets(version: &Version, runtime: &[u8]) -> Option<Offsets> {
    let mut offsets: Offsets = bytemuck::cast(version.layout);
    let Some(positions) = version.debug_offsets else { return Some(offsets) };
    runtime.strip_prefix(COOKIE)?;
    for (offset, position) in offsets.iter_mut().zip(bytemuck::cast::<_, Offsets>(positions)) {
        if position != ABSENT {
            let word = runtime.get(position.into()..)?.first_chunk()?;
            *offset = u64::from_ne_bytes(*word).try_into().ok()?;
        }
    }
    Some(offsets)
}

/// A profile-guided build moves the loop's cold code elsewhere, where a stripped file has no name
/// for it. Branches lead there, and hardly to any other function.
fn loops(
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

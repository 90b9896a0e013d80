//! Recognises CPython by the symbols that it exports, which stripping leaves. Runs in the worker.

use std::ops::Range;

use cairn_ebpf::runtimes::python::{ABSENT, ID};
use cairn_profile::units::FileOffset;
use object::ObjectSymbol;

use super::build::{Build, Offsets, Version};
use super::layouts::VERSIONS;
use crate::profiler::runtimes::loops::with_cold_parts;
use cairn_worker::formats::symbols::Symbols;
use cairn_worker::protocol::Interpreter;

/// The start of `_Py_DebugOffsets`, after which come the version and whether there is no GIL.
const COOKIE: &[u8] = b"xdebugpy";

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
        let loops = with_cold_parts(&symbols.elf, addresses, function_around)?;
        // With `-X perf`, each function is called through one of its own.
        Some(Interpreter {
            runtime: ID.0,
            loops,
            has_trampolines: minor >= 12,
            jit_frame: None,
            layout,
        })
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

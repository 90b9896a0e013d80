//! Names a frame that the sampler has described, with the calls that are inlined at its place.

use cairn_ebpf::runtimes::Memory as _;
use cairn_ebpf::runtimes::v8::{Description, Interrupted, OBJECT_TAG, fingerprint};
use cairn_profile::Line;

use super::code::Code;
use super::function::Function;
use super::heap::{Heap, Object};
use super::lines::LineTables;
use super::maglev;
use super::positions::{self, Position};

const MAX_INLINED: usize = 64;
/// Where a function keeps its bytecode or its baseline code, and a wrapper its function.
const FIRST_FIELD: u64 = 8;
/// An inlined call is the position of the call, and the index of the function among the literals.
const INLINING_BYTES: usize = 16;

/// A function, and a character of its script.
type Place = (Object, Option<u32>);

pub fn symbolize(
    heap: &mut Heap,
    tables: &mut LineTables,
    frame: &Description,
) -> Option<Vec<Line>> {
    if frame.kind == Description::WASM {
        return Some(vec![Line::function("[wasm]")]);
    }
    let is_compiled = frame.kind != Description::INTERPRETED && frame.code != 0;
    let is_calling = frame.kind == Description::CALLING;
    let code =
        is_compiled.then(|| Code::around(heap, frame.code - u64::from(is_calling))).flatten();
    if frame.shared == 0 && code?.kind(heap) == Some(heap.build.regexp_kind) {
        heap.memory.refresh();
        return is_same_code(heap, frame).then(|| vec![Line::function("[regexp]")]);
    }
    // The collector may move any of the objects between two reads. It will not do so twice alike.
    let mut before = heap.at_rest(|heap| read(heap, frame, code));
    let functions = (0..3).find_map(|_| {
        heap.memory.refresh();
        let now = heap.at_rest(|heap| read(heap, frame, code));
        std::mem::replace(&mut before, now).filter(|old| Some(old) == before.as_ref())
    })?;
    let lines = functions.into_iter().map(|(function, character)| {
        let mut line = |character| tables.line(heap, frame.thread, function.script, character);
        let (line, start_line) = (character.and_then(&mut line), function.start.and_then(line));
        Line { file: function.file, line, start_line, ..Line::function(function.name) }
    });
    Some(lines.collect())
}

fn is_same_code(heap: &mut Heap, frame: &Description) -> bool {
    let [first, second, ..] = heap.memory.piece(frame.code.wrapping_sub(16), 16);
    match frame.kind {
        Description::RUNNING => {
            Interrupted(frame.detail).has_fingerprint(fingerprint([first, second]))
        }
        _ => fingerprint([first, second]) == frame.detail,
    }
}

/// Whether the sampler has seen this function run, though the frame is not its own.
fn ran_without_frame(heap: &mut Heap, shared: Object, frame: &Description) -> bool {
    let (build, candidates) = (heap.build, Interrupted(frame.detail));
    frame.kind == Description::RUNNING
        && heap.object(shared, build.shared_script).is_some_and(|script| {
            candidates.may_be(build.sampler_layout().identity(heap.memory, shared.0, script.0))
        })
}

/// The innermost call first.
fn read(
    heap: &mut Heap,
    frame: &Description,
    code: Option<Code>,
) -> Option<Vec<(Function, Option<u32>)>> {
    let shared = Some(Object(frame.shared)).filter(|_| frame.shared != 0);
    let code = code.filter(|_| is_same_code(heap, frame));
    let mut places = code.and_then(|code| optimised(heap, code, frame)).unwrap_or_default();
    let callee = places.last().map(|outer| outer.0).filter(|&outer| Some(outer) != shared);
    let is_unsure = callee.is_some_and(|callee| !ran_without_frame(heap, callee, frame));
    if is_unsure {
        places.clear();
    }
    if let Some(shared) = shared
        && places.last().is_none_or(|outer| outer.0 != shared)
    {
        let character = match code {
            Some(code) => baseline(heap, shared, code),
            None if frame.kind == Description::INTERPRETED => interpreted(heap, shared, frame),
            None => None,
        };
        places.push((shared, character));
    }
    let functions =
        places.into_iter().map(|(shared, at)| Some((Function::read(heap, shared)?, at)));
    let mut functions: Vec<_> = functions.collect::<Option<_>>()?;
    let (outer, layout) = (&functions.last()?.0, heap.build.sampler_layout());
    let is_same = |it: Object| layout.identity(heap.memory, it.0, outer.script.0) == frame.identity;
    shared.is_none_or(is_same).then_some(())?;
    // Only code that was interrupted can lack a frame, and so be seen in its caller's.
    if is_unsure && frame.kind == Description::RUNNING {
        functions.insert(0, (Function::unknown(outer.script), None));
    }
    Some(functions)
}

fn bytecode_of(heap: &mut Heap, shared: Object) -> Option<Object> {
    let (build, data) = (heap.build, heap.object(shared, FIRST_FIELD)?);
    match heap.is(data, build.code_type) {
        true => heap.typed(data, build.code_data, build.bytecode_type),
        false => heap.is(data, build.bytecode_type).then_some(data),
    }
}

fn in_bytecode(heap: &mut Heap, bytecode: Object, offset: u32) -> Option<u32> {
    let table = heap.object(bytecode, heap.build.bytecode_positions)?;
    positions::find(&heap.byte_array(table)?, heap.build.has_position_flags, offset)?.character()
}

fn interpreted(heap: &mut Heap, shared: Object, frame: &Description) -> Option<u32> {
    let bytecode = bytecode_of(heap, shared).filter(|bytecode| bytecode.0 == frame.code)?;
    let offset =
        frame.detail.wrapping_add(OBJECT_TAG).checked_sub(heap.build.bytecode_data.into())?;
    in_bytecode(heap, bytecode, offset.try_into().ok()?)
}

fn baseline(heap: &mut Heap, shared: Object, code: Code) -> Option<u32> {
    let bytecode = bytecode_of(heap, shared).filter(|&it| code.data(heap) == Some(it))?;
    let (table, bytes) = (code.table(heap)?, heap.bytes_from(bytecode, heap.build.bytecode_data)?);
    let offset =
        positions::baseline_bytecode(&table, &bytes, &heap.build.bytecode_sizes, code.offset)?;
    in_bytecode(heap, bytecode, offset)
}

/// `None` if the code is not optimised.
fn optimised(heap: &mut Heap, code: Code, frame: &Description) -> Option<Vec<Place>> {
    let build = heap.build;
    let data = code.data(heap).filter(|&data| !heap.is(data, build.bytecode_type))?;
    let mut outer = heap.object_at(data, build.deopt_shared)?;
    if heap.type_of(outer) == build.shared_wrapper_type {
        outer = heap.object(outer, FIRST_FIELD)?;
    }
    heap.is(outer, build.shared_type).then_some(())?;
    let is_maglev = code.kind(heap).is_some_and(|kind| Some(kind) == build.maglev_kind);
    let places = match is_maglev && frame.kind == Description::CALLING {
        true => translated(heap, code, data)
            .filter(|places| places.last().is_some_and(|it| it.0 == outer)),
        false => inlined_calls(heap, code, data, outer),
    };
    Some(places.unwrap_or_else(|| vec![(outer, None)]))
}

fn translated(heap: &mut Heap, code: Code, data: Object) -> Option<Vec<Place>> {
    let frames = maglev::frames(heap, code, data).filter(|frames| frames.len() <= MAX_INLINED)?;
    let literals = heap.object_at(data, heap.build.deopt_literals)?;
    let place = |(literal, offset): (u64, Option<u32>)| {
        let shared = heap.object_at(literals, literal)?;
        let bytecode = bytecode_of(heap, shared).zip(offset);
        Some((shared, bytecode.and_then(|(bytecode, offset)| in_bytecode(heap, bytecode, offset))))
    };
    frames.into_iter().rev().map(place).collect()
}

fn inlined_calls(heap: &mut Heap, code: Code, data: Object, outer: Object) -> Option<Vec<Place>> {
    let build = heap.build;
    // A frame that waits to be deoptimised returns to an exit at the code's end, far from its call.
    let exits = heap.element(data, u64::from(build.deopt_inlinings) + 1)?;
    let exits = u32::try_from(heap.integer(data, exits)?).unwrap_or(u32::MAX);
    (code.offset + 1 < exits || exits == 0).then_some(())?;
    let mut position = positions::find(&code.table(heap)?, build.has_position_flags, code.offset)?;
    let mut places = Vec::new();
    while let Some(inlining) = position.inlining() {
        (places.len() < MAX_INLINED).then_some(())?;
        let inlinings = heap.object_at(data, build.deopt_inlinings)?;
        let inlinings = heap.byte_array(inlinings)?;
        let entry = inlinings.as_chunks::<INLINING_BYTES>().0.get(inlining)?;
        let [call, literal]: [u64; 2] = bytemuck::cast(*entry);
        let literals = heap.object_at(data, build.deopt_literals)?;
        // A function that is inlined into itself has no literal.
        let shared = match u32::try_from(literal as i32) {
            Ok(index) => heap.object_at(literals, index)?,
            Err(_) => outer,
        };
        places.push((shared, position.character()));
        position = Position(call);
    }
    places.push((outer, position.character()));
    Some(places)
}

//! Names a frame that the sampler has described, with the calls that are inlined at its place.

use cairn_ebpf::runtimes::hotspot::{Description, Method};
use cairn_profile::Line;

use super::layout::{Layout, Part};
use super::method;
use crate::profiler::runtimes::vm::{Memory, while_unchanged};

/// The compilers inline 15 deep, and more through method handles.
const MAX_INLINED: usize = 128;

pub fn symbolize(layout: &Layout, memory: &mut Memory, frame: &Description) -> Option<Vec<Line>> {
    let position = Some(frame.position).filter(|&it| it != Description::NO_POSITION);
    match frame.kind {
        Description::STUB => Some(vec![Line::function(memory.c_string(frame.subject)?)]),
        Description::ABSENT => {
            Method::read(memory, &layout.jvm.methods, frame.subject);
            None
        }
        Description::INTERPRETED => while_unchanged(
            memory,
            |memory| {
                Method::read(memory, &layout.jvm.methods, frame.subject).identity == frame.identity
            },
            |memory| Some(vec![method::line(layout, memory, frame.subject, position)?]),
        ),
        // A compilation's ID never comes back, so one check afterwards will do.
        _ => {
            let inlined = position.and_then(|offset| inlined_calls(layout, memory, frame, offset));
            let outer = || Some(vec![method::line(layout, memory, frame.subject, None)?]);
            let lines = inlined.or_else(outer)?;
            memory.refresh();
            is_still_there(layout, memory, frame)?.then_some(lines)
        }
    }
}

/// Compiled code keeps the classes that it has inlined from being unloaded before itself.
fn is_still_there(layout: &Layout, memory: &mut Memory, frame: &Description) -> Option<bool> {
    let (at, block) = (&layout.jvm.blobs, frame.block);
    let now = (memory.get::<u8>(block, at.is_used)?, memory.get::<u32>(block, at.compile_id)?);
    Some(now == (1, frame.identity as u32) && memory.pointer(block, at.method)? == frame.subject)
}

/// `None` if the debug information does not say what the code at `offset` is.
fn inlined_calls(
    layout: &Layout,
    memory: &mut Memory,
    frame: &Description,
    offset: u32,
) -> Option<Vec<Line>> {
    let info = &layout.debug_info;
    let scopes = locate(layout, memory, frame.block, info.scopes)?;
    let methods = locate(layout, memory, frame.block, info.methods)?;
    let (mut scope, mut lines) = (innermost_scope(layout, memory, frame, offset)?, Vec::new());
    while scope != 0 && lines.len() < MAX_INLINED {
        // The last two count from one. An index of zero is the method's entry.
        let [caller, number, index] = {
            let mut bytes = memory.stream(scopes.wrapping_add(scope.into()));
            [(); 3].map(|()| layout.encoding.unsigned(&mut bytes))
        };
        let method = memory.pointer(methods, 8 * u64::from(number?.checked_sub(1)?))?;
        // Lower still are the states of a method's exit, which wrap around.
        let index = Some(index?.saturating_sub(1)).filter(|&index| index < 1 << 16);
        lines.push(method::line(layout, memory, method, index)?);
        scope = caller?;
        if scope == 0 {
            return (method == frame.subject).then_some(lines);
        }
    }
    None
}

/// A record describes the code up to its offset. A call has one at its return address, unless it
/// calls a stub that never looks at the stack.
fn innermost_scope(
    layout: &Layout,
    memory: &mut Memory,
    frame: &Description,
    offset: u32,
) -> Option<u32> {
    let info = &layout.debug_info;
    let [start, end] = info.records.map(|part| locate(layout, memory, frame.block, part));
    let (start, stride) = (start?, u64::from(info.record_bytes));
    let count = end?.checked_sub(start)?.checked_div(stride)?;
    let wanted = i64::from(offset) + i64::from(frame.kind == Description::RUNNING);
    let mut offset_of = |index: u64| memory.get::<i32>(start + index * stride, info.record_offset);
    let (mut low, mut high) = (0, count);
    while low < high {
        let middle = low + (high - low) / 2;
        (low, high) = match i64::from(offset_of(middle)?) < wanted {
            true => (middle + 1, high),
            false => (low, middle),
        };
    }
    let is_exact = i64::from(offset_of((low < count).then_some(low)?)?) == wanted;
    let scope = memory.get(start + low * stride, info.record_scope)?;
    (is_exact || layout.jvm.has_exact_leaves == 1).then_some(scope)
}

fn locate(layout: &Layout, memory: &mut Memory, block: u64, part: Part) -> Option<u64> {
    let blob = block.wrapping_add(layout.jvm.blobs.blob.into());
    let base = part.pointer.map_or(Some(blob), |field| memory.pointer(block, field))?;
    let offset: u32 = part.offset.map_or(Some(0), |field| memory.get(block, field))?;
    let short: u16 = part.short_offset.map_or(Some(0), |field| memory.get(block, field))?;
    Some(base.wrapping_add(u64::from(offset) + u64::from(short)))
}

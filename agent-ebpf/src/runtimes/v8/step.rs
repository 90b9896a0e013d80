//! Steps out of one frame of V8's, by its frame pointer.

use bytemuck::Zeroable;
use cairn_ebpf::runtimes::v8::{Description, Interrupted, Layout, OBJECT_TAG, field, fingerprint};
use cairn_ebpf::runtimes::{CodeKind, Memory, VmFrame};
use cairn_ebpf::unwind::ends_in_call;

use crate::arch::{HAS_LINK_REGISTER, LINK_REGISTER};
use crate::helpers::{UserMemory, thread_key};
use crate::scratch::Scratch;
use crate::vm::{Outcome, describe, follow_frame_pointer};

// In words below the frame pointer.
/// A context, or twice the type of a frame that is not JavaScript's.
const CONTEXT_OR_TYPE: u64 = 1;
const FUNCTION: u64 = 2;
const BYTECODE_ARRAY: u64 = 4;
const BYTECODE_OFFSET: u64 = 5;

/// Where the interpreter keeps the last two of those while it runs.
const BYTECODE_REGISTERS: [usize; 2] = if HAS_LINK_REGISTER { [20, 19] } else { [12, 9] };

/// Has the function that is being called, until that has made its frame.
const FUNCTION_REGISTER: usize = if HAS_LINK_REGISTER { 1 } else { 5 };
/// What an epilogue pops before it returns: the frame pointer, and the link register if there is one.
const POPPED_WORDS: u64 = if HAS_LINK_REGISTER { 2 } else { 1 };

#[repr(C)]
pub struct Walk {
    /// The last objects that have passed for what they should be. Within one sample they stay so.
    shared_map: u64,
    script: u64,
    frame: Description,
}

impl Walk {
    #[inline(always)]
    pub fn begin(&mut self) {
        (self.shared_map, self.script) = (OBJECT_TAG, OBJECT_TAG);
    }
}

#[inline(never)]
pub fn step(scratch: &mut Scratch, kind: CodeKind) -> Outcome {
    let has_called = scratch.header.registers.has_called();
    let [ip, ..] = scratch.header.registers.position();
    scratch.runtimes.v8.frame = Description::zeroed();
    let marker = slot(scratch, CONTEXT_OR_TYPE);
    let has_function = marker & OBJECT_TAG != 0 && identify(scratch);
    scratch.vm.frame = if kind == CodeKind::Generated {
        let wasm_frames = scratch.vm.entry.state::<Layout>().wasm_frames;
        if marker < 128 && marker & OBJECT_TAG == 0 && wasm_frames >> (marker / 2) & 1 == 1 {
            scratch.runtimes.v8.frame.kind = Description::WASM;
        } else {
            in_compiled_code(scratch, ip, has_called);
            if !has_called {
                note_candidates(scratch);
            }
        }
        let code = describe_frame(scratch);
        match scratch.runtimes.v8.frame.shared {
            0 => VmFrame::labelled(code),
            _ => VmFrame::function(code),
        }
    } else if !has_function {
        VmFrame::NATIVE
    } else if has_called {
        let offset = slot(scratch, BYTECODE_OFFSET);
        if offset as u32 == 0 {
            in_bytecode(scratch, offset >> 32);
        }
        VmFrame::function(describe_frame(scratch))
    } else {
        in_caller_of_builtin(scratch);
        VmFrame::native_in(describe_frame(scratch))
    };
    follow_frame_pointer(scratch)
}

/// Zero if the frame does not reach that far yet.
#[inline(always)]
fn slot(scratch: &mut Scratch, slot: u64) -> u64 {
    let [_, sp, fp] = scratch.header.registers.position();
    let address = fp.wrapping_sub(8 * slot);
    if address < sp { 0 } else { scratch.window.word(address) }
}

/// Notes the frame's function, and returns whether it may be one of a script's.
///
/// An object has no map while the collector moves it, or if its page cannot be read. Nothing is noted
/// then, and the frame becomes `[unknown]` rather than vanish among the native ones.
#[inline(never)]
fn identify(scratch: &mut Scratch) -> bool {
    let function = slot(scratch, FUNCTION);
    let (layout, walk): (&Layout, _) = (scratch.vm.entry.state(), &mut scratch.runtimes.v8);
    let memory = &mut UserMemory;
    let shared = field(memory, function, layout.function_shared);
    let map = field(memory, shared, 0);
    if map != walk.shared_map && field(memory, map, layout.map_type) as u16 != layout.shared_type {
        return function & OBJECT_TAG != 0 && map & OBJECT_TAG == 0;
    }
    walk.shared_map = map;
    let script = field(memory, shared, layout.shared_script);
    if script != walk.script && layout.type_of(memory, script) != layout.script_type {
        return field(memory, script, 0) & OBJECT_TAG == 0;
    }
    walk.script = script;
    (walk.frame.shared, walk.frame.identity) = (shared, layout.identity(memory, shared, script));
    walk.frame.thread = thread_key();
    true
}

#[inline(never)]
fn in_compiled_code(scratch: &mut Scratch, ip: u64, has_called: bool) {
    let [first, second, ..] = UserMemory.piece(ip.wrapping_sub(16), 16);
    if !has_called || ends_in_call(second) {
        let frame = &mut scratch.runtimes.v8.frame;
        frame.kind = if has_called { Description::CALLING } else { Description::RUNNING };
        (frame.code, frame.detail) = (ip, fingerprint([first, second]));
        frame.thread = thread_key();
    }
}

#[inline(never)]
fn note_candidates(scratch: &mut Scratch) {
    // What a frame has left below the stack pointer stays there until the function returns.
    let [_, sp, fp] = scratch.header.registers.position();
    let left_frame = if sp == fp { fp } else { sp.wrapping_sub(8 * POPPED_WORDS) };
    let called = identity_of(scratch, scratch.register(FUNCTION_REGISTER));
    let left = identity_of(scratch, UserMemory.word(left_frame.wrapping_sub(8 * FUNCTION)));
    let frame = &mut scratch.runtimes.v8.frame;
    frame.detail = Interrupted::new(frame.detail, [called, left]).0;
}

/// Zero unless this is a function.
#[inline(never)]
fn identity_of(scratch: &Scratch, function: u64) -> u64 {
    let (layout, memory): (&Layout, _) = (scratch.vm.entry.state(), &mut UserMemory);
    let shared = field(memory, function, layout.function_shared);
    if layout.type_of(memory, shared) != layout.shared_type {
        return 0;
    }
    let script = field(memory, shared, layout.shared_script);
    layout.identity(memory, shared, script)
}

#[inline(always)]
fn in_bytecode(scratch: &mut Scratch, offset: u64) {
    let array = slot(scratch, BYTECODE_ARRAY);
    let frame = &mut scratch.runtimes.v8.frame;
    (frame.code, frame.detail) = (array, offset);
}

/// A builtin with no frame was interrupted, so the frame is its caller's. The registers say where
/// that is, if the builtin has left them alone. The agent checks that the place is in the function.
#[inline(always)]
fn in_caller_of_builtin(scratch: &mut Scratch) {
    let [array, offset] = BYTECODE_REGISTERS;
    let (array, offset) = (scratch.register(array), scratch.register(offset));
    if array != 0 && array == slot(scratch, BYTECODE_ARRAY) && offset < 1 << 24 {
        return in_bytecode(scratch, offset);
    }
    let return_address = match HAS_LINK_REGISTER {
        true => scratch.register(LINK_REGISTER),
        false => scratch.window.word(scratch.header.registers.stack_pointer()),
    };
    if crate::vm::kind_of(scratch, return_address) == CodeKind::Generated {
        in_compiled_code(scratch, return_address, true);
    }
}

#[inline(always)]
fn describe_frame(scratch: &mut Scratch) -> cairn_ebpf::runtimes::CodeId {
    scratch.vm.description.words = bytemuck::cast(scratch.runtimes.v8.frame);
    describe(scratch)
}

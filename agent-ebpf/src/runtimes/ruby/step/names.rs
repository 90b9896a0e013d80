//! Reads the names of a frame's method and class. The collector moves objects, so each one's type is
//! checked.

use core::ops::ControlFlow;

use cairn_ebpf::runtimes::ruby::{Ruby, SINGLETON};
use cairn_ebpf::runtimes::{Memory, Part};

use crate::functions::read_name;
use crate::helpers::{UserMemory, repeat};
use crate::scratch::Scratch;

// An object begins with its flags, which have its type.
const TYPE: u64 = 0x1f;
const CLASSES: [u64; 2] = [2, 3];
const STRING: u64 = 5;
const ARRAY: u64 = 7;
const INTERNAL: u64 = 0x1a;
/// Set in a string whose text lies elsewhere, and in an array whose elements do not.
const STORAGE: u64 = 1 << 13;

// The kinds of internal object.
const SPECIAL_VARIABLES: u64 = 2;
const METHOD_ENTRY: u64 = 6;
pub const CODE: u64 = 7;

/// Set in an environment that is not a block's.
const IS_OUTERMOST: u64 = 2;
const MAX_NESTED_BLOCKS: u32 = 32;
/// In a method's definition: it is neither written in Ruby nor in C.
const OTHER_DEFINITIONS: u64 = 0xe;
/// The table of symbols is an array of arrays, each with this many pairs of a name and a symbol.
const IDS_PER_ARRAY: u64 = 512;

#[inline(always)]
pub fn is_internal(flags: u64, kind: u64) -> bool {
    flags & TYPE == INTERNAL && flags >> 12 & 0xf == kind
}

/// Returns whether the function has a name.
#[inline(always)]
pub fn of_c_function(scratch: &mut Scratch) -> bool {
    let definition = of_class(scratch);
    let ruby: &Ruby = scratch.interpreter.entry.state.get();
    let id = UserMemory.field(definition, ruby.layout.definition_id);
    let index = if id > ruby.layout.last_operator.into() { id >> 4 } else { id };
    let names = element(UserMemory.word(ruby.symbols), index / IDS_PER_ARRAY);
    let name = element(names, index % IDS_PER_ARRAY * 2);
    scratch.interpreter.function.record.first_line = 0;
    read(scratch, Part::Function, name);
    read(scratch, Part::File, 0);
    id != 0 && name != 0
}

/// Reads the name of the class whose method the frame is in. Returns that method's definition.
#[inline(never)]
pub fn of_class(scratch: &mut Scratch) -> u64 {
    find_method(scratch);
    let (at, memory) = (&scratch.interpreter.entry.state.get::<Ruby>().layout, &mut UserMemory);
    let (mut definition, mut class) = (0, 0);
    if scratch.runtimes.ruby.has_method == 1 {
        definition = scratch.interpreter.object.field(at.entry_definition);
        if at.class_path != 0 && memory.word(definition) & OTHER_DEFINITIONS == 0 {
            class = scratch.interpreter.object.field(at.entry_owner);
        }
    }
    if scratch.interpreter.function.needs(Part::Scope, class) {
        let mut flags = if class == 0 { 0 } else { memory.word(class) };
        let is_singleton = flags & u64::from(at.singleton_flag) != 0;
        if is_singleton {
            class = memory.field(class, at.class_attached);
            flags = memory.word(class);
        }
        let is_class = CLASSES.contains(&(flags & TYPE));
        let name = if is_class { memory.field(class, at.class_path) } else { 0 };
        scratch.interpreter.function.record.kind = if is_singleton { SINGLETON } else { 0 };
        read_anew(scratch, Part::Scope, name);
    }
    definition
}

/// An environment has the method two words below it, and that of the enclosing code one word below.
/// The method's entry is left in the interpreter's `object`.
#[inline(always)]
fn find_method(scratch: &mut Scratch) {
    scratch.runtimes.ruby.has_method = 0;
    repeat(MAX_NESTED_BLOCKS, |_| {
        let (interpreter, walk) = (&mut scratch.interpreter, &mut scratch.runtimes.ruby);
        let (at, object) = (&interpreter.entry.state.get::<Ruby>().layout, &mut interpreter.object);
        let [_, environments] = &mut interpreter.blocks;
        environments.read_to(walk.environment.wrapping_sub(16), 16);
        let entry = environments.field(0);
        if entry != 0 {
            object.read_to(entry, at.entry_owner);
            if is_internal(object.field(0), SPECIAL_VARIABLES) && object.field(8) != 0 {
                object.read_to(object.field(8), at.entry_owner);
            }
            if is_internal(object.field(0), METHOD_ENTRY) {
                walk.has_method = 1;
                return ControlFlow::Break(());
            }
        }
        walk.environment = environments.field(8) & !3;
        let flags = environments.field(16);
        if flags & IS_OUTERMOST == 0 && flags != 0 {
            ControlFlow::Continue(())
        } else {
            ControlFlow::Break(())
        }
    });
}

/// Zero if there is none.
#[inline(never)]
fn element(array: u64, index: u64) -> u64 {
    let [flags, _, length, _] = UserMemory.piece(array, 24);
    let (length, elements) = match flags & STORAGE {
        0 => (length, UserMemory.field(array, 32)),
        _ => (flags >> 15 & 0x7f, array.wrapping_add(16)),
    };
    let is_there = flags & TYPE == ARRAY && index < length;
    if is_there { UserMemory.word(elements.wrapping_add(8 * index)) } else { 0 }
}

#[inline(always)]
pub fn read(scratch: &mut Scratch, part: Part, string: u64) {
    if scratch.interpreter.function.needs(part, string) {
        read_anew(scratch, part, string);
    }
}

/// A path may be an array, of itself and of where its links lead.
#[inline(never)]
fn read_anew(scratch: &mut Scratch, part: Part, mut string: u64) {
    let at = &scratch.interpreter.entry.state.get::<Ruby>().layout;
    let object = &mut scratch.interpreter.function.string;
    object.read_ahead(string, at.string_pointer);
    if object.field(0) & TYPE == ARRAY {
        string = element(string, 0);
        object.read_ahead(string, at.string_pointer);
    }
    let flags = object.field(0);
    let (mut text, mut length) = (object.field(at.string_pointer), object.field(at.string_length));
    if flags & STORAGE == 0 {
        text = string.wrapping_add(at.string_embedded.into());
        if at.string_embedded == at.string_length {
            length = flags >> 14 & 0x1f;
        }
    }
    read_name(part as u32, text, if flags & TYPE == STRING { length } else { 0 });
}

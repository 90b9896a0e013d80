//! What the sampler needs to step through V8's frames, and what it says of their code.

// A part of the BPF programs, which declare it. Naming it here lets rustfmt find it.
#[cfg(false)]
mod step;

use bytemuck::{Pod, Zeroable};

use super::{Memory, RuntimeId};
use crate::sampling::mix;

pub const ID: RuntimeId = RuntimeId(2);

/// The low bit of a pointer to an object. A small integer has it clear, and its value in the top half.
pub const OBJECT_TAG: u64 = 1;

/// Named `object_field`. `shared` is V8's `SharedFunctionInfo`: what all closures of a function share.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Layout {
    /// Bit `n` is set if a frame of type `n` is WebAssembly's.
    pub wasm_frames: u64,
    pub map_type: u16,
    pub function_shared: u16,
    pub shared_script: u16,
    /// The function's number within its script.
    pub shared_number: u16,
    pub script_id: u16,
    pub shared_type: u16,
    pub script_type: u16,
    pub padding: u16,
}

impl Layout {
    /// The instance type of an object.
    #[inline(always)]
    pub fn type_of(&self, memory: &mut impl Memory, object: u64) -> u16 {
        let map = field(memory, object, 0);
        field(memory, map, self.map_type) as u16
    }

    /// The ID of a function's script in the top half, and its number there. The collector moves a
    /// function, and gives its place to others, but never gives out these numbers again.
    #[inline(always)]
    pub fn identity(&self, memory: &mut impl Memory, shared: u64, script: u64) -> u64 {
        let number = field(memory, shared, self.shared_number) as u32;
        field(memory, script, self.script_id) | u64::from(number)
    }
}

/// Zero unless `object` is one.
#[inline(always)]
pub fn field(memory: &mut impl Memory, object: u64, offset: u16) -> u64 {
    if object & OBJECT_TAG == 0 { 0 } else { memory.field(object - OBJECT_TAG, offset) }
}

/// Tells compiled code from what has been at its address before, by the 16 bytes up to `ip`.
#[inline(always)]
pub fn fingerprint(before: [u64; 2]) -> u64 {
    mix(mix(0, before[0]), before[1])
}

/// Tells interrupted code from what has been at its address before.
///
/// While a function makes its frame or leaves it, the frame does not say which function runs, and many
/// functions have the same code there. So this also has a digest of the [`Layout::identity`] of each
/// function that it may be: the one that was called last, and the one whose frame was left last.
#[derive(Clone, Copy)]
pub struct Interrupted(pub u64);

impl Interrupted {
    #[inline(always)]
    pub fn new(fingerprint: u64, [called, left]: [u64; 2]) -> Self {
        Self(fingerprint >> 40 << 40 | Self::digest(called) << 20 | Self::digest(left))
    }

    pub fn has_fingerprint(self, fingerprint: u64) -> bool {
        self.0 >> 40 == fingerprint >> 40
    }

    pub fn may_be(self, identity: u64) -> bool {
        [self.0 >> 20, self.0].iter().any(|it| it & 0xf_ffff == Self::digest(identity))
    }

    #[inline(always)]
    fn digest(identity: u64) -> u64 {
        mix(0, identity) >> 44
    }
}

/// One frame, as the sampler describes it.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Description {
    /// One of the constants below.
    pub kind: u32,
    /// Each worker thread numbers its scripts by itself.
    pub thread: u32,
    /// The function in the frame, or zero if it has none.
    pub shared: u64,
    /// [`Layout::identity`]
    pub identity: u64,
    /// The address in compiled code, or that of the bytecode's array. Zero if it is not known.
    pub code: u64,
    /// For compiled code its [`fingerprint`], or an [`Interrupted`] if it is running. Otherwise the
    /// distance from the array's pointer to the bytecode.
    pub detail: u64,
}

impl Description {
    pub const INTERPRETED: u32 = 0;
    /// Compiled code, at a return address.
    pub const CALLING: u32 = 1;
    /// Compiled code that was interrupted. If it had no frame then, `shared` is its caller.
    pub const RUNNING: u32 = 2;
    pub const WASM: u32 = 3;
}

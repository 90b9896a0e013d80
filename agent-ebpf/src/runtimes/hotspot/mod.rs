//! What the sampler needs to step through HotSpot's frames, and what it says of their code.

pub mod aarch64;
mod method;
// A part of the BPF programs, which declare it. Naming it here lets rustfmt find it.
#[cfg(false)]
mod step;
pub mod x86_64;

use bytemuck::{Pod, Zeroable};

use super::RuntimeId;
#[cfg(any(target_arch = "aarch64", bpf_target_arch = "aarch64"))]
pub use aarch64 as arch;
pub use method::{Method, MethodLayout};
#[cfg(any(target_arch = "x86_64", bpf_target_arch = "x86_64"))]
pub use x86_64 as arch;

pub const ID: RuntimeId = RuntimeId(1);

/// A block's header and the fields of its blob lie within this many bytes.
pub const HEADER_BYTES: usize = 512;
/// The end of a prologue, in which it makes the frame.
pub const PROLOGUE_BYTES: usize = 64;

/// One process's VM.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Jvm {
    /// Those that it lacks are empty.
    pub heaps: [CodeHeap; 4],
    /// An address in the interpreter.
    pub interpreter: u64,
    /// Where Java code that C++ has called returns to.
    pub call_stub_return: u64,
    pub blobs: BlobLayout,
    pub methods: MethodLayout,
    /// A heap's segments have two to the power of this many bytes.
    pub segment_shift: u16,
    /// How many words below the frame pointer an interpreted frame keeps its bytecode pointer.
    pub bcp_slot: u16,
    /// 1 if compiled code has debug information for every instruction, and not only for safepoints.
    pub has_exact_leaves: u16,
    pub padding: [u16; 1],
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct CodeHeap {
    pub start: u64,
    pub end: u64,
    /// A byte for each segment: how many to go back towards the start of its block.
    pub segment_map: u64,
}

/// A code heap consists of blocks, each with a header and then a blob. These offsets are from the
/// start of the block.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct BlobLayout {
    pub is_used: u16,
    pub blob: u16,
    pub size: u16,
    pub name: u16,
    pub header_size: u16,
    pub frame_words: u16,
    pub frame_complete: u16,
    /// Where the code begins: an address if `code_is_address`, else an offset from the blob.
    pub code: u16,
    pub code_is_address: u16,
    /// The `header_size` of a compiled method, which alone has the fields below.
    pub nmethod_bytes: u16,
    pub method: u16,
    pub compile_id: u16,
    pub stubs: u16,
    pub original_pc: u16,
    /// How much of a block must be read for all these.
    pub bytes: u16,
}

/// One frame, as the sampler describes it.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Description {
    /// One of the constants below.
    pub kind: u32,
    /// The bytecode's index or the offset in the compiled code, or [`Self::NO_POSITION`].
    pub position: u32,
    /// The address of the `Method`, or of a stub's name.
    pub subject: u64,
    /// [`Method::identity`], or the ID of the compilation.
    pub identity: u64,
    /// For compiled code, its block.
    pub block: u64,
    pub padding: u64,
}

impl Description {
    pub const INTERPRETED: u32 = 0;
    /// Compiled code, at a return address.
    pub const CALLING: u32 = 1;
    /// Compiled code that was interrupted.
    pub const RUNNING: u32 = 2;
    pub const STUB: u32 = 3;
    /// No frame, but a method that the sampler could not read. The agent's read pages it in.
    pub const ABSENT: u32 = 4;

    pub const NO_POSITION: u32 = u32::MAX;
}

/// How much of its frame compiled code has on the stack at one instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Extent {
    /// From the stack pointer to the caller's.
    pub bytes: u64,
    /// Whether the caller's frame pointer is saved in it. If not, it is still in its register, and
    /// so is the return address on a machine with a link register.
    pub has_link: bool,
}

impl Extent {
    /// The code is not as expected.
    pub const UNKNOWN: Self = Self { bytes: u64::MAX, has_link: false };

    #[inline(always)]
    pub const fn linked(bytes: u64) -> Self {
        Self { bytes, has_link: true }
    }

    #[inline(always)]
    pub const fn unlinked(bytes: u64) -> Self {
        Self { bytes, has_link: false }
    }
}

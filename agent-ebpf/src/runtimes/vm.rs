//! What all VMs have in common: how the sampler is told of one, and how it sends their frames.
//!
//! The sampler does not read names. It *describes* a frame by a few addresses and by values that
//! change if the memory there is put to another use. The agent reads the names at once, and believes
//! them if those values are still the same afterwards.

use bytemuck::{Pod, Zeroable};

use super::{CodeId, RuntimeId, State};
use crate::tracking::Span;

/// The most frames that are scouted for one cold sample.
pub const MAX_SCOUTED_FRAMES: usize = 1024;

/// Says that a process runs a VM, and which code is the VM's to unwind.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct VmEntry {
    pub runtime: RuntimeId,
    /// The ID of the file that holds the VM.
    pub file: u32,
    /// The addresses of the code that it generates, if that has a fixed place.
    pub code: Span,
    /// Otherwise all code outside files is the VM's, and so are these offsets in its file.
    pub builtins: Span,
    state: State,
}

impl VmEntry {
    pub fn new<T: Pod>(runtime: RuntimeId, state: &T) -> Self {
        Self { runtime, state: State::new(state), ..Self::zeroed() }
    }

    #[inline(always)]
    pub fn state<T: Pod>(&self) -> &T {
        self.state.get()
    }
}

/// Follows a `DescriptionHeader` whose runtime is a VM. The header's ID is a hash of it.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct VmDescription {
    pub pid: u64,
    pub words: DescriptionWords,
}

/// In a layout of the runtime's own.
pub type DescriptionWords = [u64; 5];

/// What a VM's step makes of one frame: a [`CodeId`], the frame's address, both or neither.
///
/// Among a record's native frames, it is told from an address by its top bit.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Pod, Zeroable)]
pub struct VmFrame(pub u64);

impl VmFrame {
    const MARK: u64 = 1 << 63;
    const HAS_ADDRESS: u64 = 1 << 62;
    const IS_LABEL: u64 = 1 << 61;
    const IS_OUTERMOST: u64 = 1 << 60;

    /// Glue that the stack does not show.
    pub const HIDDEN: Self = Self(Self::MARK);
    /// Code that is named by its address.
    pub const NATIVE: Self = Self(Self::MARK | Self::HAS_ADDRESS);

    #[inline(always)]
    pub const fn function(code: CodeId) -> Self {
        Self(Self::MARK | code.bits())
    }

    /// Code with no frame of its own, which is named by its address, and then its caller.
    #[inline(always)]
    pub const fn native_in(caller: CodeId) -> Self {
        Self(Self::NATIVE.0 | caller.bits())
    }

    /// Code that is named by its address if a perf map has it, and else by the label.
    #[inline(always)]
    pub const fn labelled(label: CodeId) -> Self {
        Self(Self::NATIVE.0 | Self::IS_LABEL | label.bits())
    }

    /// The same, as the first frame on a stack of the VM's own.
    #[inline(always)]
    pub const fn outermost(self) -> Self {
        Self(self.0 | Self::IS_OUTERMOST)
    }

    #[inline(always)]
    pub const fn is_outermost(self) -> bool {
        self.0 & Self::IS_OUTERMOST != 0
    }

    pub const fn from_word(word: u64) -> Option<Self> {
        if word & Self::MARK == 0 { None } else { Some(Self(word)) }
    }

    #[inline(always)]
    pub const fn code(self) -> CodeId {
        CodeId::from_bits(self.0)
    }

    #[inline(always)]
    pub const fn has_address(self) -> bool {
        self.0 & Self::HAS_ADDRESS != 0
    }

    #[inline(always)]
    pub const fn is_label(self) -> bool {
        self.0 & Self::IS_LABEL != 0
    }
}

/// Whose a piece of code is to unwind.
#[repr(u8)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CodeKind {
    /// The unwind rules'.
    Native,
    /// The VM's, which generated it.
    Generated,
    /// The VM's, in its file.
    Builtin,
}

/// A VM's frame that lies beyond the point at which a sample went cold.
///
/// The agent finishes a cold sample from a copy of its stack, when the VM's objects may have moved.
/// So the sampler *scouts* ahead by frame pointers, and notes what it makes of the VM's frames. The
/// agent uses a note only if its own walk, by the true rules, comes to that very frame.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct ScoutedFrame {
    pub ip: u64,
    pub sp: u64,
    pub fp: u64,
    /// A [`VmFrame`], with the [`CodeKind`] that the sampler assumed in the bits that it leaves free.
    /// After one that is not native comes its caller, if that was found.
    packed: u64,
}

impl ScoutedFrame {
    const KIND_SHIFT: u32 = 56;

    #[inline(always)]
    pub const fn new([ip, sp, fp]: [u64; 3]) -> Self {
        Self { ip, sp, fp, packed: 0 }
    }

    #[inline(always)]
    pub const fn set(&mut self, kind: CodeKind, frame: VmFrame) {
        self.packed = frame.0 | (kind as u64) << Self::KIND_SHIFT;
    }

    pub const fn frame(&self) -> VmFrame {
        VmFrame(self.packed & !(3 << Self::KIND_SHIFT))
    }

    pub const fn is(&self, kind: CodeKind) -> bool {
        self.packed >> Self::KIND_SHIFT & 3 == kind as u64
    }
}

/// A process's memory, as the sampler and the agent both read it. What cannot be read is zero.
pub trait Memory {
    fn word(&mut self, address: u64) -> u64;

    /// Up to 32 bytes, filled up with zeros.
    fn piece(&mut self, address: u64, bytes: u64) -> [u64; 4];

    #[inline(always)]
    fn field(&mut self, object: u64, offset: u16) -> u64 {
        self.word(object.wrapping_add(offset.into()))
    }
}

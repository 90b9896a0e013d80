//! The records of every call that changes an address space, for the `mmap` event and `cairn maps`.
//!
//! A call sends one record as it begins and one as it returns, and the agent pairs them. So the
//! ring has a removal before any mapping that takes its place, whichever call returns first.

use bytemuck::{Pod, Zeroable};

use crate::sampling::StackId;

/// No such records are sent.
pub const MAPPINGS_OFF: u32 = 0;
/// Each is a [`MappingRecord`].
pub const MAPPINGS_SAMPLED: u32 = 1;
/// Each is a [`Description`], and then the names in a file's path from the last to the first, each
/// with a zero behind it.
pub const MAPPINGS_DESCRIBED: u32 = 2;

/// The entries of `MAPPING_LOSSES`, which counts lost records by PID modulo this.
pub const LOSS_SLOTS: u32 = 4096;

#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct MappingRecord {
    pub time: u64,
    pub round: u64,
    pub stack_id: StackId,
    /// For `brk` the second is the break before the call. On return the first is the result.
    pub arguments: [u64; 6],
    pub pid: u32,
    pub tid: u32,
    /// The process whose address space it is: after `vfork`, the parent.
    pub owner: u32,
    /// A [`Step`].
    pub step: u8,
    /// A [`SystemCall`].
    pub call: u8,
    /// The `Tag` for what the call maps or finds, or zero.
    pub tag: u8,
    pub padding: u8,
}

#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct Description {
    pub record: MappingRecord,
    pub comm: [u8; 16],
    /// Where in its file the call's address was before the call.
    pub offset: u64,
    /// The `vm_flags` of the mapping that was there.
    pub flags: u32,
    /// 1 if the path is too long, and lacks its beginning.
    pub path_is_cut: u32,
}

#[repr(u8)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    Entered,
    Returned,
    Executed,
    Ended,
}

/// In the order of their hooks.
#[repr(u8)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SystemCall {
    Mmap,
    Munmap,
    Mremap,
    Brk,
    /// Also `pkey_mprotect`.
    Mprotect,
}

impl MappingRecord {
    pub fn step(&self) -> Step {
        match self.step {
            0 => Step::Entered,
            1 => Step::Returned,
            2 => Step::Executed,
            _ => Step::Ended,
        }
    }

    #[inline(always)]
    pub fn call(&self) -> SystemCall {
        match self.call {
            0 => SystemCall::Mmap,
            1 => SystemCall::Munmap,
            2 => SystemCall::Mremap,
            3 => SystemCall::Brk,
            _ => SystemCall::Mprotect,
        }
    }
}

// The bits of the calls' arguments.

pub const PROT_READ: u64 = 0x1;
pub const PROT_WRITE: u64 = 0x2;
pub const PROT_EXEC: u64 = 0x4;
pub const MAP_SHARED: u64 = 0x1;
pub const MAP_FIXED: u64 = 0x10;
pub const MAP_ANONYMOUS: u64 = 0x20;
pub const MREMAP_FIXED: u64 = 0x2;
pub const MREMAP_DONTUNMAP: u64 = 0x4;

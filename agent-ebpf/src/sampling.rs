//! Counts, and the records that carry stacks.
//!
//! A record in the stack ring is a [`SampleHeader`], the name of the mapping that a fault landed
//! in, then the kernel's frames, an interpreter's, and the native ones mixed with a VM's, each leaf
//! first. A record in the cold ring is a [`ColdHeader`], the same, and a copy of the stack.

use bytemuck::{Pod, Zeroable};

use crate::tracking::Generation;
use crate::unwind::Registers;

/// Kernel and user frames together: the most that Pyroscope keeps.
pub const MAX_FRAMES: usize = 1000;

/// A record has room for that many of an interpreter's frames too. Which of them are among a stack's
/// innermost shows only once the agent has merged them with the native ones.
pub const MAX_RECORD_FRAMES: usize = 2 * MAX_FRAMES;

/// The `piece` of a cold record that holds `ScoutedFrame`s in place of stack.
pub const SCOUTED_PIECE: u32 = u32::MAX;

/// The most stack that one record carries.
pub const COLD_STACK_BYTES: usize = 32 << 10;

/// A JIT changes its code with no call that would advance a generation. So the key of a stack that
/// may have such code also holds the time, in slices of this many nanoseconds.
pub const SLICE_NANOSECONDS: u64 = 1 << 25;

/// The slots of `IGNORED` and of `KNOWN`. A key can only be in the one that [`key_slot`] gives.
pub const KEY_SET_SLOTS: u32 = 8192;

#[inline(always)]
pub fn key_slot(key: u64) -> u32 {
    (key / 2 % KEY_SET_SLOTS as u64) as u32
}

/// The key in `IGNORED` of all tasks that are in both cgroups. That of a process is its identity.
#[inline(always)]
pub fn cgroups_key(unified: u64, pids: u64) -> u64 {
    mix(mix(1, unified), pids)
}

/// Adds a word to a hash.
#[inline(always)]
pub fn mix(hash: u64, word: u64) -> u64 {
    let product = (hash ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    (product ^ product >> 32).wrapping_mul(0xd6e8_feb8_6659_fd93).rotate_left(29)
}

/// All samples under one key saw the same code at each of their addresses.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Pod, Zeroable)]
pub struct CountKey {
    /// An index into the setup's events.
    pub event: u32,
    pub pid: u32,
    pub generation: Generation,
    pub cgroup: u64,
    /// A hash of the frames, the tag and the process's identity. Of the time too, if it is cold.
    pub stack: u64,
}

impl CountKey {
    #[inline(always)]
    pub fn stack_id(&self) -> StackId {
        StackId(mix(mix(self.stack, self.generation.0), self.event.into()) | 1)
    }
}

/// How another record of the same round refers to a sample's stack.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Pod, Zeroable)]
pub struct StackId(pub u64);

impl StackId {
    /// The sample was not taken, or was dropped.
    pub const NONE: Self = Self(0);
}

/// What tells apart an event's samples that have one stack.
#[repr(u8)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Tag {
    /// The thread waits for something other than a CPU.
    Waiting = 1,
    Runnable,
    /// The mapping is executable.
    Code,
    FileData,
    Anonymous,
    /// The thread is on a CPU.
    Running,
    /// The signal that has killed the process.
    SigIll,
    SigTrap,
    SigAbrt,
    SigBus,
    SigFpe,
    SigSegv,
    SigXcpu,
    SigXfsz,
    SigSys,
}

impl Tag {
    pub const ALL: [Self; 15] = [
        Self::Waiting,
        Self::Runnable,
        Self::Code,
        Self::FileData,
        Self::Anonymous,
        Self::Running,
        Self::SigIll,
        Self::SigTrap,
        Self::SigAbrt,
        Self::SigBus,
        Self::SigFpe,
        Self::SigSegv,
        Self::SigXcpu,
        Self::SigXfsz,
        Self::SigSys,
    ];

    /// Zero unless the signal means a crash. Those that do are the ones that dump core, but for
    /// SIGQUIT, which a user sends.
    #[inline(always)]
    pub const fn code_of_signal(number: u32) -> u8 {
        match number {
            4..=8 => Self::SigIll as u8 + (number - 4) as u8,
            11 => Self::SigSegv as u8,
            24 => Self::SigXcpu as u8,
            25 => Self::SigXfsz as u8,
            31 => Self::SigSys as u8,
            _ => 0,
        }
    }

    pub fn is_signal(self) -> bool {
        self >= Self::SigIll
    }

    /// The inverse of `as u8`.
    pub fn from_code(code: u8) -> Option<Self> {
        Self::ALL.into_iter().find(|&tag| tag as u8 == code)
    }

    /// The name and value of its label.
    pub const fn label(self) -> (&'static str, &'static str) {
        match self {
            Self::Waiting => ("thread_state", "waiting"),
            Self::Runnable => ("thread_state", "runnable"),
            Self::Running => ("thread_state", "running"),
            Self::Code => ("mapping", "code"),
            Self::FileData => ("mapping", "file"),
            Self::Anonymous => ("mapping", "anonymous"),
            Self::SigIll => ("signal", "SIGILL"),
            Self::SigTrap => ("signal", "SIGTRAP"),
            Self::SigAbrt => ("signal", "SIGABRT"),
            Self::SigBus => ("signal", "SIGBUS"),
            Self::SigFpe => ("signal", "SIGFPE"),
            Self::SigSegv => ("signal", "SIGSEGV"),
            Self::SigXcpu => ("signal", "SIGXCPU"),
            Self::SigXfsz => ("signal", "SIGXFSZ"),
            Self::SigSys => ("signal", "SIGSYS"),
        }
    }
}

#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct Count {
    pub samples: u64,
    pub weight: u64,
    /// When the latest sample was taken.
    pub last: u64,
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct SampleHeader {
    pub key: CountKey,
    pub time: u64,
    /// When the process was forked, which tells it from others that had its PID.
    pub born: u64,
    /// The ID of the task's cgroup for the `pids` controller, which may be in a v1 hierarchy.
    pub pids_cgroup: u64,
    /// A hash that changes with the process's PID, birth, program, name and cgroups.
    pub identity: u64,
    pub weight: u64,
    pub round: u64,
    pub comm: [u8; 16],
    pub tid: u32,
    /// The inode number of the thread's mount namespace.
    pub mount_namespace: u32,
    pub kernel_frames: u16,
    pub user_frames: u16,
    /// The length of the mapping's name, which is padded with zeros.
    pub fault_mapping_words: u8,
    /// A `Truncation`, or zero.
    pub truncation: u8,
    /// A [`Tag`], or zero.
    pub tag: u8,
    /// 1 for a kernel thread.
    pub kernel_thread: u8,
    pub interpreted_frames: u32,
    /// The `Truncation` of those, or zero.
    pub interpreted_truncation: u32,
}

/// Where the sampler stopped unwinding, for the agent to go on from.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct ColdHeader {
    /// The first frame that is not in the record.
    pub registers: Registers,
    /// The address of the copy's first byte.
    pub stack_start: u64,
    /// Bit `n` is set if the `n`th page that the copy touches could not be read.
    pub missing_pages: u64,
    /// Which piece of the stack this record has. Piece 0 is the sample itself, and begins at the
    /// stack pointer. The rest of a deep stack comes just before it, from the same scratch.
    pub piece: u32,
    pub scratch: u32,
    pub sample: SampleHeader,
}

//! What the model is told.

use std::sync::Arc;

use cairn_ebpf::tracking::Generation;
use cairn_profile::units::{Address, AddressRange, Pid, Tid, Timestamp};

use super::Mapping;
use crate::profiler::model::MappedFile;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record {
    pub time: Timestamp,
    pub pid: Pid,
    pub change: Change,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Change {
    /// The process is new, with a copy of its parent's address space.
    Forked {
        parent: Pid,
    },
    /// Follows `Forked` for `vfork` or `CLONE_VM`: the process shares its parent's address space.
    Shared,
    /// It has an empty address space, into which the kernel is about to load a program.
    Exec,
    /// Its last thread is leaving.
    Ended,
    Space(SpaceChange),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum SpaceChange {
    /// A file is mapped as code, over whatever was there.
    Mapped(Mapping),
    /// Something other than a file's code is mapped over the range.
    Covered(AddressRange),
    /// The program is loaded.
    Loaded {
        /// Rounded up to a page.
        end_of_code: Address,
        /// The end of the mapping with the entry point, which is usually the dynamic linker's. Zero
        /// if unknown.
        end_of_entry: Address,
    },
    /// A thread has begun a call that may unmap or replace both ranges, or move `target`.
    Began {
        thread: Tid,
        target: AddressRange,
        destination: AddressRange,
    },
    /// The range holds code that the call is to move. The kernel has a file behind anonymous memory
    /// that is shared or on huge pages, so the model may know nothing of it.
    Leaving {
        thread: Tid,
        range: AddressRange,
    },
    /// The call moved `from` to `to`, which may be longer or shorter.
    Moved {
        thread: Tid,
        from: AddressRange,
        to: AddressRange,
    },
    /// The range holds code after the call.
    Survived {
        thread: Tid,
        range: AddressRange,
    },
    /// The call is over. If `certain`, everything that survived it has been reported.
    Finished {
        thread: Tid,
        certain: bool,
    },
    /// Both ranges are about to be unmapped, and one held code of some kind.
    Vacated([AddressRange; 2]),
    ThreadExited(Tid),
    /// What the address space holds can no longer be told from the records.
    Doubted,
}

/// A process's code as `/proc` showed it.
#[derive(Clone, Debug)]
pub struct Snapshot {
    /// The generation was this one from `time` until the maps had been read.
    pub generation: Generation,
    pub time: Timestamp,
    pub parent: Option<Pid>,
    pub executable: Option<Arc<MappedFile>>,
    pub mappings: Vec<Mapping>,
}

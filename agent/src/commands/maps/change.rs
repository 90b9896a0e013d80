//! One change to an address space, made from the records of its call.

use bytemuck::{pod_read_unaligned, try_pod_read_unaligned};
use cairn_ebpf::mapping::{
    Description, MAP_SHARED, MappingRecord, PROT_EXEC, PROT_READ, PROT_WRITE, Step, SystemCall,
};
use cairn_profile::Tag;
use cairn_profile::text::until_zero;
use cairn_profile::units::{AddressRange, FileOffset, Pid, Tid, Timestamp};
use clap::ValueEnum;
use serde::Serialize;

use crate::profiler::track::Call;
use crate::profiler::track::is_anonymous;

/// The bit of `vm_flags` that `/proc/PID/maps` shows as `s`. The lowest three are the `PROT_*`.
const VM_MAYSHARE: u64 = 0x80;

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Mmap,
    Munmap,
    Mremap,
    Mprotect,
    Brk,
    Exec,
    Exit,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Change {
    pub time: Timestamp,
    pub kind: Kind,
    pub pid: Pid,
    pub tid: Tid,
    pub process: String,
    pub range: Option<AddressRange>,
    /// For `mremap`, where it was.
    pub old_range: Option<AddressRange>,
    /// As in `/proc/PID/maps`.
    pub permissions: Option<String>,
    pub contents: Option<Tag>,
    pub offset: Option<FileOffset>,
    pub file: Option<String>,
}

pub enum Record {
    Entered(Entry),
    Returned(MappingRecord),
    Whole(Change),
}

/// A call that has yet to return.
pub struct Entry {
    /// As things were before the call.
    pub change: Change,
    pub call: Call,
    flags: u64,
}

impl Record {
    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let Some((head, names)) = bytes.split_at_checked(size_of::<Description>()) else {
            return try_pod_read_unaligned(bytes).ok().map(Self::Returned);
        };
        let Description { record, comm, offset, flags, path_is_cut } = pod_read_unaligned(head);
        let mut file = path(names, path_is_cut == 1);
        let is_anonymous = file.take_if(|path| is_anonymous(path.as_bytes())).is_some();
        let change = |kind| Change {
            time: Timestamp(record.time),
            kind,
            pid: Pid(record.pid),
            tid: Tid(record.tid),
            process: until_zero(&comm),
            range: None,
            old_range: None,
            permissions: None,
            contents: Tag::from_code(record.tag).map(|tag| match tag {
                Tag::FileData if is_anonymous => Tag::Anonymous,
                tag => tag,
            }),
            offset: (file.is_some() && kind != Kind::Exec).then_some(FileOffset(offset)),
            file,
        };
        let kind = match (record.step(), record.call()) {
            (Step::Executed, _) => return Some(Self::Whole(change(Kind::Exec))),
            (Step::Ended, _) => return Some(Self::Whole(change(Kind::Exit))),
            (_, SystemCall::Mmap) => Kind::Mmap,
            (_, SystemCall::Munmap) => Kind::Munmap,
            (_, SystemCall::Mremap) => Kind::Mremap,
            (_, SystemCall::Brk) => Kind::Brk,
            (_, SystemCall::Mprotect) => Kind::Mprotect,
        };
        let (change, call) = (change(kind), Call::of(&record));
        Some(Self::Entered(Entry { change, call, flags: flags.into() }))
    }
}

impl Entry {
    /// Whether its change has the time of the call's beginning, since another thread may be given
    /// the addresses that it frees before it returns.
    pub fn frees_addresses(&self) -> bool {
        self.call.can_only_remove()
    }

    /// `None` if the call failed, or changed nothing.
    pub fn finish(self, exit: &MappingRecord) -> Option<Change> {
        let time = if self.frees_addresses() { self.change.time } else { Timestamp(exit.time) };
        let Self { mut change, call, flags } = self;
        let effect = call.effect(exit.arguments[0]).filter(|_| call.kind == exit.call())?;
        let [_, _, protection, mmap_flags, _, offset] = call.arguments;
        let was_shared = flags & VM_MAYSHARE != 0;
        let as_before = change.contents.map(|_| permissions(flags, was_shared));
        let (range, permissions) = match call.kind {
            SystemCall::Mmap => {
                change.offset = change.offset.map(|_| FileOffset(offset));
                (effect.added, Some(permissions(protection, mmap_flags & MAP_SHARED != 0)))
            }
            SystemCall::Munmap => (effect.removed, as_before),
            SystemCall::Mremap => {
                change.old_range = Some(call.range());
                (effect.added, as_before)
            }
            SystemCall::Brk if call.can_only_remove() => (effect.removed, Some("rw-p".into())),
            SystemCall::Brk => (effect.added, Some("rw-p".into())),
            SystemCall::Mprotect => {
                change.contents =
                    (protection & PROT_EXEC != 0).then_some(Tag::Code).or(change.contents);
                (call.range(), Some(permissions(protection, was_shared)))
            }
        };
        (!range.is_empty()).then_some(Change { time, range: Some(range), permissions, ..change })
    }
}

fn permissions(protection: u64, is_shared: bool) -> String {
    let letters = [(PROT_READ, 'r'), (PROT_WRITE, 'w'), (PROT_EXEC, 'x')];
    let letters = letters.map(|(bit, letter)| if protection & bit == 0 { '-' } else { letter });
    letters.into_iter().chain([if is_shared { 's' } else { 'p' }]).collect()
}

fn path(last_name_first: &[u8], is_cut: bool) -> Option<String> {
    let names = last_name_first.rsplit(|&byte| byte == 0).filter(|name| !name.is_empty());
    // The root of a file system that is no longer mounted is called `/`.
    let names = Vec::from_iter(names.filter(|&name| name != b"/").map(String::from_utf8_lossy));
    (!names.is_empty()).then(|| format!("{}/{}", if is_cut { "…" } else { "" }, names.join("/")))
}

//! Decodes the records of a tracking event's ring.

#[cfg(test)]
mod tests;

use std::borrow::Cow;

use bytemuck::{Pod, Zeroable};
use cairn_profile::units::{Address, FileOffset, KernelAddress, Pid, Tid, Timestamp};
use perf_event_open_sys::bindings as abi;

use super::maps;
use crate::profiler::model::Inode;
use crate::profiler::model::{Change, Mapping, Record, SpaceChange};

/// An mmap of the longest path, and the `LOST` record that may be written with it.
pub const LONGEST_WRITE: usize = size_of::<Header>() + size_of::<Mmap>() + 4096 + 8 + 32;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Decoded {
    /// The record's type, as the metrics call it.
    pub name: &'static str,
    pub time: Timestamp,
    pub content: Content,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Content {
    Process(Record),
    KernelCode(KernelCodeChange),
    Lost {
        records: u64,
    },
    /// A new thread or a new name, which change no address space.
    Nothing,
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Header {
    kind: u32,
    misc: u16,
    size: u16,
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Mmap {
    pid: u32,
    tid: u32,
    start: u64,
    length: u64,
    offset: u64,
    major: u32,
    minor: u32,
    inode: u64,
    inode_generation: u64,
    protection: u32,
    flags: u32,
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Task {
    pid: u32,
    parent: u32,
    tid: u32,
    parent_tid: u32,
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct KernelSymbol {
    start: u64,
    length: u32,
    kind: u16,
    flags: u16,
}

/// Cuts a ring's unread bytes into records. One that wraps around the ring's end is copied.
pub fn records<'a>(
    mut first: &'a [u8],
    mut second: &'a [u8],
) -> impl Iterator<Item = Cow<'a, [u8]>> {
    std::iter::from_fn(move || {
        if first.is_empty() {
            first = std::mem::take(&mut second);
        }
        // Records are multiples of eight bytes, so a header never wraps.
        let (header, _) = take::<Header>(first)?;
        let size = usize::from(header.size).max(size_of::<Header>());
        if let Some(record) = first.split_off(..size) {
            return Some(Cow::Borrowed(record));
        }
        let rest = second.split_off(..size - first.len())?;
        Some(Cow::Owned([std::mem::take(&mut first), rest].concat()))
    })
}

/// `None` for a record that is malformed or was not asked for.
pub fn decode(record: &[u8]) -> Option<Decoded> {
    let (header, body) = take::<Header>(record)?;
    let (body, time) = body.split_last_chunk()?;
    let time = Timestamp(u64::from_ne_bytes(*time));
    let flagged = |flag: u32| u32::from(header.misc) & flag != 0;
    let about = |pid, change| Content::Process(Record { time, pid: Pid(pid), change });

    let (name, content) = match header.kind {
        // Each of these begins with a PID, which is zero outside the agent's PID namespace.
        abi::PERF_RECORD_MMAP2
        | abi::PERF_RECORD_COMM
        | abi::PERF_RECORD_FORK
        | abi::PERF_RECORD_EXIT
            if take::<u32>(body)?.0 == 0 =>
        {
            ("other", Content::Nothing)
        }
        abi::PERF_RECORD_MMAP2 => {
            let (mmap, name) = take::<Mmap>(body)?;
            let is_code = !flagged(abi::PERF_RECORD_MISC_MMAP_DATA);
            ("mmap", about(mmap.pid, Change::Space(mmap.change(text(name), is_code, time))))
        }
        abi::PERF_RECORD_COMM if flagged(abi::PERF_RECORD_MISC_COMM_EXEC) => {
            ("comm", about(take(body)?.0, Change::Exec))
        }
        abi::PERF_RECORD_COMM => ("comm", Content::Nothing),
        abi::PERF_RECORD_FORK => match take::<Task>(body)?.0 {
            task if task.pid == task.tid => {
                ("fork", about(task.pid, Change::Forked { parent: Pid(task.parent) }))
            }
            _ => ("fork", Content::Nothing),
        },
        abi::PERF_RECORD_EXIT => {
            let (task, _) = take::<Task>(body)?;
            ("exit", about(task.pid, Change::Space(SpaceChange::ThreadExited(Tid(task.tid)))))
        }
        abi::PERF_RECORD_LOST => {
            let ([_event, records], _) = take::<[u64; 2]>(body)?;
            ("lost", Content::Lost { records })
        }
        abi::PERF_RECORD_KSYMBOL => {
            let (symbol, name) = take::<KernelSymbol>(body)?;
            let change = KernelCodeChange {
                time,
                range: KernelAddress(symbol.start)
                    ..KernelAddress(symbol.start.saturating_add(symbol.length.into())),
                name: String::from_utf8_lossy(text(name)).into_owned(),
                removed: u32::from(symbol.flags) & abi::PERF_RECORD_KSYMBOL_FLAGS_UNREGISTER != 0,
            };
            ("ksymbol", Content::KernelCode(change))
        }
        _ => return None,
    };
    Some(Decoded { name, time, content })
}

impl Mmap {
    fn change(&self, name: &[u8], is_code: bool, time: Timestamp) -> SpaceChange {
        // In place of a path that it cannot give, perf has one of these, and no inode either.
        // A snapshot of `/proc` has both.
        if is_code && matches!(name, b"//toolong" | b"//enomem") {
            return SpaceChange::Doubted;
        }
        let range = Address(self.start)..Address(self.start.saturating_add(self.length));
        let inode = Inode {
            device_major: self.major,
            device_minor: self.minor,
            number: self.inode,
            generation: Some(self.inode_generation),
        };
        match is_code.then(|| maps::file(name, inode, time)).flatten() {
            Some(file) => {
                SpaceChange::Mapped(Mapping { range, offset: FileOffset(self.offset), file })
            }
            None => SpaceChange::Covered(range),
        }
    }
}

fn take<T: Pod>(bytes: &[u8]) -> Option<(T, &[u8])> {
    let (value, rest) = bytes.split_at_checked(size_of::<T>())?;
    Some((bytemuck::pod_read_unaligned(value), rest))
}

fn text(padded: &[u8]) -> &[u8] {
    padded.split(|&byte| byte == 0).next().unwrap_or_default()
}

/// The kernel added or removed generated code, such as a BPF program (`PERF_RECORD_KSYMBOL`).
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KernelCodeChange {
    pub time: Timestamp,
    pub range: std::ops::Range<KernelAddress>,
    pub name: String,
    pub removed: bool,
}

//! Finds where a process publishes its context, and tells the sampler. This may block, so it has a
//! thread of its own.

use std::num::NonZeroUsize;
use std::ops::ControlFlow;

use bytemuck::Zeroable;
use cairn_ebpf::context::Publishers;
use cairn_ebpf::runtimes::ThreadLocal;
use cairn_profile::units::{Address, Pid, Timestamp};
use cairn_worker::procfs::read_maps;
use cairn_worker::protocol::Published;
use foldhash::HashMap;
use lru::LruCache;

use super::declaration::{Declaration, Declarations};
use crate::profiler::files::{Files, ProcessHandle};
use crate::profiler::kernel::PublisherMap;
use crate::profiler::model::Mapping;
use crate::profiler::runtimes::ProcessId;
use crate::profiler::track;

const MAX_PROCESSES: NonZeroUsize = NonZeroUsize::new(1024).unwrap();
/// Of one process's mappings of code.
const MAX_MAPPINGS: usize = 1024;
const MAX_PAYLOAD_BYTES: u32 = 64 << 10;

/// How the mapping that holds OpenTelemetry's process context is called.
const CONTEXT_NAMES: [&[u8]; 3] =
    [b"/memfd:OTEL_CTX", b"[anon_shmem:OTEL_CTX]", b"[anon:OTEL_CTX]"];
/// How the libraries of the other protocols begin. OpenTelemetry's variable may be in any file.
const LIBRARIES: [&str; 2] = ["libcustomlabels", "elastic-jvmti-linux"];

pub enum Order {
    Examine(ProcessId),
    Forget(Pid),
}

pub struct Examiner {
    map: PublisherMap,
    files: Files,
    declarations: Declarations,
    /// What the parser has said of each process's files.
    examined: LruCache<Pid, (ProcessId, HashMap<MappingKey, Option<Published>>)>,
}

/// Where a mapping starts, and its file's inode number.
type MappingKey = (Address, u64);

/// What `/proc` says of a process.
#[derive(Default)]
struct Maps {
    /// The code of the files that may publish.
    candidates: Vec<Mapping>,
    process_context: Option<Address>,
}

impl Examiner {
    pub fn new(map: PublisherMap, files: Files, declarations: Declarations) -> Self {
        Self { map, files, declarations, examined: LruCache::sparse(MAX_PROCESSES) }
    }

    pub fn obey(&mut self, order: Order) {
        match order {
            // It may have ended, or be out of reach. Its samples then have no labels.
            Order::Examine(process) => _ = self.examine(process),
            Order::Forget(pid) => {
                self.examined.pop(&pid);
                // It may have ended just before its entry was made.
                if track::has_ended(pid) {
                    self.map.withdraw(pid);
                }
            }
        }
    }

    fn examine(&mut self, process: ProcessId) -> Option<()> {
        let (handle, pid) = (ProcessHandle::open(process.pid, process.born)?, process.pid);
        let maps = Maps::read(pid)?;
        let before = self.examined.pop(&pid).filter(|it| it.0 == process).map(|it| it.1);
        let mut known = HashMap::default();
        let (mut entry, mut elastic) = (Publishers::zeroed(), None);
        for mapping in &maps.candidates {
            let earlier = before.as_ref().and_then(|it| it.get(&key(mapping)).copied());
            let Some(published) = earlier.or_else(|| self.ask(pid, mapping)) else { continue };
            known.insert(key(mapping), published);
            if let Some((published, bias)) =
                published.and_then(|it| Some((it, bias(&it, mapping)?)))
            {
                add(&mut entry, bytemuck::cast(published.publishers), bias);
                elastic = elastic.or(published.elastic_process.map(|it| it.wrapping_add(bias)));
            }
        }
        self.examined.put(pid, (process, known));

        let current = self.map.get(pid).unwrap_or_else(Publishers::zeroed);
        let declaration = match maps.process_context {
            Some(address) => read_process_context(&handle, address),
            None => elastic.and_then(|address| read_elastic(&handle, Address(address))),
        };
        // A child has its parent's until it has its own, and one that is being updated has its last.
        let declaration =
            declaration.or_else(|| self.declarations.get(current.declaration).as_deref().cloned());
        let declaration = declaration.unwrap_or_default();
        entry.declaration = self.declarations.number(&declaration);
        if declaration.has_foreign_schema {
            entry.open_telemetry = ThreadLocal::zeroed();
        }
        // The files may have taken long. An exec meanwhile would have removed them.
        let is_current = || {
            let now = Maps::read(pid).unwrap_or_default().candidates;
            maps.candidates.iter().all(|old| now.iter().any(|new| key(new) == key(old)))
        };
        if entry != current && is_current() && !handle.has_ended() {
            self.map.publish(pid, &entry).ok()?;
        }
        Some(())
    }

    /// `None` if the file cannot be read now.
    fn ask(&self, pid: Pid, mapping: &Mapping) -> Option<Option<Published>> {
        self.files.publishers(&self.files.find_mapped(pid, mapping)?)
    }
}

impl Maps {
    fn read(pid: Pid) -> Option<Self> {
        let (mut maps, now) = (Self::default(), Timestamp::now());
        let executable = std::fs::read_link(format!("/proc/{pid}/exe")).ok()?;
        let executable = executable.as_os_str().as_encoded_bytes();
        let mut others = Vec::new();
        let outcome = read_maps(format!("/proc/{pid}"), |line| {
            if CONTEXT_NAMES.iter().any(|name| line.name.starts_with(name)) {
                maps.process_context = Some(line.range.start);
            }
            let file_name = line.name.rsplit(|&byte| byte == b'/').next().unwrap_or_default();
            let is_likely = line.name == executable
                || LIBRARIES.iter().any(|start| file_name.starts_with(start.as_bytes()));
            let is_file = line.name.starts_with(b"/");
            let list = if is_likely { &mut maps.candidates } else { &mut others };
            if is_file && list.len() < MAX_MAPPINGS {
                list.extend(track::code_mapping(line, now));
            }
            ControlFlow::Continue(())
        });
        if maps.process_context.is_some() {
            maps.candidates.append(&mut others);
        }
        outcome.ok().map(|()| maps)
    }
}

fn key(mapping: &Mapping) -> MappingKey {
    (mapping.range.start, mapping.file.inode.number)
}

/// How far above its linked addresses the file lies, if this mapping shows that.
fn bias(published: &Published, mapping: &Mapping) -> Option<u64> {
    let (offset, linked) = published.code;
    let address = mapping.range.start.0.checked_add(offset.0.checked_sub(mapping.offset.0)?)?;
    mapping.range.contains(&Address(address)).then(|| address.wrapping_sub(linked))
}

/// Of two files with one variable, the first has the one that the dynamic linker gives to both.
fn add(entry: &mut Publishers, file: Publishers, bias: u64) {
    let place = |own: &mut ThreadLocal, new: ThreadLocal| {
        if own.kind == 0 && new.kind != 0 {
            *own = ThreadLocal { slot: new.slot.wrapping_add(bias), ..new };
        }
    };
    place(&mut entry.open_telemetry, file.open_telemetry);
    place(&mut entry.elastic, file.elastic);
    place(&mut entry.parca, file.parca);
    if entry.go.labels == 0 {
        entry.go = file.go;
        place(&mut entry.goroutine, file.goroutine);
    }
}

/// The mapping has a signature, a version and the payload's size, a time, and the payload's address.
/// The time is zero during an update, and differs after one.
fn read_process_context(handle: &ProcessHandle, address: Address) -> Option<Declaration> {
    let header = || {
        let mut words = [0_u64; 4];
        handle.read(address, bytemuck::bytes_of_mut(&mut words)).ok().map(|()| words)
    };
    let before @ [signature, sizes, time, payload] = header()?;
    let [version, size]: [u32; 2] = bytemuck::cast(sizes);
    let is_valid = signature.to_ne_bytes() == *b"OTEL_CTX" && version == 2 && time != 0;
    let mut bytes = vec![0; (is_valid && size <= MAX_PAYLOAD_BYTES).then_some(size)? as usize];
    handle.read(Address(payload), &mut bytes).ok()?;
    Declaration::from_open_telemetry(&bytes).filter(|_| header() == Some(before))
}

fn read_elastic(handle: &ProcessHandle, pointer: Address) -> Option<Declaration> {
    let (mut storage, mut bytes) = ([0; 8], vec![0; 6]);
    handle.read(pointer, &mut storage).ok()?;
    let storage = Address(u64::from_ne_bytes(storage));
    handle.read(storage, &mut bytes).ok()?;
    let length = u32::from_ne_bytes(*bytes.last_chunk()?).min(MAX_PAYLOAD_BYTES);
    bytes.resize(6 + length as usize, 0);
    handle.read(storage, &mut bytes).ok()?;
    Declaration::from_elastic(&bytes)
}

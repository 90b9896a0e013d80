//! These run real workers on files that GCC builds, and need root.

mod debug_files;
mod debuginfod;
mod finding;
pub(crate) mod fixture;
mod forms;
mod hung;
mod naming;
mod workers;

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::mpsc::{Receiver, channel};
use std::time::Instant;

use cairn_ebpf::unwind::Rule;
use cairn_profile::units::{Address, Pid, Tid, Timestamp};
use prometheus::Registry;
use rustix::mount::{MountPropagationFlags, mount_change};
use rustix::thread::{UnshareFlags, gettid, unshare_unsafe};

use super::*;
use crate::profiler::model::Inode;
use fixture::*;

const LONG: Duration = Duration::from_secs(30);
/// Above the kernel's highest PID.
const GONE: u32 = 1 << 23;

type Sighting = (Arc<MappedFile>, SearchContext);

fn settings() -> Settings {
    Settings {
        linger: Duration::from_millis(200),
        max_open_files: 64,
        name_cache_bytes: 1 << 20,
        worker_memory: WorkerMemory::Fixed(256 << 20),
        monitor: Arc::new(MemoryMonitor::new(u64::MAX)),
        worker_deadline: LONG,
        lines: true,
        debuginfod: None,
    }
}

struct Bench {
    files: Files,
    replies: Receiver<Reply>,
    registry: Registry,
}

impl Bench {
    fn new() -> Self {
        Self::with(settings())
    }

    fn with(settings: Settings) -> Self {
        let (sender, replies) = channel();
        let files = Files::start(settings, move |reply| drop(sender.send(reply))).unwrap();
        let registry = Registry::new();
        files.register_metrics(&registry).unwrap();
        Self { files, replies, registry }
    }

    fn find(&self, (mapped, context): &Sighting) -> Option<File> {
        self.files.find(Arc::clone(mapped), context.clone());
        match self.replies.recv_timeout(LONG).unwrap() {
            Reply::Found { file, .. } => file,
            other => panic!("{other:?}"),
        }
    }

    fn open(&self, path: &Path) -> File {
        self.find(&sighting(path)).unwrap()
    }

    fn next_rows(&self) -> (FileId, Chunk) {
        match self.replies.recv_timeout(LONG).unwrap() {
            Reply::Rows { file, chunk, .. } => (file, chunk),
            other => panic!("{other:?}"),
        }
    }

    fn rows(&self, file: &File) -> Chunk {
        self.files.load_rows(file, ChunkIndex(0));
        self.next_rows().1
    }

    fn symbol(&self, file: &File, offset: FileOffset) -> Symbol {
        self.files.name(file, &[offset]).symbols.remove(0)
    }

    fn function(&self, file: &File, offset: FileOffset) -> Option<String> {
        let location = self.locations(file, &[offset]).remove(0);
        let function = &location.lines.last().unwrap().function;
        function.named.then(|| function.name.to_string())
    }

    /// Through the cache.
    fn locations(&self, file: &File, offsets: &[FileOffset]) -> Vec<Id<Location>> {
        let dictionary = &*cairn_profile::fixtures::DICTIONARY;
        let deadline = Instant::now() + LONG;
        self.files.locations(Some(file), &dictionary.text("/app"), offsets, deadline, dictionary).0
    }

    fn has_line(&self, file: &File, offset: FileOffset) -> bool {
        self.locations(file, &[offset])[0].lines[0].number != 0
    }

    /// The sum of the series whose line in `/metrics` holds `pattern`.
    fn metric(&self, pattern: &str) -> f64 {
        let text = prometheus::TextEncoder::new().encode_to_string(&self.registry.gather());
        let text = text.unwrap();
        let series =
            text.lines().filter(|line| line.starts_with("cairn_") && line.contains(pattern));
        let values = series.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap());
        values.reduce(|a, b| a + b).expect(pattern)
    }
}

fn unreadable() -> Chunk {
    Chunk::uniform(Rule::Unreadable)
}

/// As if a process that has gone had mapped `path` just now, as a child of this thread.
fn sighting(path: &Path) -> Sighting {
    // A file that changed within a tick of being mapped cannot be told from its successor.
    thread::sleep(Duration::from_millis(15));
    let status = std::fs::metadata(path).unwrap();
    let inode = Inode {
        device_major: rustix::fs::major(status.dev()),
        device_minor: rustix::fs::minor(status.dev()),
        number: status.ino(),
        generation: None,
    };
    let mut context = context(gettid().as_raw_pid() as u32, Address(0)..Address(1));
    context.parent = Some(context.pid);
    (context.pid, context.tid) = (Pid(GONE), Tid(GONE));
    (mapped(path, inode), context)
}

/// The code that `task` maps from a file whose path holds `name`, as `/proc` shows it.
fn sighting_in(task: u32, name: &str) -> Sighting {
    thread::sleep(Duration::from_millis(15));
    let maps = std::fs::read_to_string(format!("/proc/{task}/maps")).unwrap();
    let line = maps.lines().find(|line| line.contains(" r-x") && line.contains(name));
    let fields: Vec<_> = line.expect(&maps).split_whitespace().collect();
    let (major, minor) = fields[3].split_once(':').unwrap();
    let inode = Inode {
        device_major: u32::from_str_radix(major, 16).unwrap(),
        device_minor: u32::from_str_radix(minor, 16).unwrap(),
        number: fields[4].parse().unwrap(),
        generation: None,
    };
    let range = cairn_worker::procfs::parse_range(fields[0]).unwrap();
    (mapped(Path::new(fields[5]), inode), context(task, range))
}

fn mapped(path: &Path, inode: Inode) -> Arc<MappedFile> {
    Arc::new(MappedFile { path: path.to_owned(), inode, seen_at: Timestamp::now() })
}

fn context(task: u32, range: cairn_profile::units::AddressRange) -> SearchContext {
    SearchContext {
        pid: Pid(task),
        tid: Tid(task),
        sampled_at: Timestamp::now(),
        parent: None,
        mount_namespace: roots::namespace_of(task).unwrap(),
        range,
    }
}

#[track_caller]
fn eventually(mut condition: impl FnMut() -> bool) {
    let started = Instant::now();
    while !condition() {
        assert!(started.elapsed() < LONG, "it never happened");
        thread::sleep(Duration::from_millis(10));
    }
}

/// Moves this thread, which is one test's own, into a mount namespace that no other test sees.
fn enter_private_mounts() {
    // SAFETY: the table of descriptors stays shared.
    unsafe { unshare_unsafe(UnshareFlags::NEWNS) }.expect("these tests need root");
    mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC).unwrap();
}

//! Workloads' files: finding the one that was mapped, and having it parsed at arm's length.

mod attach;
mod by_path;
mod content;
mod context;
mod debug_files;
mod debuginfod;
mod find;
mod growing;
mod handle;
mod metrics;
mod name_cache;
mod names;
mod opener;
mod owner;
mod parse;
mod pins;
mod pool;
mod process;
mod publishers;
mod reader;
mod roots;
mod rows;
mod scope;
mod sites;
mod stamp;
mod symbols;
#[cfg(test)]
pub(crate) mod tests;
mod vdso;
mod verify;

use std::io;
use std::num::NonZeroUsize;
use std::os::fd::{AsFd, BorrowedFd};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};
use std::thread;
use std::time::Duration;

use cairn_profile::units::{FileOffset, Pid, Tid, Timestamp};
use cairn_worker::chunk::{Chunk, ChunkIndex};
pub use cairn_worker::protocol::Symbol;
use cairn_worker::protocol::{Published, Sites, Wanted};
use lru::LruCache;
use parking_lot::Mutex;

use crate::budget::{Detail, MemoryMonitor};
use crate::profiler::model::{MappedFile, Mapping};
pub use by_path::NamedFile;
use cairn_profile::{Dictionary, Id, Location, Text};
pub use context::SearchContext;
use debuginfod::Downloads;
use find::{FindJob, Finder};
pub use growing::{FileFollower, GrowingFile, Growth, Refusal};
pub use handle::ProcessHandle;
use metrics::Metrics;
use name_cache::NameCache;
pub use name_cache::Revision;
pub use owner::Owner;
use parse::{ParseJob, Question};
use pins::{Pin, Pins};
use pool::Pool;
use process::Stuck;
use reader::Reader;
use roots::Roots;

const REPORTED_HANGS: NonZeroUsize = NonZeroUsize::new(256).unwrap();

/// One content of one file. Never below `FileId::FIRST`, and never used for another content.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FileId(pub u32);

impl FileId {
    /// Lower numbers have meanings of their own in the kernel's maps.
    pub const FIRST: Self = Self(3);
}

/// A file that has been found. It stays open, even if deleted, until the last clone is dropped.
#[derive(Clone, Debug)]
pub struct File(Arc<Pin>);

impl File {
    pub fn id(&self) -> FileId {
        self.0.content.id
    }

    /// It is only a path: the file cannot be read through it.
    pub fn descriptor(&self) -> BorrowedFd<'_> {
        self.0.descriptor.as_fd()
    }

    pub fn is_known_to_be_raw_code(&self) -> bool {
        self.0
            .content
            .summary()
            .is_some_and(|summary| !summary.is_elf && !summary.is_archive && !summary.is_assembly)
    }

    /// Where the assemblies begin that are appended to it. That is known once it has given any rows.
    pub fn bundle_start(&self) -> Option<FileOffset> {
        self.0.content.summary()?.bundle_start
    }

    /// The interpreter that it holds. That is known once it has given any rows.
    pub fn interpreter(&self) -> Option<&cairn_worker::protocol::Interpreter> {
        self.0.content.summary()?.interpreter.as_ref()
    }
}

#[derive(Clone, Debug)]
pub struct Settings {
    /// A file that is no longer in use is closed everywhere within this time.
    pub linger: Duration,
    pub max_open_files: usize,
    pub name_cache_bytes: u64,
    pub worker_memory: WorkerMemory,
    pub monitor: Arc<MemoryMonitor>,
    /// How long a worker may spend on one request.
    pub worker_deadline: Duration,
    /// Whether to read source files, lines and inlined calls from DWARF.
    pub lines: bool,
    pub debuginfod: Option<Debuginfod>,
}

/// The limit on each parser, in bytes.
#[derive(Clone, Copy, Debug)]
pub enum WorkerMemory {
    Fixed(u64),
    /// Or what is left of the budget when it starts, if that is less.
    WithinBudget(u64),
}

#[derive(Clone, Debug)]
pub struct Debuginfod {
    pub urls: Vec<String>,
    pub cache_dir: PathBuf,
    pub cache_bytes: u64,
    /// How long after it was asked for a download may keep names waiting.
    pub grace: Duration,
}

/// The answer to one request. Every request gets exactly one, within a bounded time.
#[derive(Debug)]
pub enum Reply {
    /// `None` if the file that was mapped cannot be had, or cannot be told from another.
    Found { mapped: Arc<MappedFile>, file: Option<File> },
    /// A file that is not ELF has `Rule::FramePointer` throughout; one that failed, `Rule::Unreadable`.
    Rows { file: FileId, index: ChunkIndex, chunk: Chunk },
}

#[derive(Clone, Debug, Default)]
pub struct Names {
    /// One for each offset that was asked for.
    pub symbols: Vec<Symbol>,
    /// False if asking again may give more.
    pub is_final: bool,
}

/// What all of this stage's threads use.
struct Shared {
    settings: Settings,
    reply: Box<dyn Fn(Reply) + Send + Sync>,
    metrics: Metrics,
    pins: Pins,
    roots: Roots,
    names: Mutex<NameCache>,
    downloads: Option<Downloads>,
    stuck: Stuck,
    /// The files whose hangs are in the log.
    hangs: Mutex<LruCache<PathBuf, ()>>,
}

impl Shared {
    /// How often idle things are looked for. A file is let go two ticks after its last use, and a
    /// parser closes it with the third.
    fn tick(&self) -> Duration {
        (self.settings.linger / 4).min(self.settings.worker_deadline).max(Duration::from_millis(5))
    }

    fn sheds(&self, detail: Detail) -> bool {
        self.settings.monitor.sheds(detail)
    }

    /// Says, once for each path, that a file goes without names or unwind rules for lack of an answer.
    fn report_hang(&self, path: &Path) {
        if self.hangs.lock().put(path.to_owned(), ()).is_none() {
            tracing::warn!(
                "a worker did not answer in time about {path:?}, so its stacks may be short or \
                 unnamed; check its file system, or raise symbols.worker_deadline"
            );
        }
    }

    /// How long a request may take in all, with its time in the queue and its second attempts.
    fn patience(&self) -> Duration {
        self.settings.worker_deadline.saturating_mul(4)
    }
}

struct Stage {
    shared: Arc<Shared>,
    finds: Pool<FindJob>,
    parsers: Arc<Pool<ParseJob>>,
}

/// A handle to the threads and processes that work on files. They end with its last clone.
#[derive(Clone)]
pub struct Files(Arc<Stage>);

impl Files {
    /// `reply` must not block. It is called on other threads, unless a full queue refuses a request.
    pub fn start(
        settings: Settings,
        reply: impl Fn(Reply) + Send + Sync + 'static,
    ) -> io::Result<Self> {
        let metrics = Metrics::new().map_err(io::Error::other)?;
        let debuginfod = settings.debuginfod.clone();
        let shared = Arc::new(Shared {
            reply: Box::new(reply),
            pins: Pins::new(settings.max_open_files, &metrics),
            roots: Roots::new()?,
            names: NameCache::new(
                settings.name_cache_bytes,
                Arc::clone(&settings.monitor),
                metrics.name_cache_bytes.clone(),
            )
            .into(),
            downloads: (debuginfod.map(|d| Downloads::start(d, &metrics))).transpose()?,
            stuck: Stuck::default(),
            hangs: Mutex::new(LruCache::new(REPORTED_HANGS)),
            metrics,
            settings,
        });
        let parsers = Arc::new(Pool::start(&shared, |lane| Reader::new(&shared, lane))?);
        let finds = Pool::start(&shared, |lane| Finder::new(&shared, &parsers, lane))?;
        let stage = Arc::new(Stage { shared, finds, parsers });
        let weak = Arc::downgrade(&stage);
        let sweeper = thread::Builder::new().name("cairn-sweep".to_owned());
        sweeper.spawn(move || sweep(&weak))?;
        Ok(Self(stage))
    }

    /// Asks for the file behind a mapping. Returns at once.
    pub fn find(&self, mapped: Arc<MappedFile>, context: SearchContext) {
        self.0.finds.submit(FindJob { mapped, context, waiter: None });
    }

    /// Like [`Self::find`], but blocks, for a bounded time.
    pub fn find_now(&self, mapped: Arc<MappedFile>, context: SearchContext) -> Option<File> {
        let (waiter, outcome) = std::sync::mpsc::channel();
        self.0.finds.submit(FindJob { mapped, context, waiter: Some(waiter) });
        outcome.recv().ok()?
    }

    /// Like [`Self::find_now`], for a mapping that a living process has at this moment.
    pub fn find_mapped(&self, pid: Pid, mapping: &Mapping) -> Option<File> {
        let context = SearchContext {
            pid,
            tid: Tid(pid.0),
            sampled_at: Timestamp::now(),
            parent: None,
            mount_namespace: roots::namespace_of(pid)?,
            range: mapping.range.clone(),
        };
        self.find_now(mapping.file.clone(), context)
    }

    /// Asks for a chunk of a file's unwind rows. Returns at once.
    pub fn load_rows(&self, file: &File, index: ChunkIndex) {
        self.0.parsers.submit(ParseJob { file: file.clone(), question: Question::Rows(index) });
    }

    /// Names offsets in a file, without the cache. Blocks, for a bounded time.
    pub fn name(&self, file: &File, offsets: &[FileOffset]) -> Names {
        names::name(&self.0.shared, &self.0.parsers, file, offsets)
    }

    /// Where the file's code publishes its threads' context, if it does. `None` if the file cannot be
    /// read now. Blocks, for a bounded time.
    pub fn publishers(&self, file: &File) -> Option<Option<Published>> {
        file.0.content.published.get().copied().or_else(|| self.0.parsers.publishers(file))
    }

    /// Where to probe a file. `None` if it cannot be read now. Blocks, for a bounded time.
    pub fn sites(&self, file: &File, wanted: Wanted) -> Option<Sites> {
        self.0.parsers.sites(file, wanted)
    }

    /// Whether it has been written to since it was found.
    pub fn has_changed(&self, file: &File) -> bool {
        file.0.freshness(&self.0.shared.metrics) == content::Freshness::Changed
    }

    /// What the names of a file depend on. `None` if it may have changed.
    pub fn revision(&self, file: &File) -> Option<Revision> {
        names::revision(&self.0.shared, file)
    }

    /// The locations of offsets in a file that is mapped as `path`, and the revision that they hold
    /// for. Blocks, for a bounded time. After the `deadline`, only
    /// the offsets in the cache get names.
    pub fn locations(
        &self,
        file: Option<&File>,
        path: &Text,
        offsets: &[FileOffset],
        deadline: std::time::Instant,
        dictionary: &Dictionary,
    ) -> (Vec<Id<Location>>, Option<Revision>) {
        names::locations(
            &self.0.shared,
            &self.0.parsers,
            (file, path),
            offsets,
            deadline,
            dictionary,
        )
    }

    /// The means to read files that workloads append to, for one thread.
    pub fn tail(&self) -> FileFollower {
        FileFollower::new(&self.0.shared)
    }

    /// How long the files of one round may take together.
    pub fn patience(&self) -> Duration {
        self.0.shared.settings.worker_deadline
    }

    /// Whether so many files are open that those which are idle should make room.
    pub fn is_crowded(&self) -> bool {
        let shared = &self.0.shared;
        shared.metrics.open_files.get() as usize > shared.settings.max_open_files / 2
    }

    /// Adds this stage's metrics to `registry`.
    pub fn register_metrics(&self, registry: &prometheus::Registry) -> prometheus::Result<()> {
        self.0.shared.metrics.register(registry)
    }
}

fn sweep(stage: &Weak<Stage>) {
    while let Some(stage) = stage.upgrade() {
        let shared = &stage.shared;
        stage.finds.expire();
        stage.parsers.expire();
        shared.pins.release_idle(shared.settings.linger / 3);
        shared.metrics.stuck_workers.set(shared.stuck.reap() as i64);
        let tick = shared.tick();
        drop(stage);
        thread::sleep(tick);
    }
}

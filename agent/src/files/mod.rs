//! Workloads' files: finding the one that was mapped, and having it parsed at arm's length.

mod mapped;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

pub use mapped::{Inode, MappedFile, Whereabouts};

use crate::profile::Line;
use crate::units::FileOffset;
use crate::unwind::chunk::{Chunk, ChunkIndex};

/// One content of one file. Never below `FileId::FIRST`, and never used for another content.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FileId(pub u32);

impl FileId {
    /// Lower numbers have meanings of their own in the kernel's maps.
    pub const FIRST: Self = Self(2);
}

/// A file that has been found. It stays open, even if deleted, until the last clone is dropped.
#[derive(Clone, Debug)]
pub struct File(FileId);

impl File {
    pub fn id(&self) -> FileId {
        self.0
    }
}

#[derive(Clone, Debug)]
pub struct Settings {
    /// A file that is no longer in use is closed everywhere within this time.
    pub linger: Duration,
    pub max_open_files: usize,
    pub name_cache_bytes: u64,
    pub worker_memory_bytes: u64,
    /// How long a worker may spend on one request.
    pub worker_deadline: Duration,
    /// Whether to read source files, lines and inlined calls from DWARF.
    pub lines: bool,
    pub debuginfod: Option<Debuginfod>,
}

#[derive(Clone, Debug)]
pub struct Debuginfod {
    pub urls: Vec<String>,
    pub cache_dir: PathBuf,
    pub cache_bytes: u64,
}

/// The answer to one request. Every request gets exactly one, within a bounded time.
#[derive(Debug)]
pub enum Reply {
    /// `None` if the file that was mapped cannot be had, or cannot be told from another.
    Found {
        mapped: Arc<MappedFile>,
        file: Option<File>,
    },
    /// A file that is not ELF has `Rule::FramePointer` throughout; one that failed, `Rule::Unreadable`.
    Rows {
        file: FileId,
        index: ChunkIndex,
        chunk: Chunk,
    },
}

/// What a file says about one of its offsets.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Symbol {
    /// The innermost inlined call first and the enclosing function last. Never empty.
    Named(Vec<Line>),
    /// No symbol covers the offset. `function` is where the unwind rules say its function starts.
    Unnamed { function: Option<FileOffset> },
}

#[derive(Clone, Debug)]
pub struct Names {
    pub build_id: Option<String>,
    /// One for each offset that was asked for.
    pub symbols: Vec<Symbol>,
}

/// A handle to the threads and processes that work on files.
#[derive(Clone)]
pub struct Files {}

impl Files {
    /// `reply` is called on other threads, and must not block.
    pub fn start(
        _settings: Settings,
        _reply: impl Fn(Reply) + Send + Sync + 'static,
    ) -> std::io::Result<Self> {
        todo!()
    }

    /// Asks for the file behind a mapping. Returns at once.
    pub fn find(&self, _mapped: Arc<MappedFile>, _whereabouts: Whereabouts) {
        todo!()
    }

    /// Asks for a chunk of a file's unwind rows. Returns at once.
    pub fn load_rows(&self, _file: &File, _index: ChunkIndex) {
        todo!()
    }

    /// Names offsets in a file. Blocks, for a bounded time, and never delays `load_rows`.
    pub fn name(&self, _file: &File, _offsets: &[FileOffset]) -> Names {
        todo!()
    }

    /// Adds this stage's metrics to `registry`.
    pub fn register_metrics(&self, _registry: &prometheus::Registry) -> prometheus::Result<()> {
        todo!()
    }
}

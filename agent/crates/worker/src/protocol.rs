//! What the agent and its workers say to each other. Each request has one reply.

use std::ffi::OsString;
use std::path::PathBuf;

use cairn_ebpf::context::Publishers;
use cairn_ebpf::unwind::{PackedRule, Row};
use cairn_profile::units::FileOffset;
use cairn_profile::{CodeSegment, Line, Probe};
use rustix::fs::OFlags;
use serde::{Deserialize, Serialize};

use crate::chunk::{Chunk, ChunkIndex};

pub const MAX_TEXT_BYTES: usize = 1024;
pub const MAX_READ_BYTES: usize = 256 << 10;
pub const MAX_LINES: usize = 128;
pub const MAX_SITES: usize = 1024;
pub const MAX_BUILD_ID_BYTES: usize = 64;

/// A worker's first message: that it has given up what it must, or why it cannot.
pub type Ready = Result<(), String>;

/// The reply is a `bool`, whether it worked, unless it says otherwise.
#[derive(Debug, Serialize, Deserialize)]
pub enum OpenerRequest {
    /// Comes with a root directory. The reply comes with an `O_PATH` descriptor.
    Locate(OsString, Links),
    /// Comes with an `O_PATH` descriptor. The reply is an `Option<Vec<u8>>`: the bytes from that
    /// offset on, up to [`MAX_READ_BYTES`].
    Read(FileOffset),
    /// Comes with an `O_PATH` descriptor and a parser's socket. The opener opens the first for
    /// reading, and sends it on the second with the request.
    Forward(Request),
    /// Each comes with a directory, in which it makes an empty file or removes one.
    Create(OsString),
    Remove(OsString),
    /// Comes with an `O_PATH` descriptor of a Unix socket. The reply comes with a connection.
    Connect,
}

/// What a path that ends in a symbolic link stands for.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Links {
    Follow,
    Keep,
}

impl Links {
    pub fn flags(self) -> OFlags {
        let pin = OFlags::PATH | OFlags::CLOEXEC;
        match self {
            Self::Follow => pin,
            Self::Keep => pin | OFlags::NOFOLLOW,
        }
    }
}

/// The agent's number for a file that a parser holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Key(pub u32);

/// A file comes as an `O_PATH` descriptor from the agent, or already open from the opener. The reply
/// to a request with a file is an `Option`, which is `None` if the parser cannot open the file.
#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    /// Comes with the file. The reply is its [`Summary`].
    Open(Key),
    /// Comes with what may hold the file's debug information. If it does, the reply is its
    /// [`Summary`], within a second `Option`.
    Attach(Key, Proof),
    /// The reply is an `Option<Rows>`.
    Rows(Key, ChunkIndex),
    /// The reply is [`Symbols`].
    Name { key: Key, offsets: Vec<FileOffset>, lines: bool },
    /// The reply is an `Option<Published>`.
    Publishers(Key),
    /// The reply is [`Sites`].
    Sites(Key, Wanted),
    /// The reply is `()`.
    Close(Vec<Key>),
}

/// What must agree for a debug file to be believed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Proof {
    BuildId,
    Checksum,
    /// The ID in the DWARF's link to its [`Supplement`].
    SupplementId,
    /// The ID of the unit whose [`SplitFile`] was asked for.
    UnitId,
}

/// The file into which `dwz` has moved the DWARF that several programs have in common.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Supplement {
    /// Absolute, or relative to the file that links to it.
    pub path: PathBuf,
    pub id: Vec<u8>,
}

impl Supplement {
    pub fn is_valid(&self) -> bool {
        is_build_id(&self.id) && self.path.as_os_str().len() <= MAX_TEXT_BYTES
    }
}

/// The `.dwo` file with a unit's functions.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SplitFile {
    /// Where the compiler ran.
    pub directory: PathBuf,
    pub name: PathBuf,
}

impl SplitFile {
    /// Clang can also leave the split half in the object file.
    pub fn is_valid(&self) -> bool {
        self.name.extension().is_some_and(|it| it == "dwo" || it == "o")
            && self.directory.join(&self.name).as_os_str().len() <= 4 * MAX_TEXT_BYTES
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Summary {
    /// A checksum of both ends of the file, which hold its headers and its symbols' names.
    pub fingerprint: u32,
    pub is_elf: bool,
    /// Whether it may have ELF files in it.
    pub is_archive: bool,
    /// Whether it is a PE file of .NET.
    pub is_assembly: bool,
    /// Where its assemblies begin, if it is a single-file application of .NET.
    pub bundle_start: Option<FileOffset>,
    pub has_symtab: bool,
    pub has_dwarf: bool,
    /// Whether its DWARF may need a [`SplitFile`].
    pub may_be_split: bool,
    pub supplement: Option<Supplement>,
    pub build_id: Option<Vec<u8>>,
    pub code: Option<CodeSegment>,
    /// The name of the debug file.
    pub debuglink: Option<String>,
    pub interpreter: Option<Interpreter>,
}

impl Summary {
    pub fn is_valid(&self) -> bool {
        self.build_id.as_deref().is_none_or(is_build_id)
            && self.supplement.as_ref().is_none_or(Supplement::is_valid)
            && self.debuglink.as_deref().is_none_or(is_file_name)
            && self.interpreter.as_ref().is_none_or(Interpreter::is_valid)
    }

    pub fn build_id_hex(&self) -> Option<String> {
        self.build_id.as_deref().map(hex)
    }
}

pub fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// An interpreter or a VM that [`crate::Detect`] has recognised in a file.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Interpreter {
    /// The ID of its runtime.
    pub runtime: u32,
    /// The native code that runs interpreted frames.
    pub loops: Vec<std::ops::Range<FileOffset>>,
    /// Whether generated code that calls those loops is a mere trampoline.
    pub has_trampolines: bool,
    /// The frame of its JIT's code, if that has no frame pointer.
    pub jit_frame: Option<JitFrame>,
    /// What its runtime needs to walk those frames, or else a name such as `Lua 4`, for the log.
    pub layout: Result<Vec<u8>, String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum JitFrame {
    /// It is jumped to, and runs in the frame that the interpreter's loop has at this offset.
    OfLoop(FileOffset),
    /// It saves three registers when it is entered, and its calls among itself are jumps.
    SavedRegisters,
}

impl Interpreter {
    /// A runtime whose frames do not take the place of a loop's.
    pub fn without_loops(runtime: u32, layout: Result<Vec<u8>, String>) -> Self {
        Self { runtime, loops: Vec::new(), has_trampolines: false, jit_frame: None, layout }
    }

    pub fn is_loop(&self, offset: FileOffset) -> bool {
        self.loops.iter().any(|part| part.contains(&offset))
    }

    fn is_valid(&self) -> bool {
        self.loops.len() <= 16
            && match &self.layout {
                Ok(layout) => layout.len() <= 4 * MAX_TEXT_BYTES,
                Err(name) => name.len() < 64 && name.is_ascii(),
            }
    }
}

/// Where a file's code publishes what each thread is working on. Addresses are as linked.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Published {
    pub publishers: [u64; size_of::<Publishers>() / 8],
    /// Of the pointer to what Elastic's agent says of its process.
    pub elastic_process: Option<u64>,
    /// Some of its code, which shows by its place in a process where all the rest is.
    pub code: (FileOffset, u64),
}

/// What to probe in a file.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Wanted {
    /// This only has the file opened, and so its [`Summary`] made.
    Nothing,
    Allocators,
    Probe(Probe),
}

/// An instruction to probe.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Site {
    pub offset: FileOffset,
    /// A `cairn_ebpf::probe::Role`.
    pub role: u8,
    /// If not, the kernel must single-step it.
    pub is_emulated: bool,
    /// The counter by which a USDT probe knows that it is watched.
    pub semaphore: Option<FileOffset>,
}

/// Or else why the file has none, as the end of a sentence.
pub type Sites = Result<Vec<Site>, String>;

pub fn is_build_id(bytes: &[u8]) -> bool {
    (2..=MAX_BUILD_ID_BYTES).contains(&bytes.len())
}

pub fn is_file_name(name: &str) -> bool {
    (1..=255).contains(&name.len()) && !name.contains(['/', '\0'])
}

/// A [`Chunk`] that has yet to be checked.
#[derive(Debug, Serialize, Deserialize)]
pub struct Rows {
    rows: Vec<[u8; size_of::<Row>()]>,
    rules: Vec<[u8; size_of::<PackedRule>()]>,
}

impl Rows {
    pub fn new(chunk: &Chunk) -> Self {
        Self {
            rows: bytemuck::cast_slice(chunk.rows()).to_vec(),
            rules: bytemuck::cast_slice(chunk.rules()).to_vec(),
        }
    }

    pub fn into_chunk(self) -> Option<Chunk> {
        Chunk::new(
            self.rows.into_iter().map(bytemuck::cast).collect(),
            self.rules.into_iter().map(bytemuck::cast).collect(),
        )
    }
}

/// What a file says about one of its offsets.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Symbol {
    /// The innermost inlined call first and the enclosing function last. Never empty.
    Named(Vec<Line>),
    /// No symbol covers the offset. `function` is where the unwind rules say its function starts.
    Unnamed { function: Option<FileOffset> },
}

impl Symbol {
    pub const UNKNOWN: Self = Self::Unnamed { function: None };

    /// The memory that it holds beyond its own size.
    pub fn heap_bytes(&self) -> usize {
        let Self::Named(lines) = self else { return 0 };
        size_of_val(&lines[..]) + lines.iter().flat_map(texts).map(String::len).sum::<usize>()
    }

    fn is_valid(&self) -> bool {
        let Self::Named(lines) = self else {
            return true;
        };
        (1..=MAX_LINES).contains(&lines.len())
            && lines.iter().flat_map(texts).all(|text| (1..=MAX_TEXT_BYTES).contains(&text.len()))
    }
}

fn texts(line: &Line) -> impl Iterator<Item = &String> {
    [&line.function].into_iter().chain(&line.file).chain(&line.declared_in)
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Symbols {
    /// For the first offsets: as many as fit in a message.
    pub symbols: Vec<Symbol>,
    /// What the next offset needs. The agent attaches that if it can, and asks again.
    pub needs: Option<SplitFile>,
    /// Whether a symbol table or DWARF could not be read.
    pub damaged: bool,
}

impl Symbols {
    pub fn is_valid(&self, asked: usize) -> bool {
        (usize::from(self.needs.is_none())..=asked).contains(&self.symbols.len())
            && self.needs.as_ref().is_none_or(SplitFile::is_valid)
            && self.symbols.iter().all(Symbol::is_valid)
    }
}

//! What a symbolizer says about one address, before the dictionary takes it in.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use cairn_ebpf::runtimes::RuntimeId;
use cairn_ebpf::unwind::Truncation;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum FrameKind {
    Native,
    Kernel,
    Interpreted,
    /// By a JIT.
    Generated,
    /// Not code, but a remark such as `[truncated: depth]`, or the mapping that a fault touched.
    Marker,
}

/// One address in a stack, with its names.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Frame {
    pub kind: FrameKind,
    /// The interpreter or VM that has named it.
    pub runtime: Option<RuntimeId>,
    pub module: Option<Arc<Module>>,
    /// The offset in the module's file, or the address in the kernel. Zero without a module.
    pub address: u64,
    /// The innermost inlined call first and the enclosing function last. Never empty.
    pub lines: Vec<Line>,
    /// Whether `lines` come from symbols, and are not a stand-in such as `libfoo.so+0x1a2b`.
    pub named: bool,
}

/// A file that holds code, or the kernel. pprof calls it a mapping.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Module {
    pub path: String,
    /// The GNU build ID, in hexadecimal.
    pub build_id: Option<String>,
    /// `None` if the addresses in the file's symbols are its offsets, as in most PIE files.
    pub code: Option<CodeSegment>,
}

/// The start of a file's first segment of code, rounded down to the segment's alignment.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct CodeSegment {
    pub offset: u64,
    /// How far the linker's addresses lie above the offsets.
    pub bias: u64,
}

/// A function and, where debug information says so, a place in its source.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Line {
    /// Demangled.
    pub function: String,
    pub file: Option<String>,
    pub line: Option<u32>,
    /// The line on which the function is declared.
    pub start_line: Option<u32>,
    /// The file that declares the function, if that is not `file`, as with code that is included.
    pub declared_in: Option<String>,
}

impl Line {
    pub fn function(name: impl Into<String>) -> Self {
        Self { function: name.into(), ..Self::default() }
    }
}

impl Module {
    /// The path without the kernel's remark that the file has been deleted.
    pub fn file_path(&self) -> &str {
        self.path.trim_end_matches(" (deleted)")
    }

    pub fn file_name(&self) -> &str {
        self.file_path().rsplit('/').next().unwrap_or_default()
    }
}

impl Frame {
    /// A function that no file holds: an interpreter's, or a JIT's.
    pub fn of_line(kind: FrameKind, line: Option<Line>) -> Self {
        let unknown = Self::unknown(kind);
        line.map_or(unknown.clone(), |line| Self { lines: vec![line], named: true, ..unknown })
    }

    /// Code about which nothing is known.
    pub fn unknown(kind: FrameKind) -> Self {
        Self::stand_in(kind, "[unknown]".to_owned())
    }

    /// The root of a stack that was cut short.
    pub fn truncated(reason: Truncation) -> Self {
        Self::stand_in(FrameKind::Marker, format!("[truncated: {}]", reason.name()))
    }

    /// A remark in place of a function.
    pub fn marker(text: &str) -> Self {
        Self::stand_in(FrameKind::Marker, text.to_owned())
    }

    fn stand_in(kind: FrameKind, text: String) -> Self {
        let lines = vec![Line::function(text)];
        Self { kind, runtime: None, module: None, address: 0, lines, named: false }
    }
}

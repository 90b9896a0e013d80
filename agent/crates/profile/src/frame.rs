use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Truncation;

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
    pub module: Option<Arc<Module>>,
    /// The offset in the module's file, or the address in the kernel. Zero without a module.
    pub address: u64,
    /// The innermost inlined call first and the enclosing function last. Never empty.
    pub lines: Vec<Line>,
    /// Whether `lines` come from symbols, and are not a stand-in such as `libfoo.so+0x1a2b`.
    pub named: bool,
}

/// A file that holds code, or the kernel.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Module {
    pub path: String,
    /// The GNU build ID, in hexadecimal.
    pub build_id: Option<String>,
}

/// A function and, where debug information says so, a place in its source.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Line {
    /// Demangled.
    pub function: String,
    pub file: Option<String>,
    pub line: Option<u32>,
}

impl Line {
    pub fn function(name: impl Into<String>) -> Self {
        Self { function: name.into(), ..Self::default() }
    }
}

pub fn is_c_library(path: &str) -> bool {
    let file = path.rsplit('/').next().unwrap_or(path);
    let starts = ["libc.so", "libc-2.", "libpthread", "ld-linux", "ld-musl-"];
    starts.iter().any(|start| file.starts_with(start))
}

impl Frame {
    pub fn is_in_c_library(&self) -> bool {
        self.module.as_ref().is_some_and(|module| is_c_library(&module.path))
    }

    /// Code about which nothing is known.
    pub fn unknown(kind: FrameKind) -> Self {
        Self::stand_in(kind, "[unknown]".to_owned())
    }

    /// The root of a stack that was cut short.
    pub fn truncated(reason: Truncation) -> Self {
        Self::stand_in(FrameKind::Marker, format!("[truncated: {}]", reason.name()))
    }

    /// The leaf of a page fault's stack.
    pub fn fault_mapping(mapping: &str) -> Self {
        Self::stand_in(FrameKind::Marker, mapping.to_owned())
    }

    fn stand_in(kind: FrameKind, text: String) -> Self {
        Self { kind, module: None, address: 0, lines: vec![Line::function(text)], named: false }
    }
}

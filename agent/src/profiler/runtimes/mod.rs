//! Code that is not a file's machine code: what interpreters run, and what JITs generate.
//!
//! An interpreter is recognised in a file by the worker, as a [`Runtime`]. The sampler then adds that
//! runtime's own frames to each stack, and [`merge_frames`] puts them among the native ones.

pub mod jit;
mod merge;
mod needs;
pub mod python;

use cairn_profile::units::FileOffset;
use serde::{Deserialize, Serialize};

pub use merge::{Alignment, merge_frames};
pub use needs::{Need, Needs, Symptoms, flags_of};

/// The `runtimes` section of the configuration.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "keys and values")]
pub struct Settings {
    pub python: bool,
    pub jit: bool,
    pub java_attach: bool,
}

impl Default for Settings {
    fn default() -> Self {
        Self { python: true, jit: true, java_attach: false }
    }
}

/// An interpreter that a file holds.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Runtime {
    Python(python::Build),
    /// One whose frames Cairn cannot walk, by its name.
    Unsupported(String),
}

/// Runs in a parser.
pub fn detect(file: &[u8], function_around: cairn_worker::FunctionAround<'_>) -> Option<Vec<u8>> {
    postcard::to_stdvec(&python::detect(file, function_around)?).ok()
}

impl Runtime {
    pub fn of(file: &super::files::File) -> Option<Self> {
        postcard::from_bytes(file.runtime()?).ok().filter(Self::is_valid)
    }

    /// Whether a worker could have sent it.
    pub fn is_valid(&self) -> bool {
        match self {
            Self::Python(build) => build.is_valid(),
            Self::Unsupported(name) => name.len() < 64 && name.is_ascii(),
        }
    }

    /// Whether a native frame at this offset is one that runs interpreted frames.
    pub fn is_loop(&self, offset: FileOffset) -> bool {
        match self {
            Self::Python(build) => build.loops.iter().any(|part| part.contains(&offset)),
            Self::Unsupported(_) => false,
        }
    }
}

//! Code that is not a file's machine code: what interpreters run, and what JITs generate.
//!
//! Each runtime is a folder that implements [`Runtime`], and an entry in [`ALL`].

mod arguments;
mod beam;
mod dotnet;
mod function;
mod generated;
mod hotspot;
mod jit;
mod loops;
mod merge;
mod perl;
mod php;
mod python;
mod ruby;
mod runtime;
mod v8;
mod vm;

use std::collections::BTreeSet;

use cairn_ebpf::runtimes::RuntimeId;
use cairn_profile::text::printable;
use cairn_profile::{FrameKind, Location};
use cairn_worker::FunctionAround;
use cairn_worker::protocol::Interpreter;
use serde::Deserialize;

pub use generated::{
    Context, GeneratedCode, GeneratedFrame, ProcessId, SampledProcess, TimeSlice, jit_frames,
};
pub use merge::{Alignment, merge_frames};
pub use runtime::{Diagnosis, Runtime, Symbolized};

pub use vm::{Memory, VmFile, VmNames, Vms};

pub const ALL: [&dyn Runtime; 9] = [
    &beam::Beam,
    &dotnet::DotNet,
    &python::Python,
    &perl::Perl,
    &php::Php,
    &ruby::Ruby,
    &hotspot::HotSpot,
    &v8::V8,
    &jit::JitFiles,
];

/// The `runtimes` section of the configuration.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "keys and values")]
pub struct Settings {
    pub python: bool,
    pub dotnet: bool,
    pub erlang: bool,
    pub java: bool,
    pub node: bool,
    pub perl: bool,
    pub php: bool,
    pub ruby: bool,
    pub jit: bool,
    pub java_attach: bool,
}

impl Default for Settings {
    fn default() -> Self {
        Self::all(true)
    }
}

impl Settings {
    fn all(on: bool) -> Self {
        Self {
            python: on,
            dotnet: on,
            erlang: on,
            java: on,
            node: on,
            perl: on,
            php: on,
            ruby: on,
            jit: on,
            java_attach: false,
        }
    }

    /// Without the runtimes whose frames the sampler has to read.
    #[must_use]
    pub fn only_jit_files(&self) -> Self {
        Self { jit: self.jit, java_attach: self.java_attach, ..Self::all(false) }
    }
}

pub fn enabled(settings: &Settings) -> impl Iterator<Item = &'static dyn Runtime> {
    ALL.into_iter().filter(|runtime| runtime.is_enabled(settings))
}

pub fn with_id(id: RuntimeId) -> Option<&'static dyn Runtime> {
    ALL.into_iter().find(|runtime| runtime.id() == Some(id))
}

/// The value of OpenTelemetry's `profile.frame.type`, or one of Cairn's own where none fits.
pub fn frame_type(location: &Location) -> &'static str {
    let function = location.function();
    let source = function.source.as_deref().unwrap_or_default();
    match (function.runtime.and_then(with_id), function.kind) {
        (Some(runtime), _) => runtime.frame_type(),
        (_, FrameKind::Kernel) => "kernel",
        (_, FrameKind::Generated) => jit::JitFiles.frame_type(),
        (_, FrameKind::Interpreted | FrameKind::Marker) => "unknown",
        _ if location.is_managed() => dotnet::DotNet.frame_type(),
        _ if source.ends_with(".go") => "go",
        _ if source.ends_with(".rs") => "rust",
        _ => "native",
    }
}

/// The options of the interpreter whose program has this name, such as `lua5.4`.
pub fn options_of(file_name: &str) -> Option<arguments::Options> {
    let program = file_name.trim_end_matches(|it: char| it.is_ascii_digit() || it == '.');
    ALL.iter().filter_map(|runtime| runtime.options()).find(|options| options.program == program)
}

/// Runs in a parser.
pub fn detect(file: &[u8], function_around: FunctionAround<'_>) -> Option<Interpreter> {
    ALL.iter().find_map(|runtime| runtime.detect(file, function_around))
}

/// A sentence for each thing that a runtime in these samples seems to lack.
pub fn hints(samples: &[cairn_profile::Sample]) -> Vec<String> {
    let unread = BTreeSet::from_iter(
        samples.iter().filter_map(|it| it.attributes.unread_runtime.as_deref()),
    );
    let unread = unread.into_iter().map(|name| {
        format!("Cairn cannot read {}, so its own functions are missing.", printable(name))
    });
    unread.chain(ALL.iter().flat_map(|runtime| runtime.hints(samples))).collect()
}

#[cfg(any(test, fuzzing))]
pub fn fuzz(bytes: &[u8]) {
    ALL.iter().for_each(|runtime| runtime.fuzz(bytes));
}

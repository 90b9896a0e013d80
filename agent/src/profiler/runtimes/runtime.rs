//! What the rest of Cairn asks of a runtime. Each implements the methods that concern it.

use std::io;
use std::path::Path;
use std::sync::Arc;

use cairn_ebpf::runtimes::{RuntimeId, State};
use cairn_profile::units::{Address, Pid};
use cairn_profile::{Line, Sample};
use cairn_worker::FunctionAround;
use cairn_worker::protocol::Interpreter;

use super::Settings;
use super::arguments::Options;
use super::generated::{Context, GeneratedCode};
use super::vm::{AttachError, Memory, Vm};

pub trait Runtime: Sync {
    fn is_enabled(&self, settings: &Settings) -> bool;

    /// The ID of its step in the sampler, if it has frames of its own to walk.
    fn id(&self) -> Option<RuntimeId> {
        None
    }

    /// What OpenTelemetry's conventions call its frames.
    fn frame_type(&self) -> &'static str {
        "jit"
    }

    /// Whether a file holds this runtime. It runs in a parser.
    fn detect(&self, _file: &[u8], _function_around: FunctionAround<'_>) -> Option<Interpreter> {
        None
    }

    /// What the sampler's step needs for a process that has the first of the interpreter's loops at
    /// this address. `layout` comes from [`Self::detect`], but is not to be trusted.
    fn sampler_state(&self, _layout: &[u8], _first_loop: Address) -> Option<State> {
        None
    }

    /// The function that the step has described, at a position in its code.
    fn symbolize(&self, _description: &[u8], _position: Option<u32>) -> Symbolized {
        Symbolized::Unreadable
    }

    /// Whether its frames lie on the machine's stack, and are named from its process's memory.
    fn is_vm(&self) -> bool {
        false
    }

    /// Learns what it takes to read a process's VM. `layout` comes from [`Self::detect`], but is not
    /// to be trusted. The file's code has its offset plus `bias` as its address.
    fn attach(
        &self,
        _layout: &[u8],
        _bias: u64,
        _: &mut Memory,
    ) -> Result<Box<dyn Vm>, AttachError> {
        Err(AttachError::NotYet)
    }

    /// Whether this library runs coroutines, whose native stacks have only some of their frames.
    fn switches_stacks(&self, _library: &Path) -> bool {
        false
    }

    /// Starts what names the machine code that this runtime generates.
    fn follow_generated_code(&self, _: &Context) -> Option<io::Result<Arc<dyn GeneratedCode>>> {
        None
    }

    /// For `cairn check`: why a running process would lack names, going by one of its files' names.
    fn diagnose(&self, _pid: Pid, _file: &str, _settings: &Settings) -> Option<Diagnosis> {
        None
    }

    /// For the page: how to find the script in its command line.
    fn options(&self) -> Option<Options> {
        None
    }

    /// For the summary and the page: a sentence for each thing that these samples seem to lack.
    fn hints(&self, _samples: &[Sample]) -> Vec<String> {
        Vec::new()
    }

    /// Feeds the runtime's decoders, which must not panic.
    #[cfg(any(test, fuzzing))]
    fn fuzz(&self, bytes: &[u8]);
}

pub enum Symbolized {
    Function(Line),
    /// The runtime's own tracebacks leave this frame out.
    Hidden,
    Unreadable,
}

pub struct Diagnosis {
    /// It completes "process 7 runs".
    pub runs: String,
    pub remedy: String,
}

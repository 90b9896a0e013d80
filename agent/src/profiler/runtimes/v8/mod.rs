//! V8, as Node.js builds it: with the constants that describe its objects for debuggers.

mod build;
mod code;
mod frames;
mod function;
mod heap;
mod lines;
mod maglev;
mod positions;

use cairn_ebpf::runtimes::v8::ID;
use cairn_ebpf::runtimes::{DescriptionWords, RuntimeId, VmEntry};
use cairn_profile::Line;
use cairn_profile::units::Pid;
use cairn_worker::FunctionAround;
use cairn_worker::protocol::Interpreter;

use super::Settings;
use super::arguments::Options;
use super::runtime::{Diagnosis, Runtime};
use super::vm::{AttachError, Memory, Vm};
use build::Build;
use cairn_worker::formats::symbols::Symbols;
use heap::Heap;
use lines::LineTables;

/// The numbers in `libnode.so.N` from Node.js 18 to 26.
const LIBRARY_VERSIONS: std::ops::RangeInclusive<u32> = 108..=147;

pub struct V8;

struct Process {
    build: Build,
    lines: LineTables,
}

impl Runtime for V8 {
    fn is_enabled(&self, settings: &Settings) -> bool {
        settings.node
    }

    fn id(&self) -> Option<RuntimeId> {
        Some(ID)
    }

    fn frame_type(&self) -> &'static str {
        "v8js"
    }

    fn is_vm(&self) -> bool {
        true
    }

    fn detect(&self, file: &[u8], function_around: FunctionAround<'_>) -> Option<Interpreter> {
        let build = Build::detect(&Symbols::parse(file)?, function_around)?;
        let layout = build.map(|build| postcard::to_stdvec(&build).unwrap_or_default());
        Some(Interpreter::without_loops(ID.0, layout))
    }

    fn attach(
        &self,
        layout: &[u8],
        bias: u64,
        memory: &mut Memory,
    ) -> Result<Box<dyn Vm>, AttachError> {
        let build: Build = postcard::from_bytes(layout).map_err(|_| AttachError::NotYet)?;
        // This shows whether the memory may be read at all. The mapping may be V8's copy of its builtins,
        // which lacks the padding at both ends.
        let middle = build.builtins.start.midpoint(build.builtins.end);
        memory.get::<u8>(bias, middle).ok_or(AttachError::NotYet)?;
        Ok(Box::new(Process { build, lines: LineTables::default() }))
    }

    fn diagnose(&self, _: Pid, file: &str, settings: &Settings) -> Option<Diagnosis> {
        let version = file.strip_prefix("libnode.so.")?.parse().ok()?;
        (settings.node && !LIBRARY_VERSIONS.contains(&version)).then(|| Diagnosis {
            runs: format!("Node.js with {file}, which has native frames only"),
            remedy: "use Node.js 18 to 26, or start it with --perf-basic-prof".to_owned(),
        })
    }

    fn options(&self) -> Option<Options> {
        Some(Options {
            program: "node",
            with_value: &["-r", "--require", "--import", "--loader", "--env-file"],
            naming: &[],
            with_code: &["-e", "-p", "--eval", "--print"],
        })
    }

    #[cfg(any(test, fuzzing))]
    fn fuzz(&self, bytes: &[u8]) {
        positions::fuzz(bytes);
        super::vm::fuzz(bytes, |memory| {
            if let Ok(mut process) = self.attach(bytes, 4096, memory) {
                for frame in bytes.rchunks_exact(40).take(8) {
                    let mut frame: DescriptionWords = bytemuck::pod_read_unaligned(frame);
                    frame[0] %= 4;
                    process.symbolize(memory, frame);
                }
            }
        });
    }
}

impl Vm for Process {
    fn entry(&self) -> VmEntry {
        let mut entry = VmEntry::new(ID, &self.build.sampler_layout());
        (entry.builtins.start, entry.builtins.end) =
            (self.build.builtins.start, self.build.builtins.end);
        entry
    }

    fn symbolize(&mut self, memory: &mut Memory, frame: DescriptionWords) -> Option<Vec<Line>> {
        let mut heap = Heap::new(memory, &self.build);
        frames::symbolize(&mut heap, &mut self.lines, &bytemuck::cast(frame))
    }
}

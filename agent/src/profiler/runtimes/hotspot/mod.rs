//! HotSpot, the JVM of OpenJDK and of the builds that are made from it.

mod frames;
mod layout;
mod method;
mod numbers;
mod tables;

use cairn_ebpf::runtimes::hotspot::{Description, ID};
use cairn_ebpf::runtimes::{DescriptionWords, RuntimeId, VmEntry};
use cairn_profile::Line;
use cairn_profile::units::Pid;
use cairn_worker::FunctionAround;
use cairn_worker::protocol::Interpreter;

use super::Settings;
use super::arguments::Options;
use super::runtime::{Diagnosis, Runtime};
use super::vm::{AttachError, Memory, Vm};
use cairn_worker::formats::symbols::Symbols;
use layout::Layout;
use tables::{Exports, Tables};

const OPENJ9: &str = "OpenJ9";

pub struct HotSpot;

impl Runtime for HotSpot {
    fn is_enabled(&self, settings: &Settings) -> bool {
        settings.java
    }

    fn id(&self) -> Option<RuntimeId> {
        Some(ID)
    }

    fn frame_type(&self) -> &'static str {
        "jvm"
    }

    fn is_vm(&self) -> bool {
        true
    }

    fn detect(&self, file: &[u8], _: FunctionAround<'_>) -> Option<Interpreter> {
        let symbols = Symbols::parse(file)?;
        let layout = match Exports::find(&symbols) {
            Some(exports) => Ok(postcard::to_stdvec(&exports).ok()?),
            None => symbols.exported("J9_CreateJavaVM").map(|_| Err(OPENJ9.to_owned()))?,
        };
        Some(Interpreter::without_loops(ID.0, layout))
    }

    fn attach(
        &self,
        layout: &[u8],
        bias: u64,
        memory: &mut Memory,
    ) -> Result<Box<dyn Vm>, AttachError> {
        let exports = postcard::from_bytes(layout).map_err(|_| AttachError::NotYet)?;
        let read = |memory: &mut Memory| {
            let tables = Tables::read(&exports, bias, memory).ok_or(AttachError::NotYet)?;
            Layout::new(&tables, memory)
        };
        // The library's initialisers fill in the tables. Once the VM has started, they have run.
        read(memory)?;
        memory.refresh();
        Ok(Box::new(read(memory)?))
    }

    fn diagnose(&self, _: Pid, file: &str, settings: &Settings) -> Option<Diagnosis> {
        (settings.java && file.starts_with("libj9vm")).then(|| Diagnosis {
            runs: format!("{OPENJ9}, which has native frames only"),
            remedy: "use a JVM that is built on HotSpot".to_owned(),
        })
    }

    fn options(&self) -> Option<Options> {
        Some(Options {
            program: "java",
            with_value: &[
                "-cp",
                "-classpath",
                "--class-path",
                "-p",
                "--module-path",
                "--add-modules",
                "--add-opens",
                "--add-exports",
                "--add-reads",
                "--patch-module",
                "--enable-native-access",
                "--source",
            ],
            naming: &["-jar", "-m", "--module"],
            with_code: &[],
        })
    }

    #[cfg(any(test, fuzzing))]
    fn fuzz(&self, bytes: &[u8]) {
        super::vm::fuzz(bytes, |memory| {
            _ = self.attach(bytes, 4096, memory);
            if let Some(mut layout) = Layout::arbitrary(memory) {
                for frame in bytes.as_chunks::<40>().0.iter().take(8) {
                    let mut frame: Description = bytemuck::pod_read_unaligned(frame);
                    frame.kind %= 5;
                    layout.symbolize(memory, bytemuck::cast(frame));
                }
            }
        });
    }
}

impl Vm for Layout {
    fn entry(&self) -> VmEntry {
        let mut entry = VmEntry::new(ID, &self.jvm);
        let heaps = || self.jvm.heaps.iter().filter(|heap| heap.end != 0);
        entry.code.start = heaps().map(|heap| heap.start).min().unwrap_or(0);
        entry.code.end = heaps().map(|heap| heap.end).max().unwrap_or(0);
        entry
    }

    fn symbolize(&mut self, memory: &mut Memory, frame: DescriptionWords) -> Option<Vec<Line>> {
        frames::symbolize(self, memory, &bytemuck::cast::<_, Description>(frame))
    }
}

//! CPython.

mod build;
mod code;
mod detect;
mod layouts;
mod lines;

use std::path::Path;

use cairn_ebpf::runtimes::{RuntimeId, State, python};
use cairn_profile::units::{Address, Pid};
use cairn_worker::FunctionAround;
use cairn_worker::protocol::Interpreter;

use super::Settings;
use super::arguments::Options;
use super::runtime::{Diagnosis, Runtime, Symbolized};
use build::Build;
use layouts::VERSIONS;

pub struct Python;

impl Runtime for Python {
    fn is_enabled(&self, settings: &Settings) -> bool {
        settings.python
    }

    fn id(&self) -> Option<RuntimeId> {
        Some(python::ID)
    }

    fn frame_type(&self) -> &'static str {
        "cpython"
    }

    fn detect(&self, file: &[u8], function_around: FunctionAround<'_>) -> Option<Interpreter> {
        detect::detect(file, function_around)
    }

    fn sampler_state(&self, layout: &[u8], first_loop: Address) -> Option<State> {
        postcard::from_bytes::<Build>(layout)
            .ok()?
            .interpreter(first_loop)
            .map(|it| State::new(&it))
    }

    fn symbolize(&self, description: &[u8], position: Option<u32>) -> Symbolized {
        match code::line(description, position) {
            // From 3.13, the interpreter calls `__init__` through a frame with this name and file.
            Some(line)
                if line.function == "__init__" && line.file.as_deref() == Some("__init__") =>
            {
                Symbolized::Hidden
            }
            line => line.map_or(Symbolized::Unreadable, Symbolized::Function),
        }
    }

    fn switches_stacks(&self, library: &Path) -> bool {
        library.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"_greenlet"))
    }

    fn diagnose(&self, _: Pid, file: &str, _: &Settings) -> Option<Diagnosis> {
        let version = file.trim_start_matches("lib").strip_prefix("python")?.split(".so").next()?;
        let (major, minor) = version.split_once('.')?;
        let minor = minor.trim_end_matches('d').parse();
        let is_known = major == "3" && VERSIONS.iter().any(|known| Ok(known.minor) == minor);
        let (oldest, newest) = (VERSIONS.first()?.minor, VERSIONS.last()?.minor);
        (!is_known).then(|| Diagnosis {
            runs: format!("Python {version}, which has native frames only"),
            remedy: format!("use CPython 3.{oldest} to 3.{newest} with the GIL"),
        })
    }

    fn options(&self) -> Option<Options> {
        Some(Options {
            program: "python",
            with_value: &["-W", "-X"],
            naming: &["-m"],
            with_code: &["-c"],
        })
    }

    #[cfg(any(test, fuzzing))]
    fn fuzz(&self, bytes: &[u8]) {
        lines::fuzz(bytes);
        code::line(bytes, Some(40));
    }
}

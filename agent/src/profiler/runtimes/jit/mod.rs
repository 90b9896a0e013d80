//! Code that a JIT generates, named from the perf map or the jitdump that its process writes.

mod follower;
mod formats;
mod hotspot;
mod needs;
mod source;
mod table;
mod tidy;
mod v8;

use std::io;
use std::sync::Arc;

use cairn_profile::Sample;
use cairn_profile::units::Pid;

use super::Settings;
use super::generated::{Context, GeneratedCode};
use super::runtime::{Diagnosis, Runtime};

pub struct JitFiles;

impl Runtime for JitFiles {
    fn is_enabled(&self, settings: &Settings) -> bool {
        settings.jit
    }

    fn follow_generated_code(
        &self,
        context: &Context,
    ) -> Option<io::Result<Arc<dyn GeneratedCode>>> {
        Some(follower::start(context))
    }

    fn diagnose(&self, pid: Pid, file: &str, settings: &Settings) -> Option<Diagnosis> {
        needs::diagnose(pid, file, settings)
    }

    fn hints(&self, samples: &[Sample]) -> Vec<String> {
        needs::hints(samples)
    }

    #[cfg(any(test, fuzzing))]
    fn fuzz(&self, bytes: &[u8]) {
        formats::fuzz(bytes);
    }
}

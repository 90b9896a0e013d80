//! `cairn record`.

use std::{env, fs};

use anyhow::{Result, ensure};

use crate::metrics::Metrics;
use crate::pace::frequency;
use crate::process::Process;
use crate::profile::Profile;
use crate::sandbox::Sandbox;
use crate::workload::target_folder;

/// The binary under test.
pub fn cairn() -> Result<String> {
    let path = match env::var_os("CAIRN_BIN") {
        Some(path) => std::path::absolute(path)?,
        None => target_folder()?.join("release/cairn"),
    };
    ensure!(path.exists(), "{} is missing; run `cargo xtask test`", path.display());
    Ok(path.display().to_string())
}

/// A `cairn record` that is running.
pub struct Recorder {
    pub process: Process,
    profile: String,
    metrics: String,
}

pub struct Recording {
    pub profile: Profile,
    pub path: String,
    pub metrics: Metrics,
    pub stdout: String,
    pub stderr: String,
}

impl Sandbox {
    /// Profiles a command at the usual frequency.
    pub fn record(&self, command: &[impl AsRef<str>]) -> Result<Recording> {
        self.start_recording(command)?.finish()
    }

    pub fn record_at(&self, frequency: u32, command: &[impl AsRef<str>]) -> Result<Recording> {
        self.start_recording_at(frequency, command)?.finish()
    }

    /// Profiles a command with `-e`.
    pub fn record_event(&self, event: &str, command: &[&str]) -> Result<Recording> {
        self.start_recorder(&[&["-e", event, "--"], command].concat())?.finish()
    }

    pub fn start_recording(&self, command: &[impl AsRef<str>]) -> Result<Recorder> {
        self.start_recording_at(frequency(), command)
    }

    fn start_recording_at(&self, frequency: u32, command: &[impl AsRef<str>]) -> Result<Recorder> {
        let frequency = frequency.to_string();
        let mut arguments = vec!["-F", &frequency, "--"];
        arguments.extend(command.iter().map(AsRef::as_ref));
        self.start_recorder(&arguments)
    }

    /// `arguments` are all but those that name the output files.
    pub fn start_recorder(&self, arguments: &[&str]) -> Result<Recorder> {
        let (profile, metrics) = (self.new_path("profile.pb.gz"), self.new_path("metrics"));
        let cairn = cairn()?;
        let start = [&cairn, "record", "-o", &profile, "--metrics-file", &metrics];
        let process = self.spawn(&[&start, arguments].concat())?;
        Ok(Recorder { process, profile, metrics })
    }
}

impl Recorder {
    pub fn finish(mut self) -> Result<Recording> {
        let stdout = self.process.finish()?;
        Ok(Recording {
            profile: Profile::read(&self.profile)?,
            path: self.profile,
            metrics: Metrics::parse(&fs::read_to_string(&self.metrics)?)?,
            stdout,
            stderr: self.process.stderr()?,
        })
    }
}

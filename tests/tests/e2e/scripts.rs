//! What the tests of Perl, PHP and Ruby share. Each has a workload that takes the same steps.

use anyhow::{Result, ensure};
use cairn_tests::pace::{high_frequency, rates_hold, step_time};
use cairn_tests::profile::{Frame, Profile, Sample};
use cairn_tests::record::Recording;
use cairn_tests::sandbox::Sandbox;
use cairn_tests::workload::SOURCES;

use crate::vms::Place;

pub struct Language {
    pub program: &'static str,
    /// The variable that lists its other versions.
    pub others: &'static str,
    pub script: &'static str,
}

/// A frame of the language's own, or of one of its built-in functions.
pub fn is_interpreted(frame: &Frame) -> bool {
    frame.mapping.is_none() && !frame.function.starts_with('[')
}

impl Language {
    pub fn script(&self) -> String {
        format!("{SOURCES}/{}", self.script)
    }

    /// Leaves out the start and the end, at which the script gives the process other names.
    pub fn record(&self, program: &[&str], step: &str, detail: &[&str]) -> Result<Recording> {
        let (script, time) = (self.script(), step_time(600).to_string());
        let mut recording =
            Sandbox::new()?.record(&[program, &[&script, step, &time], detail].concat())?;
        ensure!(recording.metrics.accounts()?.dropped == 0);
        recording.profile = recording.profile.of_process("busy");
        Ok(recording)
    }

    /// The profile of a deep chain of calls, and the language's own backtrace of it.
    pub fn record_chain(&self, program: &[&str]) -> Result<(Profile, Vec<Place>)> {
        let recording = self.record(program, "chain", &["300"])?;
        let expected = Place::reported(&recording.stdout);
        ensure!(expected.len() > 305, "{expected:?}");
        Ok((recording.profile, expected))
    }

    /// `script` has `descend` call itself as often as its first argument says, and then spin for the
    /// seconds in its second.
    pub fn ensure_deep_stacks_are_whole_or_cut(&self, flag: &str, script: &str) -> Result<()> {
        let seconds = (step_time(1000) as f64 / 1000.0).to_string();
        let depth =
            |it: &Sample| it.frames.iter().filter(|it| it.function.ends_with("descend")).count();
        // The interpreter's start takes as long as the disk does.
        let is_starting = |it: &Sample| it.reaches_its_threads_start() && depth(it) == 0;
        let record = |calls| {
            let recording = Sandbox::new()?.record(&[self.program, flag, script, calls, &seconds]);
            recording.map(|it| it.profile.only(|sample| !is_starting(sample)))
        };
        let whole = |it: &Sample| depth(it) == 951 && it.reaches_its_threads_start();
        record("950")?.ensure_share("whole", 85, whole)?;
        record("1500")?.ensure_share("cut", 85, |it| {
            depth(it) > 950 && it.frames.len() == 1000 && it.root() == "[truncated: depth]"
        })
    }

    pub fn ensure_waits_have_frames(&self, function: &str) -> Result<()> {
        let command = [self.program, &self.script(), "doze", &step_time(600).to_string()];
        let profile = Sandbox::new()?.record_event("off-cpu", &command)?.profile.of_process("busy");
        profile.ensure_share("asleep", 70, |it| {
            it.reaches_its_threads_start() && it.passes(&[function, "schedule"])
        })
    }

    /// As another user, in a container.
    pub fn ensure_a_short_process_is_named(&self, function: &str) -> Result<()> {
        let script = format!(
            "exec 9<{}; mount -t tmpfs none /mnt; cat <&9 >/mnt/script
            exec setpriv --reuid=1234 --regid=1234 --clear-groups {} /mnt/script chain {} 5",
            self.script(),
            self.program,
            step_time(1000)
        );
        let words = ["unshare", "--pid", "--fork", "--mount-proc", "sh", "-ec", &script];
        let profile = Sandbox::new()?.record(&words)?.profile;
        profile.ensure_share("named", 70, |it| it.has(function) && !it.has("[unknown]"))
    }

    pub fn ensure_it_can_be_turned_off(&self) -> Result<()> {
        let sandbox = Sandbox::new()?;
        let config = sandbox.write("off.yaml", format!("runtimes: {{{}: false}}", self.program))?;
        let arguments =
            ["--config", &config, "--", self.program, &self.script(), "chain", "400", "0"];
        let profile = sandbox.start_recorder(&arguments)?.finish()?.profile;
        ensure!(profile.count_of(Sample::reaches_its_threads_start) > 0, "{profile}");
        ensure!(!profile.frames().any(is_interpreted), "{profile}");
        Ok(())
    }
}

/// Runs a shell command that frees and replaces functions, for the milliseconds in `$0`.
pub fn ensure_no_name_is_lent(command: &str, caller: &str, callee: &str) -> Result<()> {
    let words = ["sh", "-ec", command, &step_time(2600).to_string()];
    let record = || anyhow::Ok(Sandbox::new()?.record_at(high_frequency(), &words)?.profile);
    let mut profile = record()?;
    // The workloads go by the wall clock, and so take fewer samples on a busy machine.
    for _ in 0..4 {
        if rates_hold() && profile.count() <= 20_000 {
            profile.samples.extend(record()?.samples);
        }
    }
    ensure!(!rates_hold() || profile.count() > 20_000, "{} samples", profile.count());
    profile.ensure_callers_match(caller, callee)
}

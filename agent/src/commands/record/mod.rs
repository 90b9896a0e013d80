//! `cairn record`: one profile, written to a file.

mod output;
mod progress;
mod summary;
#[cfg(test)]
mod tests;

use std::io;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use bytesize::ByteSize;
use cairn_profile::{self as profile, Batch, Event, Merger, Profile};

use crate::commands::target::{Target, Wake, Watch};
use crate::config::{Config, Mode};

use crate::metrics;
use crate::output::accounts::{Accounts, Loss};
use crate::profiler::{Profiler, Settings};
use output::Format;
pub use output::{Output, endless_patience};
use progress::Progress;
use summary::{Reasons, Summary};

#[derive(Debug)]
pub struct Request {
    pub target: Target,
    pub event: Event,
    pub duration: Option<Duration>,
    pub output: PathBuf,
    pub metrics_file: Option<PathBuf>,
}

struct Recording {
    profile: Profile,
    taken: u64,
    dropped: Reasons,
}

/// Must run on the main thread, before any other thread exists.
pub fn record(config: &Config, request: &Request) -> anyhow::Result<ExitCode> {
    let format = Format::of(&request.output)?;
    let output = Output::check(&request.output)?;
    anyhow::ensure!(
        request.metrics_file.as_ref() != Some(&request.output),
        "the profile and the metrics cannot both go to {}; give them a file each",
        request.output.display()
    );
    let metrics_file = request.metrics_file.as_deref().map(Output::check);
    let metrics_file = metrics_file.transpose()?;
    let mut watch = Watch::prepare(&request.target)?;

    let registry = metrics::registry()?;
    let accounts = Accounts::new(&registry)?;
    let account = accounts.open("file");
    let merger = Merger::new(request.event.clone(), config.profile_bytes(Mode::Record));
    let (deliver, batches) = mpsc::channel();
    let merging = thread::Builder::new().spawn(move || merge(batches, merger, &accounts))?;
    let settings = config.profiler(Mode::Record, watch.scope.clone(), vec![request.event.clone()]);
    let settings = Settings { names_late: true, ..settings };
    // A send cannot fail: the merging thread runs until the sender is dropped.
    let profiler = Profiler::start(settings, &registry, move |batch| drop(deliver.send(batch)))?;

    let progress = Progress::begin(request);
    if let Some(status) = watch.launch()? {
        profiler.stop();
        return Ok(status);
    }
    let interval = config.interval(Mode::Record);
    let ending = sample(&profiler, interval, request, &watch, &progress);
    progress.show_naming();
    let stopped_itself = merging.is_finished();
    profiler.stop();
    let mut recording = merging.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
    profiler.name_late(&mut recording.profile.samples);
    drop(progress);
    // Even an idle profiler delivers a last batch, and that has a duration.
    let broken = stopped_itself || recording.profile.duration.is_zero();
    ensure!(
        !(broken && recording.profile.samples.is_empty()),
        "the profiler failed, so nothing was written; see the log for the cause"
    );

    let patience = |since| watch.await_output(since);
    let bytes = output.write(&|out| format.write(&recording.profile, out), &patience)?;
    account.export(profile::count(&recording.profile.samples));
    if let Some(file) = metrics_file {
        let text = metrics::render(&registry)?;
        file.write(&|out| out.write_all(text.as_bytes()), &patience)?;
    }
    watch.say(report(request, &recording, profiler.skipped(), bytes));
    if let Some(caveat) = summary::caveat(&request.event, recording.taken, profiler.subsampled()) {
        watch.say(format!("cairn: {caveat}"));
    }
    drop((profiler, recording));
    ending.context("the recording ended early")?;
    ensure!(!broken, "the profiler failed, so the profile is partial; see the log for the cause");
    Ok(watch.finish()?)
}

/// Waits until something ends the recording. Meanwhile it ends a round at each interval, so that
/// the profiler can free what it keeps for that round.
fn sample(
    profiler: &Profiler,
    interval: Duration,
    request: &Request,
    watch: &Watch,
    progress: &Progress,
) -> io::Result<()> {
    let start = Instant::now();
    let end = request.duration.unwrap_or(Duration::MAX);
    let mut next_cut = interval;
    loop {
        let elapsed = start.elapsed();
        if elapsed >= end {
            return Ok(());
        }
        if elapsed >= next_cut {
            profiler.cut();
            next_cut = elapsed + interval;
        }
        let mut timeout = next_cut.min(end) - elapsed;
        if let Some(period) = progress.period() {
            progress.show(elapsed, profiler.taken());
            timeout = timeout.min(period);
        }
        if watch.wait(timeout)? != Wake::TimedOut {
            return Ok(());
        }
    }
}

fn merge(batches: mpsc::Receiver<Batch>, mut merger: Merger, accounts: &Accounts) -> Recording {
    let (mut taken, mut dropped) = (0, Reasons::new());
    for batch in batches {
        accounts.enter(&batch);
        taken += batch.accounts.taken;
        for (reason, count) in &batch.accounts.dropped {
            *dropped.entry(reason.name()).or_default() += count;
        }
        let refused = merger.add(&batch);
        accounts.lose(Loss::ProfileFull, refused);
        *dropped.entry(Loss::ProfileFull.name()).or_default() += refused;
    }
    Recording { profile: merger.finish(), taken, dropped }
}

fn report(request: &Request, recording: &Recording, skipped: u64, bytes: u64) -> String {
    let (path, size) = (request.output.display(), ByteSize(bytes));
    let seconds = recording.profile.duration.as_secs_f64();
    let summary = Summary {
        event: &request.event,
        taken: recording.taken,
        skipped,
        dropped: &recording.dropped,
        samples: &recording.profile.samples,
    };
    format!("cairn: wrote {path} ({size}, {seconds:.1} s)\n{summary}")
}

//! `cairn record`: one profile of each event, written to files.

mod deaths;
mod progress;
mod recording;
mod sleepers;
mod summary;
#[cfg(test)]
mod tests;

use std::io;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, bail, ensure};
use bytesize::ByteSize;
use cairn_profile::{self as profile, Event, Profile};

use crate::commands::files::{Destinations, Format, Output};
use crate::commands::target::{Target, Wake, Watch};
use crate::config::{Config, Mode};
use crate::metrics;
use crate::output::accounts::Accounts;
use crate::profiler::context::{self, LabelKeys};
use crate::profiler::{Profiler, Settings};
use progress::Progress;
use recording::{Recording, Tally};
use sleepers::Sleepers;
use summary::Summary;

#[derive(Debug)]
pub struct Request {
    pub target: Target,
    pub holds_children: bool,
    pub events: Vec<Event>,
    pub duration: Option<Duration>,
    pub outputs: Vec<PathBuf>,
    /// For the outputs whose names do not say.
    pub format: Option<Format>,
    pub timeline: bool,
    /// Whether threads go into folded and SVG stacks.
    pub thread_frames: bool,
    pub wakers: bool,
    pub hides_idle: bool,
    /// Whether what applications publish is read.
    pub reads_labels: bool,
    pub metrics_file: Option<PathBuf>,
}

/// Must run on the main thread, before any other thread exists.
pub fn record(config: &Config, request: &Request) -> anyhow::Result<ExitCode> {
    let destinations = Destinations::check(&request.outputs, request.format, &request.events)?;
    if let Some(path) = &request.metrics_file {
        ensure!(
            !destinations.has_path(|it| it == path),
            "the profile and the metrics cannot both go to {}; give them a file each",
            path.display()
        );
    }
    let metrics_file = request.metrics_file.as_deref().map(Output::check).transpose()?;
    let timeline = request.timeline || destinations.has(Format::is_timeline);
    if let Some(event) = request.events.iter().find(|event| timeline && event.is_gauge()) {
        let state = if event.is_heap() { "in use" } else { "mapped" };
        bail!(
            "{} is what is still {state} at the end, and has no timeline; record it by itself",
            event.name()
        );
    }
    let mut watch = Watch::prepare(&request.target)?;
    if request.outputs.iter().chain(&request.metrics_file).any(|path| Output::is_stdout(path)) {
        watch.divert_output();
    }

    let registry = metrics::registry()?;
    let accounts = Accounts::new(&registry)?;
    let account = accounts.open("file");
    let settings = config.profiler(Mode::Record, watch.scope.clone(), request.events.clone());
    let settings = Settings { names_late: true, context: context(request, timeline), ..settings };
    let dictionary = settings.dictionary.clone();
    let mut recording =
        Recording::new(&request.events, config.profile_bytes(Mode::Record), timeline);
    let (deliver, batches) = mpsc::channel();
    let merging = thread::Builder::new().spawn(move || {
        batches.into_iter().for_each(|batch| recording.add(&batch, &accounts));
        recording
    })?;
    // A send cannot fail: the merging thread runs until the sender is dropped.
    let profiler = Profiler::start(settings, &registry, move |batch| drop(deliver.send(batch)))?;
    let sleepers = Sleepers::find(&watch.scope, &request.events, &dictionary);

    let progress = Progress::begin(request);
    watch.hold_for(&profiler, request.holds_children)?;
    if let Some(status) = watch.launch()? {
        profiler.stop();
        return Ok(status);
    }
    let interval = config.interval(Mode::Record);
    let ending = sample(&profiler, interval, request, &watch, &progress);
    progress.show_naming();
    let stopped_itself = merging.is_finished();
    let unattached = profiler.stop();
    let recording = merging.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
    let (mut profiles, tallies) = recording.finish(sleepers);
    for profile in &mut profiles {
        profiler.name_late(&mut profile.samples);
        if request.hides_idle {
            profile::hide_idle(&mut profile.samples, &dictionary);
        }
    }
    drop(progress);
    // Even an idle profiler delivers a last batch, and that has a duration.
    let broken = stopped_itself || profiles.iter().any(|it| it.duration.is_zero());
    ensure!(
        !(broken && profiles.iter().all(|it| it.samples.is_empty())),
        "the profiler failed, so nothing was written; see the log for the cause"
    );

    let patience = |since| watch.await_output(since);
    let thread_frames = request.thread_frames.then_some(&dictionary);
    // One output's failure is no reason to give up the next.
    let written = Vec::from_iter(destinations.write(&profiles, thread_frames, &patience));
    let seconds = profiles.first().map_or(0.0, |it| it.duration.as_secs_f64());
    for (output, bytes) in written.iter().flatten() {
        watch.say(format!("cairn: wrote {output} ({}, {seconds:.1} s)", ByteSize(*bytes)));
    }
    let failures = Vec::from_iter(written.into_iter().filter_map(|it| Some(it.err()?.to_string())));
    ensure!(failures.is_empty(), failures.join("\n"));
    account.export(profiles.iter().map(|it| profile::count(&it.samples)).sum());
    if let Some(file) = metrics_file {
        let text = metrics::render(&registry)?;
        file.write(&|out| out.write_all(text.as_bytes()), &patience)?;
    }
    summarize(&profiles, &tallies, &profiler, &watch);
    drop((profiler, profiles));
    ending.context("the recording ended early")?;
    ensure!(unattached.is_empty(), unattached.join("\n"));
    ensure!(!broken, "the profiler failed, so the profile is partial; see the log for the cause");
    Ok(watch.finish()?)
}

fn context(request: &Request, timeline: bool) -> context::Settings {
    let is_timed = |event: &&Event| timeline || Sleepers::needs_times(event);
    context::Settings {
        threads: true,
        timed_events: request.events.iter().filter(is_timed).cloned().collect(),
        traces: request.reads_labels,
        labels: if request.reads_labels { LabelKeys::All } else { LabelKeys::None },
        wakers: request.wakers,
    }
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

fn summarize(profiles: &[Profile], tallies: &[Tally], profiler: &Profiler, watch: &Watch) {
    for (profile @ Profile { event, samples, .. }, tally) in profiles.iter().zip(tallies) {
        if profiles.len() > 1 {
            watch.say(format!("event: {}", event.name()));
        }
        let is_clocked = matches!(event, Event::Cpu { .. } | Event::Wall { .. });
        let skipped = if is_clocked { profiler.skipped() } else { 0 };
        watch.say(Summary { event, taken: tally.taken, skipped, dropped: &tally.dropped, samples });
        if event.is_fatal() {
            deaths::describe(profile).into_iter().for_each(|text| watch.say(text));
        }
        if let Some(caveat) = summary::caveat(event, tally.taken, profiler.subsampled()) {
            watch.say(format!("cairn: {caveat}"));
        }
    }
    if profiler.has_lost_probes() {
        watch.say("cairn: the profile is partial, since a process went without its probes; see above for why");
    }
    let stripped: u64 = tallies.iter().map(|tally| tally.stripped).sum();
    if let lost @ 1.. = stripped + profiler.contexts_lost() {
        watch.say(format!(
            "cairn: {lost} samples have their stack, and lack their thread, time or labels; sample \
             less often, or raise limits.context_ring and --memory-budget"
        ));
    }
}

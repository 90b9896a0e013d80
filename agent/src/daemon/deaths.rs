//! Logs each crash and OOM kill, and keeps the latest for the page.

use std::cmp::Reverse;
use std::collections::VecDeque;
use std::time::{Duration, UNIX_EPOCH};

use cairn_profile::text::{printable, shortened};
use cairn_profile::units::Pid;
use cairn_profile::{Batch, Event, FrameKind, Round, Sample, backtrace};
use foldhash::HashMap;
use serde::Serialize;

use crate::output::{death, label};

const KEPT: usize = 20;
const LINES_ON_THE_PAGE: usize = 64;
const LINES_IN_THE_LOG: usize = 16;
const HOLDERS: usize = 5;
/// A victim exits within so many rounds of its kill.
const LAST_ROUNDS: u64 = 2;

#[derive(Clone, Serialize)]
pub struct Death {
    /// In milliseconds since 1970.
    time: u64,
    service: String,
    headline: String,
    stack: Vec<String>,
    /// For an OOM kill, the functions that held the most memory, by `heap` or by `mmap`.
    holders: Vec<String>,
    #[serde(skip)]
    pid: Pid,
    #[serde(skip)]
    round: Round,
}

#[derive(Default)]
pub struct Deaths {
    /// The newest first.
    recent: VecDeque<Death>,
    /// What the processes that exited in the latest rounds held. A round has its events in the
    /// user's order, so these may come before the kill that explains them.
    held: VecDeque<(Round, Pid, Vec<String>)>,
}

impl Deaths {
    pub fn recent(&self) -> Vec<Death> {
        self.recent.iter().cloned().collect()
    }

    pub fn add(&mut self, batch: &Batch) {
        if batch.event.is_fatal() {
            batch.samples.iter().for_each(|sample| self.add_death(sample, batch));
        } else if batch.event.is_gauge() {
            self.add_exits(batch);
        }
        self.held.retain(|(round, pid, holders)| {
            let is_victim = |it: &&mut Death| it.pid == *pid && it.round.0 + LAST_ROUNDS >= round.0;
            let Some(victim) = self.recent.iter_mut().find(is_victim) else {
                return round.0 + LAST_ROUNDS >= batch.round.0;
            };
            tracing::warn!("when PID {pid} was killed, it had {}", holders.join(", "));
            victim.holders.extend_from_slice(holders);
            false
        });
    }

    fn add_death(&mut self, sample: &Sample, batch: &Batch) {
        let service = printable(label::of(sample.process()).service_name()).into_owned();
        let (headline, frames) = (death::headline(sample), sample.stack.leaf_first());
        let own = frames.clone().filter(|frame| frame.function().kind != FrameKind::Kernel);
        let line = backtrace::lines(own, LINES_IN_THE_LOG).join(" < ");
        tracing::warn!("{service}: {headline}: {line}");
        let end = (batch.start + batch.duration).duration_since(UNIX_EPOCH).unwrap_or_default();
        self.recent.truncate(KEPT - 1);
        self.recent.push_front(Death {
            time: sample.context().time.map_or(end, Duration::from_nanos).as_millis() as u64,
            service,
            headline,
            stack: backtrace::lines(frames, LINES_ON_THE_PAGE),
            holders: Vec::new(),
            pid: sample.process().pid,
            round: batch.round,
        });
    }

    /// The daemon's batches keep what a process had at its exit only if that was an OOM kill.
    fn add_exits(&mut self, Batch { event, round, samples, .. }: &Batch) {
        let mut by_process = HashMap::<_, HashMap<_, u64>>::default();
        for sample in samples.iter().filter(|sample| sample.traffic().left_at_exit > 0) {
            let Some(frame) = sample.self_frame(event) else { continue };
            let by_function = by_process.entry(sample.process().pid).or_default();
            *by_function.entry(&*frame.function().name).or_default() +=
                sample.traffic().left_at_exit;
        }
        let verb = if *event == Event::Mmap { "mapped" } else { "allocated" };
        for (pid, by_function) in by_process {
            let mut holders = Vec::from_iter(by_function);
            holders.sort_unstable_by_key(|&(name, bytes)| (Reverse(bytes), name));
            let words = |&(name, bytes): &(&str, u64)| {
                format!(
                    "{} {verb} by {}",
                    event.unit().show(bytes),
                    printable(&shortened(name, 200))
                )
            };
            self.held.push_back((*round, pid, holders.iter().take(HOLDERS).map(words).collect()));
        }
    }
}

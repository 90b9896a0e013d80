//! Ends rounds, one at a time, and has each drained, named and delivered on other threads.

use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::{Builder, JoinHandle};
use std::time::SystemTime;

use cairn_ebpf::sampling::{Count, CountKey};
use cairn_ebpf::setup::{MAX_EVENTS, RoundCounters};
use cairn_profile::units::Timestamp;
use cairn_profile::{Batch, DropReason, Round, SampleCounts};

use super::join::Join;
use super::mailbox::{MailSender, Message};
use crate::profiler::context::{Declarations, Splitter};
use crate::profiler::events::{DeferredReader, DeferredRecords, DeferredWeights};
use crate::profiler::join::{Joiner, RoundStacks};
use crate::profiler::kernel::{BlockMap, Counters, Counts};

use crate::profiler::settings::Settings;
use crate::profiler::stats::{Fill, Source, Stats};
use crate::profiler::symbols::{KernelCodeChanges, Symbolizer};

/// A round that has ended in the kernel.
struct Ended {
    round: Round,
    start: SystemTime,
    /// Holds all its samples, and so overlaps the next round's span.
    span: Range<Timestamp>,
    /// When the next round began. The time from here on is that round's.
    cut: Timestamp,
    is_last: bool,
    /// Once they have been drained.
    counts: Option<Vec<(CountKey, Count)>>,
}

/// A round that lacks only names.
struct Closed {
    ended: Ended,
    stacks: RoundStacks,
    /// For each event.
    accounts: Vec<SampleCounts>,
    deferred: DeferredRecords,
    news: KernelCodeChanges,
}

pub struct Rounds {
    counters: Counters,
    capacity: usize,
    /// When the current round began.
    began: (SystemTime, Timestamp),
    cut_wanted: bool,
    is_stopping: bool,
    ended: Option<Ended>,
    /// While one round is being named the next stays open, and so on back to the kernel, where
    /// what has no room is counted as dropped.
    naming: bool,
    /// The counters as they stood when a round last used them.
    accounted: [[RoundCounters; MAX_EVENTS]; 2],
    pub deferred: DeferredReader,
    pub news: KernelCodeChanges,
    to_drain: Sender<Round>,
    to_name: Sender<Closed>,
    symbolizer: JoinHandle<()>,
    stats: Arc<Stats>,
}

/// Where rounds go.
pub struct Output<D> {
    pub settings: Settings,
    pub symbolizer: Symbolizer,
    pub declarations: Declarations,
    pub blocks: BlockMap,
    pub deliver: D,
}

impl Rounds {
    pub fn start<D: FnMut(Batch) + Send + 'static>(
        counts: Counts,
        counters: Counters,
        deferred: DeferredReader,
        output: Output<D>,
        post: MailSender,
        stats: Arc<Stats>,
    ) -> io::Result<Self> {
        let capacity = counts.capacity();
        let (to_drain, ended) = mpsc::channel();
        let (to_name, closed) = mpsc::channel();
        let context = (post.clone(), Arc::clone(&stats));
        Builder::new()
            .name("cairn-drain".to_owned())
            .spawn(move || drain(counts, &ended, &context.0, &context.1))?;
        let context = (post, Arc::clone(&stats));
        let symbolizer = Builder::new()
            .name("cairn-names".to_owned())
            .spawn(move || name(output, &closed, &context.0, &context.1))?;
        Ok(Self {
            counters,
            capacity,
            began: (SystemTime::now(), Timestamp::now()),
            cut_wanted: false,
            is_stopping: false,
            ended: None,
            naming: false,
            accounted: Default::default(),
            deferred,
            news: KernelCodeChanges::default(),
            to_drain,
            to_name,
            symbolizer,
            stats,
        })
    }

    /// Turns sampling on, and dates the first round from now.
    pub fn begin(&mut self) {
        self.began = (SystemTime::now(), Timestamp::now());
        self.counters.set_sampling(true);
    }

    /// Turns sampling off, and ends the last round.
    pub fn stop(&mut self) {
        self.counters.set_sampling(false);
        (self.cut_wanted, self.is_stopping) = (true, true);
    }

    /// Ends `round` as soon as it can be, if it has not ended already.
    pub fn cut(&mut self, round: Round) {
        self.cut_wanted |= round >= self.counters.round();
    }

    pub fn drained(&mut self, counts: Vec<(CountKey, Count)>) {
        self.stats.count_read(Source::Counts, size_of_val(counts.as_slice()));
        self.stats.fill(Fill::Counts, counts.len(), self.capacity);
        if let Some(ended) = &mut self.ended {
            ended.counts = Some(counts);
        }
    }

    pub fn delivered(&mut self) {
        self.naming = false;
    }

    /// Whether every round that was cut has been delivered.
    pub fn is_idle(&self) -> bool {
        !self.cut_wanted && self.ended.is_none() && !self.naming
    }

    /// The rings must have been read since [`Self::drained`] was called.
    pub fn advance(&mut self, join: &mut Join) {
        if !self.naming
            && let Some(Ended { round, counts: Some(counts), .. }) = &mut self.ended
            && let Some(stacks) = join.joiner.close_round(*round, counts)
            && let Some(ended) = self.ended.take()
        {
            self.close(ended, stacks);
            // The sampler must hear of the stacks that have been withdrawn before its next round.
            join.advance();
        }
        let joiner = &mut join.joiner;
        let is_half_full = self.counters.keys() >= self.capacity.div_ceil(2) as u64
            || joiner.is_half_full()
            || self.deferred.is_half_full();
        if self.ended.is_none() && (self.cut_wanted || is_half_full) {
            self.end(joiner);
        }
    }

    /// Waits until `deliver` has been dropped.
    pub fn finish(self) {
        drop(self.to_name);
        // A panic aborts the process, so this cannot fail.
        let _ = self.symbolizer.join();
    }

    fn end(&mut self, joiner: &mut Joiner) {
        let round = self.counters.round();
        let next = Round(round.0 + 1);
        joiner.open_round(next);
        let (start, began) =
            std::mem::replace(&mut self.began, (SystemTime::now(), Timestamp::now()));
        self.counters.begin(next);
        self.ended = self.to_drain.send(round).ok().map(|()| Ended {
            round,
            start,
            span: began..Timestamp::now(),
            cut: self.began.1,
            is_last: self.is_stopping,
            counts: None,
        });
        self.cut_wanted = false;
    }

    fn close(&mut self, ended: Ended, stacks: RoundStacks) {
        let parity = ended.round.0 as usize % 2;
        let counters = self.counters.read();
        let before = std::mem::replace(&mut self.accounted[parity], counters.rounds[parity]);
        let accounts = (0..MAX_EVENTS).map(|event| {
            let (now, before) = (counters.rounds[parity][event], before[event]);
            if before.counts_full == 0 && now.counts_full > 0 {
                tracing::warn!(
                    "the map of counts is full, so new stacks are dropped; raise limits.stacks"
                );
            }
            let dropped = [
                (DropReason::CountsFull, now.counts_full - before.counts_full),
                (DropReason::StackRingFull, now.stack_ring_full - before.stack_ring_full),
                (DropReason::SamplerBusy, now.sampler_busy - before.sampler_busy),
                (DropReason::StackTableFull, stacks.dropped[event]),
            ];
            SampleCounts {
                taken: now.taken - before.taken,
                dropped: dropped.into_iter().filter(|&(_, samples)| samples > 0).collect(),
            }
        });
        let closed = Closed {
            accounts: accounts.collect(),
            deferred: self.deferred.close(ended.round, &counters),
            news: std::mem::take(&mut self.news),
            ended,
            stacks,
        };
        self.stats.skipped_samples.inc_by(counters.skipped - self.stats.skipped_samples.get());
        self.stats.publish_fills();
        self.naming = self.to_name.send(closed).is_ok();
    }
}

fn drain(mut counts: Counts, rounds: &Receiver<Round>, post: &MailSender, stats: &Stats) {
    for round in rounds {
        let mut drained = Vec::new();
        if let Err(error) = counts.drain(round, &mut drained) {
            tracing::error!("cannot read the kernel's counts: {error}");
            stats.map_errors.inc();
        }
        post.send(Message::Drained(drained));
    }
}

fn name(
    mut output: Output<impl FnMut(Batch)>,
    rounds: &Receiver<Closed>,
    post: &MailSender,
    stats: &Arc<Stats>,
) {
    let mut weights = DeferredWeights::new(&output.settings, output.blocks);
    let splitter = Splitter {
        settings: output.settings.context.clone(),
        declarations: output.declarations,
        dictionary: output.settings.dictionary.clone(),
        stats: Arc::clone(stats),
    };
    let events = output.settings.sampled_events();
    for Closed { ended, stacks, accounts, deferred, news } in rounds {
        let Ended { round, start, span, cut, is_last, .. } = ended;
        let duration = cut.since(span.start);
        let mut by_event = output.symbolizer.symbolize(&events, &stacks, span.clone(), news);
        drop(stacks);
        output.symbolizer.vm_names.close_round(round);
        for ((event, named), index) in events.iter().zip(&mut by_event).zip(0..) {
            let records = deferred.contexts.iter().filter(|record| record.header.event == index);
            let is_referred_to =
                event.has_records() || usize::from(index) >= output.settings.events.len();
            splitter.split(event, is_referred_to, records, named, (start, &span));
        }
        weights.begin_round(&deferred);
        let wakers = by_event.split_off(output.settings.events.len()).pop();
        for ((event, mut named), accounts) in events.iter().zip(by_event).zip(accounts) {
            // A wait that is to get its waker's stack is kept whole until then.
            let end = (wakers.is_none() || is_last).then_some(cut);
            weights.add(event, &deferred, &mut named, wakers.as_ref(), end, stats);
            let (event, mut samples) = (event.clone(), named.samples);
            samples.retain(|sample| !sample.is_blank());
            for sample in &samples {
                if let Some(reason) = sample.attributes.truncation {
                    stats.count_truncated(reason, sample.count);
                }
            }
            (output.deliver)(Batch { round, event, start, duration, accounts, samples });
        }
        drop(deferred);
        output.settings.dictionary.sweep_if_grown();
        stats.dictionary_bytes.set(output.settings.dictionary.bytes() as i64);
        output.settings.monitor.review();
        post.send(Message::Delivered);
    }
}

//! Adds up each event's batches, and keeps count of what becomes of their samples.

use cairn_profile::units::Tid;
use cairn_profile::{Batch, Event, Merger, Profile};
use foldhash::HashMap;

use super::sleepers::Sleepers;
use super::summary::Reasons;
use crate::output::accounts::{Accounts, Loss};

pub struct Recording {
    tracks: Vec<(Event, Merger, Tally)>,
    /// When each thread first had a sample of wall time.
    first_seen: HashMap<Tid, u64>,
}

#[derive(Default)]
pub struct Tally {
    pub taken: u64,
    pub dropped: Reasons,
    /// Samples that have lost their context, for lack of room.
    pub stripped: u64,
}

impl Recording {
    pub fn new(events: &[Event], max_bytes: u64, keeps_times: bool) -> Self {
        let tracks = events.iter().map(|event| {
            let mut merger = Merger::new(event.clone(), max_bytes / events.len() as u64);
            merger.keeps_times = keeps_times;
            (event.clone(), merger, Tally::default())
        });
        Self { tracks: tracks.collect(), first_seen: HashMap::default() }
    }

    pub fn add(&mut self, batch: &Batch, accounts: &Accounts) {
        accounts.enter(batch);
        for (_, merger, tally) in self.tracks.iter_mut().filter(|it| it.0 == batch.event) {
            tally.taken += batch.accounts.taken;
            for (reason, count) in &batch.accounts.dropped {
                *tally.dropped.entry(reason.name()).or_default() += count;
            }
            let refused = merger.add(batch);
            accounts.lose(Loss::ProfileFull, refused);
            *tally.dropped.entry(Loss::ProfileFull.name()).or_default() += refused;
        }
        for sample in batch.samples.iter().filter(|_| Sleepers::needs_times(&batch.event)) {
            if let Some((thread, time)) =
                sample.attributes.thread.as_ref().zip(sample.context().time)
            {
                let first = self.first_seen.entry(thread.tid).or_insert(time);
                *first = time.min(*first);
            }
        }
    }

    pub fn finish(self, sleepers: Sleepers) -> (Vec<Profile>, Vec<Tally>) {
        let finished = self.tracks.into_iter().map(|(event, merger, tally)| {
            let (stripped, keeps_times) = (merger.stripped, merger.keeps_times);
            let mut profile = merger.finish();
            if Sleepers::needs_times(&event) {
                sleepers.add_to(&mut profile, &self.first_seen, keeps_times);
            }
            (profile, Tally { stripped, ..tally })
        });
        finished.unzip()
    }
}

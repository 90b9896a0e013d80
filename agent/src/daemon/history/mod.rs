//! The samples of the last 15 minutes, for the page.

mod seconds;
mod snapshot;
#[cfg(test)]
mod tests;
mod track;

use std::time::Instant;

use cairn_profile::{Batch, Dictionary, Event};
use prometheus::{IntCounter, IntGauge, Registry};

use crate::metrics::register;
pub use snapshot::{Gap, Millis, Slot, Snapshot, process_of, service_of};
use track::Track;

pub struct History {
    tracks: Vec<Track>,
    bytes: IntGauge,
    shed: IntCounter,
}

impl History {
    pub fn new(
        events: Vec<Event>,
        max_bytes: u64,
        dictionary: &Dictionary,
        registry: &Registry,
    ) -> prometheus::Result<Self> {
        let part = part(max_bytes, events.len());
        let bytes = IntGauge::new("cairn_history_bytes", "Memory that the page's history takes.")?;
        let shed = IntCounter::new(
            "cairn_history_shed_samples_total",
            "Samples that left the page's history early, or entered it without their stacks.",
        )?;
        Ok(Self {
            tracks: events
                .into_iter()
                .map(|event| Track::new(event, part, dictionary.clone()))
                .collect(),
            bytes: register(registry, bytes)?,
            shed: register(registry, shed)?,
        })
    }

    /// Takes effect with each event's next batch.
    pub fn set_limit(&mut self, max_bytes: u64) {
        let part = part(max_bytes, self.tracks.len());
        self.tracks.iter_mut().for_each(|track| track.max_bytes = part);
    }

    pub fn push(&mut self, batch: &Batch, arrival: Instant) {
        if let Some(track) = self.tracks.iter_mut().find(|track| track.event == batch.event) {
            self.shed.inc_by(track.push(batch, arrival));
        }
        self.bytes.set(self.tracks.iter().map(Track::bytes).sum::<u64>() as i64);
    }

    pub fn snapshot(&self, event: &Event) -> Option<Snapshot> {
        self.tracks.iter().find(|track| track.event == *event).map(Track::snapshot)
    }
}

/// Each event gets an equal part, so that none can crowd another out.
fn part(max_bytes: u64, events: usize) -> u64 {
    max_bytes / events.max(1) as u64
}

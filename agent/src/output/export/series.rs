//! An interval's samples, by the labels under which a server stores them.

use std::collections::BTreeMap;
use std::time::Duration;

use cairn_profile::{LabelSet, Sample};
use foldhash::HashMap;

use crate::output::label;

/// The most that Pyroscope takes in one profile.
pub const MAX_STACKS: usize = 16_000;

/// Between the times of one series' pieces. Pyroscope's v1 storage keeps one for each millisecond.
pub const PIECE_SPACING: Duration = Duration::from_millis(1);

/// Each set of labels leaves `room` for labels that are added later.
pub fn split(samples: Vec<Sample>, room: usize) -> BTreeMap<LabelSet, Vec<Sample>> {
    let mut by_process = HashMap::<_, Vec<_>>::default();
    for sample in samples {
        by_process.entry(sample.process().clone()).or_default().push(sample);
    }
    let mut by_labels = BTreeMap::<_, Vec<_>>::new();
    for (process, samples) in by_process {
        by_labels.entry(label::of(&process).leaving_room(room)).or_default().extend(samples);
    }
    by_labels
}

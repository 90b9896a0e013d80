//! Cuts a batch into parts of about a second, by the times of its samples.

use std::time::{Duration, SystemTime};

use cairn_profile::{Batch, Sample};

pub struct Part<'a> {
    pub start: SystemTime,
    pub duration: Duration,
    pub samples: Vec<&'a Sample>,
}

/// A batch without times is one part. A sample that has lost its time goes into the last.
pub fn of(batch: &Batch) -> Vec<Part<'_>> {
    let is_timed = batch.samples.iter().any(|sample| sample.context().time.is_some());
    let count = if is_timed { batch.duration.as_secs_f64().round().max(1.0) as u32 } else { 1 };
    let duration = batch.duration / count;
    let empty =
        |number| Part { start: batch.start + duration * number, duration, samples: Vec::new() };
    let mut parts = Vec::from_iter((0..count).map(empty));
    let start = batch.start.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_nanos();
    for sample in &batch.samples {
        let since = u128::from(sample.context().time.unwrap_or(u64::MAX)).saturating_sub(start);
        let number = (since / duration.as_nanos().max(1)).min((count - 1).into());
        parts[number as usize].samples.push(sample);
    }
    parts
}

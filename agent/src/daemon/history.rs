//! The batches of the last minute, for the page.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::profile::{Batch, Footprint};

const SPAN: Duration = Duration::from_secs(60);

pub struct History {
    entries: VecDeque<Entry>,
    bytes: u64,
    max_bytes: u64,
}

struct Entry {
    batch: Arc<Batch>,
    arrival: Instant,
    bytes: u64,
}

impl History {
    pub fn new(max_bytes: u64) -> Self {
        Self { entries: VecDeque::new(), bytes: 0, max_bytes }
    }

    /// At the limit, the history covers less time. The newest batch always stays.
    pub fn push(&mut self, batch: Arc<Batch>, arrival: Instant) {
        let bytes = batch.footprint();
        self.bytes += bytes;
        while let Some(oldest) = self.entries.front()
            && (self.bytes > self.max_bytes || arrival - oldest.arrival >= SPAN)
        {
            self.bytes -= oldest.bytes;
            self.entries.pop_front();
        }
        self.entries.push_back(Entry { batch, arrival, bytes });
    }

    pub fn batches(&self) -> Vec<Arc<Batch>> {
        self.entries.iter().map(|e| e.batch.clone()).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::profile::fixtures::{batch, sample};

    #[test]
    fn batches_leave_by_age_and_by_size() {
        let batch = |round| Arc::new(batch(round, vec![sample("app", &["main"], 1)]));
        let kept = |max_bytes| {
            let (mut history, start) = (History::new(max_bytes), Instant::now());
            for round in 0..10 {
                history.push(batch(round), start + Duration::from_secs(15 * round));
            }
            Vec::from_iter(history.batches().iter().map(|batch| batch.round.0))
        };
        assert_eq!(kept(u64::MAX), [6, 7, 8, 9]);
        assert_eq!(kept(2 * batch(0).footprint()), [8, 9]);
        assert_eq!(kept(1), [9]);
    }
}

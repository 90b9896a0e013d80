use std::collections::VecDeque;

use cairn_profile::units::Timestamp;

/// The values that something has had, each from its time until the next.
pub struct Timeline<T> {
    earlier: VecDeque<(Timestamp, T)>,
    latest: (Timestamp, T),
}

impl<T> Timeline<T> {
    pub fn new(since: Timestamp, value: T) -> Self {
        Self { earlier: VecDeque::new(), latest: (since, value) }
    }

    /// If `since` is earlier than the latest value's time, the new value gets that value's time.
    pub fn push(&mut self, since: Timestamp, value: T) {
        let next = (since.max(self.latest.0), value);
        self.earlier.push_back(std::mem::replace(&mut self.latest, next));
    }

    pub fn latest(&self) -> &T {
        &self.latest.1
    }

    pub fn latest_mut(&mut self) -> &mut T {
        &mut self.latest.1
    }

    pub fn latest_since(&self) -> Timestamp {
        self.latest.0
    }

    pub fn oldest(&self) -> &T {
        &self.earlier.front().unwrap_or(&self.latest).1
    }

    pub fn at(&self, time: Timestamp) -> Option<&T> {
        if self.latest.0 <= time {
            return Some(self.latest());
        }
        let index = self.earlier.partition_point(|(since, _)| *since <= time).checked_sub(1)?;
        self.earlier.get(index).map(|(_, value)| value)
    }

    pub fn newest_first(&self) -> impl Iterator<Item = (Timestamp, &T)> {
        std::iter::once(&self.latest)
            .chain(self.earlier.iter().rev())
            .map(|(since, value)| (*since, value))
    }

    pub fn has_history(&self) -> bool {
        !self.earlier.is_empty()
    }

    /// Drops the values that had been replaced by `horizon`.
    pub fn prune(&mut self, horizon: Timestamp) {
        if self.latest.0 <= horizon {
            self.earlier = VecDeque::new();
        } else {
            let begun = self.earlier.partition_point(|(since, _)| *since <= horizon);
            self.earlier.drain(..begun.saturating_sub(1));
        }
    }
}

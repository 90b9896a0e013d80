//! Reports cgroups or processes when they are first sampled.

use std::collections::HashSet;
use std::hash::Hash;

use tokio::sync::mpsc::Sender;

/// Beyond this many, all are reported afresh.
const REMEMBERED: usize = 4096;

pub struct FirstSeen<T> {
    /// The standard library's bounded channel would take the memory for all its slots at once.
    listener: Sender<T>,
    reported: HashSet<T>,
}

impl<T: Copy + Eq + Hash> FirstSeen<T> {
    pub fn new(listener: Sender<T>) -> Self {
        Self { listener, reported: HashSet::new() }
    }

    /// What the listener has no room for is reported with its next sample.
    pub fn note(&mut self, seen: T) {
        if !self.reported.contains(&seen) && self.listener.try_send(seen).is_ok() {
            if self.reported.len() == REMEMBERED {
                self.reported.clear();
            }
            self.reported.insert(seen);
        }
    }
}

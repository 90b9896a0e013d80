//! Reports cgroups or processes when they are first sampled.

use std::collections::HashSet;
use std::hash::Hash;
use std::sync::mpsc::SyncSender;

/// Beyond this many, all are reported afresh.
const REMEMBERED: usize = 4096;

pub struct FirstSeen<T> {
    listener: SyncSender<T>,
    reported: HashSet<T>,
}

impl<T: Copy + Eq + Hash> FirstSeen<T> {
    pub fn new(listener: SyncSender<T>) -> Self {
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

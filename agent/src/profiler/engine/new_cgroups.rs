//! Reports cgroups when they are first sampled.

use std::collections::HashSet;
use std::sync::mpsc::SyncSender;

use cairn_profile::Cgroups;

/// Beyond this many, all are reported afresh.
const REMEMBERED: usize = 4096;

pub struct NewCgroups {
    listener: SyncSender<Cgroups>,
    reported: HashSet<Cgroups>,
}

impl NewCgroups {
    pub fn new(listener: SyncSender<Cgroups>) -> Self {
        Self { listener, reported: HashSet::new() }
    }

    /// What the listener has no room for is reported with its next sample.
    pub fn note(&mut self, cgroups: Cgroups) {
        if !self.reported.contains(&cgroups) && self.listener.try_send(cgroups).is_ok() {
            if self.reported.len() == REMEMBERED {
                self.reported.clear();
            }
            self.reported.insert(cgroups);
        }
    }
}

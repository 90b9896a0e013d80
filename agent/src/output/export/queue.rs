//! The requests that one destination has yet to accept.

use std::collections::VecDeque;
use std::sync::Arc;

use super::outcome::Outcome;
use super::request::Request;
use crate::output::accounts::{Account, Loss};

/// A request that is being sent. It counts as queued until its outcome is known.
#[derive(Debug)]
#[must_use]
pub struct Entry {
    serial: u64,
    pub request: Arc<Request>,
}

pub struct Queue {
    /// Never tried, oldest first.
    fresh: VecDeque<Entry>,
    /// In the order in which they failed. All are older than the fresh ones.
    failed: VecDeque<Entry>,
    serial: u64,
    bytes: u64,
    pub max_bytes: u64,
    account: Account,
}

impl Queue {
    pub fn new(max_bytes: u64, account: Account) -> Self {
        Self {
            fresh: VecDeque::new(),
            failed: VecDeque::new(),
            serial: 0,
            bytes: 0,
            max_bytes,
            account,
        }
    }

    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    pub fn has_waiting(&self) -> bool {
        !(self.fresh.is_empty() && self.failed.is_empty())
    }

    pub fn push(&mut self, request: Arc<Request>) {
        self.serial += 1;
        self.bytes += footprint(&request);
        let serial = self.serial;
        self.fresh.push_back(Entry { serial, request });
    }

    /// Fresh requests go first, so that one that always fails holds up no other.
    pub fn take(&mut self) -> Option<Entry> {
        self.fresh.pop_front().or_else(|| self.failed.pop_front())
    }

    pub fn settle(&mut self, entry: Entry, outcome: Outcome) {
        if outcome.is_temporary() {
            return self.failed.push_back(entry);
        }
        self.bytes -= footprint(&entry.request);
        match outcome {
            Outcome::Accepted => self.account.export(entry.request.samples),
            _ => self.account.lose(Loss::Rejected, entry.request.samples),
        }
    }

    /// Drops the oldest waiting requests until the queue is within `max_bytes`. Says if it did.
    pub fn trim(&mut self, max_bytes: u64) -> bool {
        let before = self.bytes;
        while self.bytes > max_bytes
            && let Some(Entry { request, .. }) = self.take_oldest()
        {
            self.bytes -= footprint(&request);
            self.account.lose(Loss::QueueFull, request.samples);
        }
        self.bytes < before
    }

    fn take_oldest(&mut self) -> Option<Entry> {
        match (0..self.failed.len()).min_by_key(|&position| self.failed[position].serial) {
            Some(position) => self.failed.remove(position),
            None => self.fresh.pop_front(),
        }
    }
}

fn footprint(request: &Request) -> u64 {
    let labels: usize = request.labels.pairs().map(|(k, v)| k.len() + v.len()).sum();
    (size_of::<Entry>() + size_of::<Request>() + labels + request.gzip.len()) as u64
}

//! The requests that one destination has yet to accept.

use std::collections::VecDeque;

use super::payload::{self, Payload, Request};
use super::settlement::Settlement;
use crate::output::accounts::{Account, Loss};

/// A request's place in the queue. It keeps that while it is being sent, until it is settled.
#[derive(Debug)]
#[must_use]
pub struct Slot {
    serial: u64,
    bytes: u64,
}

type Entry<P> = (Slot, Request<P>);

pub struct Queue<P> {
    /// Never tried, oldest first.
    fresh: VecDeque<Entry<P>>,
    /// In the order in which they failed. All are older than the fresh ones.
    failed: VecDeque<Entry<P>>,
    serial: u64,
    bytes: u64,
    pub max_bytes: u64,
    account: Account,
}

impl<P: Payload> Queue<P> {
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

    pub fn push(&mut self, request: Request<P>) {
        self.serial += 1;
        let entry = self.admit(self.serial, request);
        self.fresh.push_back(entry);
    }

    /// Fresh requests go first, so that one that always fails holds up no other.
    pub fn take(&mut self) -> Option<Entry<P>> {
        self.fresh.pop_front().or_else(|| self.failed.pop_front())
    }

    pub fn settle(&mut self, slot: Slot, settlement: Settlement<P>) {
        self.bytes -= slot.bytes;
        self.account.export(settlement.exported_samples);
        self.account.lose(Loss::Rejected, settlement.rejected_samples);
        for request in settlement.retries {
            let entry = self.admit(slot.serial, request);
            self.failed.push_back(entry);
        }
    }

    /// Drops the oldest waiting requests until the queue is within `max_bytes`. Says if it did.
    pub fn trim(&mut self, max_bytes: u64) -> bool {
        let before = self.bytes;
        while self.bytes > max_bytes
            && let Some((slot, request)) = self.take_oldest()
        {
            self.bytes -= slot.bytes;
            self.account.lose(Loss::QueueFull, payload::samples(&request));
        }
        self.bytes < before
    }

    fn admit(&mut self, serial: u64, request: Request<P>) -> Entry<P> {
        let payloads: usize = request.iter().map(|it| size_of_val(it) + it.memory_bytes()).sum();
        let bytes = (size_of::<Entry<P>>() + payloads) as u64;
        self.bytes += bytes;
        (Slot { serial, bytes }, request)
    }

    fn take_oldest(&mut self) -> Option<Entry<P>> {
        match (0..self.failed.len()).min_by_key(|&position| self.failed[position].0.serial) {
            Some(position) => self.failed.remove(position),
            None => self.fresh.pop_front(),
        }
    }
}

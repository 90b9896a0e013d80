//! The samples of one stretch of time, which is the finest that the history tells apart.

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use cairn_profile::{Tag, Traffic, Truncation};
use serde::Serialize;

use super::stacks::{CallId, FunctionId, SHARED_OVERHEAD};
use super::table::{Id, Interned};

pub type OriginId = Id<Arc<Origin>>;

/// Milliseconds since 1970 on the wall clock.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Millis(pub u64);

impl From<SystemTime> for Millis {
    fn from(time: SystemTime) -> Self {
        Self(time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_millis() as u64)
    }
}

/// All that tells samples apart, besides their stacks. A PID would multiply their number.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Origin {
    pub service: Box<str>,
    pub process: Box<str>,
    pub tag: Option<Tag>,
    pub truncation: Option<Truncation>,
}

impl Interned for Arc<Origin> {
    fn heap_bytes(&self) -> usize {
        SHARED_OVERHEAD + size_of::<Origin>() + self.service.len() + self.process.len()
    }
}

/// Holds its origin and its stack.
#[derive(Clone, Copy)]
pub struct Entry {
    pub origin: OriginId,
    pub stack: CallId,
    pub self_frame: FunctionId,
    pub count: u32,
    pub weight: u64,
}

#[derive(Clone)]
pub struct Slot {
    pub start: SystemTime,
    pub duration: Duration,
    /// Of its last batch.
    pub arrival: Instant,
    pub entries: Vec<Entry>,
    /// For a level, one for each entry. Otherwise none.
    pub traffic: Vec<Traffic>,
}

impl Slot {
    pub fn new(start: SystemTime, arrival: Instant) -> Self {
        Self { start, duration: Duration::ZERO, arrival, entries: Vec::new(), traffic: Vec::new() }
    }

    pub fn from(&self) -> Millis {
        self.start.into()
    }

    pub fn to(&self) -> Millis {
        Millis(self.from().0.saturating_add(self.duration.as_millis() as u64))
    }

    pub fn bytes(&self) -> u64 {
        let lists = size_of_val(&*self.entries) + size_of_val(&*self.traffic);
        (SHARED_OVERHEAD + size_of::<Self>() + lists) as u64
    }
}

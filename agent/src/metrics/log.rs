//! The log's own metric.

use prometheus::IntCounter;
use prometheus::core::{Collector, Desc};
use prometheus::proto::MetricFamily;

use crate::log_queue;

pub struct DroppedLines(IntCounter);

impl DroppedLines {
    pub fn new() -> prometheus::Result<Self> {
        let help = "Log lines that were dropped because stderr did not take them.";
        IntCounter::new("cairn_log_dropped_lines_total", help).map(Self)
    }
}

impl Collector for DroppedLines {
    fn desc(&self) -> Vec<&Desc> {
        self.0.desc()
    }

    fn collect(&self) -> Vec<MetricFamily> {
        self.0.inc_by(log_queue::dropped_lines().saturating_sub(self.0.get()));
        self.0.collect()
    }
}

//! Names for the kernel, its modules and BPF programs.

use std::ops::Range;

use crate::profile::Frame;
use crate::units::{KernelAddress, Timestamp};

/// The kernel added or removed generated code, such as a BPF program (`PERF_RECORD_KSYMBOL`).
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KernelCodeChange {
    pub time: Timestamp,
    pub range: Range<KernelAddress>,
    pub name: String,
    pub removed: bool,
}

pub struct KernelSymbols {}

impl KernelSymbols {
    pub fn new() -> Self {
        todo!()
    }

    /// Takes note of a change. Changes come in time order, before any `name` that they affect.
    pub fn observe(&mut self, _change: KernelCodeChange) {
        todo!()
    }

    /// Takes note that changes before `time` may have gone unobserved.
    pub fn observe_loss(&mut self, _time: Timestamp) {
        todo!()
    }

    /// One frame for each address, which was sampled at some time in `span`. Spans never go back.
    pub fn name(&mut self, _addresses: &[KernelAddress], _span: Range<Timestamp>) -> Vec<Frame> {
        todo!()
    }
}

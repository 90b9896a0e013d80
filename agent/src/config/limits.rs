//! The `limits` section. Each key overrides what the memory budget gives.

use serde::Deserialize;

use super::values::{Count, GIB, KIB, Size, TIB};
use crate::profiler;

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(deny_unknown_fields, expecting = "keys and values")]
pub struct Limits {
    stacks: Option<Count<1, { 1 << 22 }>>,
    processes: Option<Count<1, { 1 << 22 }>>,
    tracking_ring: Option<Size<{ 8 * KIB }, GIB>>,
    change_ring: Option<Size<{ 4 * KIB }, GIB>>,
    stack_ring: Option<Size<{ 4 * KIB }, GIB>>,
    cold_ring: Option<Size<{ 4 * KIB }, GIB>>,
    cold_budget: Option<Size<0, TIB>>,
    waits: Option<Count<1, { 1 << 22 }>>,
    event_ring: Option<Size<{ 4 * KIB }, GIB>>,
    context_ring: Option<Size<{ 4 * KIB }, GIB>>,
    mappings: Option<Count<1, { 1 << 26 }>>,
    blocks: Option<Count<1, { 1 << 26 }>>,
    probed_processes: Option<Count<1, { 1 << 16 }>>,
    jit_names: Option<Size<KIB, GIB>>,
    unwind_rows: Option<Size<{ 64 * KIB }, GIB>>,
    pub(super) profile_memory: Option<Size<KIB, TIB>>,
    pub(super) history_memory: Option<Size<KIB, TIB>>,
    services: Option<Count<0, 100_000>>,
}

impl Limits {
    pub fn over(&self, default: profiler::Limits) -> profiler::Limits {
        fn bytes<const MIN: u64>(size: Option<Size<MIN, GIB>>, default: u32) -> u32 {
            size.map_or(default, |size| size.0 as u32)
        }
        let cold_budget = self.cold_budget.map(|size| size.0);
        profiler::Limits {
            stacks: self.stacks.map_or(default.stacks, |count| count.0),
            processes: self.processes.map_or(default.processes, |count| count.0),
            tracking_ring_bytes: bytes(self.tracking_ring, default.tracking_ring_bytes),
            change_ring_bytes: bytes(self.change_ring, default.change_ring_bytes),
            stack_ring_bytes: bytes(self.stack_ring, default.stack_ring_bytes),
            cold_ring_bytes: bytes(self.cold_ring, default.cold_ring_bytes),
            backlog_bytes: default.backlog_bytes,
            cold_bytes_per_second: cold_budget.unwrap_or(default.cold_bytes_per_second),
            waits: self.waits.map_or(default.waits, |count| count.0),
            event_ring_bytes: bytes(self.event_ring, default.event_ring_bytes),
            context_ring_bytes: bytes(self.context_ring, default.context_ring_bytes),
            mappings: self.mappings.map_or(default.mappings, |count| count.0),
            blocks: self.blocks.map_or(default.blocks, |count| count.0),
            probed_processes: self
                .probed_processes
                .map_or(default.probed_processes, |count| count.0),
            model_bytes: default.model_bytes,
            jit_names_bytes: bytes(self.jit_names, default.jit_names_bytes),
            unwind_rows_bytes: bytes(self.unwind_rows, default.unwind_rows_bytes),
        }
    }

    /// Services with a series of their own in the metrics.
    pub fn services(&self) -> usize {
        self.services.map_or(100, |count| count.0 as usize)
    }
}

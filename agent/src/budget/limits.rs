//! The sizes that the budget hands down to the kernel and the engine.

use cairn_profile::Event;

use super::{Budget, KIB, MIB, Mode, Part};

/// What one entry takes, in the kernel and on its way through the agent.
const STACK_BYTES: u64 = 1536;
const PROCESS_BYTES: u64 = 128;
const WAIT_BYTES: u64 = 128;
const MAPPING_BYTES: u64 = 96;
const BLOCK_BYTES: u64 = 160;
/// For the spare scratches, and the calls of the allocator that are under way.
const PROBE_BYTES: u32 = 4 << 20;

/// The sizes of the maps and rings. Rings are rounded up to a power of two.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Limits {
    /// Distinct stacks that the kernel counts between two cuts. At least 1.
    pub stacks: u32,
    /// Processes whose generation the kernel keeps. At least 1.
    pub processes: u32,
    /// For each CPU's mmap, comm, fork and exit records. At least 8 KiB.
    pub tracking_ring_bytes: u32,
    /// For Cairn's own records of munmap, mremap and the like. At least 4 KiB.
    pub change_ring_bytes: u32,
    /// For the frames of new stacks. At least 4 KiB.
    pub stack_ring_bytes: u32,
    /// For cold samples. At least 4 KiB.
    pub cold_ring_bytes: u32,
    /// For cold samples that wait in the agent for a file or its unwind table.
    pub backlog_bytes: u32,
    /// What cold samples may send in a second.
    pub cold_bytes_per_second: u64,
    /// Sampled waits that may be under way at once. At least 1.
    pub waits: u32,
    /// For the records of waits, and again for those of mapping calls and of heaps. At least 4 KiB.
    pub event_ring_bytes: u32,
    /// For the records of samples' context. At least 4 KiB.
    pub context_ring_bytes: u32,
    /// Mappings whose stacks the `mmap` event remembers.
    pub mappings: u32,
    /// Sampled heap blocks that may be in use at once. At least 1.
    pub blocks: u32,
    /// Processes that may have probes at once. At least 1.
    pub probed_processes: u32,
    /// For the address spaces in the model.
    pub model_bytes: u32,
    /// For the names of generated code.
    pub jit_names_bytes: u32,
    /// For unwind rows. At least 64 KiB.
    pub unwind_rows_bytes: u32,
}

impl Limits {
    /// The bytes of context records at which a round ends early. They are a part of what each stack
    /// is given on its way through the agent.
    pub fn context_bytes(&self) -> usize {
        (self.stacks as usize * 256).max(self.context_ring_bytes as usize)
    }

    /// The most processes at once whose VM is read. Each has a thread.
    pub fn vms(&self) -> u32 {
        self.processes.div_ceil(16).min(1024)
    }
}

impl Budget {
    /// Sets aside what sampling these events may take, so that the shares are of the rest.
    pub fn reserving(self, events: &[Event]) -> Self {
        let limits = self.limits(events);
        let only_for = |is_wanted: fn(&Event) -> bool| u64::from(events.iter().any(is_wanted));
        let (waits, mappings) =
            (only_for(|it| it.wait_frequency().is_some()), only_for(|it| *it == Event::Mmap));
        let parts = [
            (limits.stacks, STACK_BYTES),
            (limits.processes, PROCESS_BYTES),
            (limits.waits, waits * WAIT_BYTES),
            (limits.mappings, mappings * MAPPING_BYTES),
            (limits.blocks, only_for(Event::is_heap) * BLOCK_BYTES),
            (PROBE_BYTES, only_for(Event::probes_processes)),
            (limits.event_ring_bytes, waits + mappings + only_for(Event::is_heap)),
            (limits.tracking_ring_bytes.saturating_sub(128 << 10), self.host.cpus),
            (limits.change_ring_bytes, 1),
            (limits.stack_ring_bytes, 1),
            (limits.context_ring_bytes, 1),
            (limits.cold_ring_bytes, 1),
            (limits.backlog_bytes, 1),
            // The agent has a copy.
            (limits.unwind_rows_bytes, 2),
        ];
        Self {
            reserved: parts.into_iter().map(|(size, each)| u64::from(size) * each).sum(),
            ..self
        }
    }

    /// The kernel allocates and clears each map and ring whole. So each gets what these events
    /// need on a busy node, or its share of the budget if that is less.
    pub fn limits(self, events: &[Event]) -> Limits {
        let cpus = self.host.cpus;
        let rate: u64 = events.iter().map(|event| self.samples_per_second(event)).sum();
        let need = |daemon: u64, record: u64| match self.mode {
            Mode::Daemon => daemon,
            Mode::Record => record,
        };
        let by_rate = |each: u64, least: u64, most: u64| (rate * each).clamp(least, most);
        let within = |need: u64, most: u64| need.min(most).min(1 << 30) as u32;
        let ring = |need: u64, most: u64| 1 << within(need.next_power_of_two(), most).ilog2();
        Limits {
            stacks: within(
                by_rate(need(8, 4), need(2048, 8192), 65_536).next_power_of_two(),
                self.percent(12) / STACK_BYTES,
            ),
            processes: within(
                need(4096 + 1024 * cpus, u64::MAX).min(16_384),
                self.percent(4) / PROCESS_BYTES,
            ),
            tracking_ring_bytes: ring(need(128, 512) * KIB, 128 * KIB + self.percent(8) / cpus),
            change_ring_bytes: ring(
                need((cpus * 64 * KIB).min(256 * KIB), MIB).max(cpus * 8 * KIB),
                self.percent(1),
            ),
            stack_ring_bytes: ring(
                need(by_rate(512, 256 * KIB, 4 * MIB), by_rate(KIB, MIB, 8 * MIB)),
                self.percent(1),
            ),
            // Every cold sample wakes the agent, so the ring need only last until the agent runs.
            cold_ring_bytes: ring(
                by_rate(2 * KIB, need(512 * KIB, 4 * MIB), need(16 * MIB, 64 * MIB)),
                self.percent(10) / 3,
            ),
            backlog_bytes: within(
                need(by_rate(4 * KIB, 4 * MIB, 32 * MIB), 128 * MIB),
                self.percent(20) / 3,
            ),
            cold_bytes_per_second: need(32 * MIB, 512 * MIB),
            waits: within(16_384, self.percent(1) / WAIT_BYTES),
            event_ring_bytes: ring(need(MIB, 16 * MIB), self.percent(1)),
            context_ring_bytes: ring(
                by_rate(512, need(32 * KIB, 256 * KIB), 8 * MIB),
                self.percent(1),
            ),
            mappings: within(need(1 << 17, 1 << 20), self.percent(6) / MAPPING_BYTES),
            blocks: within(need(1 << 16, 1 << 19), self.percent(5) / BLOCK_BYTES),
            probed_processes: need(256, 1024) as u32,
            model_bytes: within(u64::MAX, self.share(Part::Model)),
            jit_names_bytes: within(u64::MAX, self.share(Part::JitNames)),
            // More CPUs run more programs, and more samples reach more of their code.
            unwind_rows_bytes: within(
                (need(MIB, 4 * MIB) + cpus * 224 * KIB + rate * KIB).min(16 * MIB),
                self.percent(4),
            ),
        }
    }

    /// On a busy node.
    fn samples_per_second(self, event: &Event) -> u64 {
        let on_every_cpu = |frequency: u32| u64::from(frequency) * self.host.cpus;
        match (event, self.mode) {
            (&Event::Cpu { frequency }, _) => on_every_cpu(frequency),
            // A recording has room for all of a stack that has overflowed.
            (Event::Crash, Mode::Record) => 16_384,
            (Event::Crash | Event::Oom, _) => 0,
            // The other events come in bursts, and a recording may ask for every occurrence.
            (_, Mode::Record) => 32_768,
            (_, Mode::Daemon) => on_every_cpu(event.subsampled_frequency().unwrap_or(0)).max(2000),
        }
    }
}

//! The metrics of the stages between the kernel and the named samples.

use std::sync::atomic::{AtomicU64, Ordering};

use cairn_profile::Truncation;
use prometheus::{
    Counter, GaugeVec, IntCounter, IntCounterVec, IntGauge, IntGaugeVec, Opts, Registry,
};

use crate::metrics::register;

/// Declares the values of a label.
macro_rules! label {
    ($(#[$doc:meta])* $name:ident { $($variant:ident = $text:literal,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum $name {
            $($variant,)*
        }

        impl $name {
            const NAMES: &[&str] = &[$($text,)*];
        }
    };
}

label! {
    /// How tracking records can go missing.
    Loss {
        TrackingRing = "tracking_ring",
        ChangeRing = "change_ring",
        CpuHotplug = "cpu_hotplug",
        MissedCall = "missed_call",
    }
}

label! {
    SnapshotReason {
        Startup = "startup",
        Recovery = "recovery",
    }
}

label! {
    /// How samples reach the agent.
    Source {
        Stacks = "stacks",
        Counts = "counts",
        Cold = "cold",
    }
}

label! {
    /// What a sample began, and there was no room to follow to its end.
    Shed {
        Wait = "wait",
        Mapping = "mapping",
        Block = "block",
    }
}

label! {
    /// Why a sample lacks its context, or a part of it.
    ContextLoss {
        RingFull = "ring_full",
        NoRoom = "no_room",
        LargeLabels = "large_labels",
    }
}

label! {
    /// Why an interpreter has native frames only.
    Fallback {
        Unsupported = "unsupported",
        NoRoom = "no_room",
    }
}

label! {
    /// Why one of an interpreter's frames has no name.
    Unnamed {
        Undescribed = "undescribed",
        Unreadable = "unreadable",
    }
}

label! {
/// Why a perf map or a jitdump is not used.
    JitFailure {
        NotRegular = "not_regular",
        WrongOwner = "wrong_owner",
        Stale = "stale",
        TooLarge = "too_large",
        Unreadable = "unreadable",
        Malformed = "malformed",
        NoRoom = "no_room",
        Attach = "attach",
        SharedDirectory = "shared_directory",
    }
}

label! {
    /// Why a target has no probes, or has lost them.
    ProbeFailure {
        Overhead = "overhead",
        NoRoom = "no_room",
        NotFound = "not_found",
        Refused = "refused",
    }
}

label! {
    /// The maps, rings and tables that can fill up.
    Fill {
        Counts = "counts",
        Processes = "processes",
        Mappings = "mappings",
        HotRanges = "hot_ranges",
        UnwindChunks = "unwind_chunks",
        UnwindRows = "unwind_rows",
        TrackingRing = "tracking_ring",
        ChangeRing = "change_ring",
        StackRing = "stack_ring",
        ColdRing = "cold_ring",
        WaitRing = "wait_ring",
        MappingRing = "mapping_ring",
        HeapRing = "heap_ring",
        VictimRing = "victim_ring",
        ContextRing = "context_ring",
        JitNames = "jit_names",
        Backlog = "backlog",
    }
}

pub struct Stats {
    records: IntCounterVec,
    losses: IntCounterVec,
    snapshots: IntCounterVec,
    read_bytes: IntCounterVec,
    truncated: IntCounterVec,
    shed: IntCounterVec,
    context_losses: IntCounterVec,
    fallbacks: IntCounterVec,
    unnamed: IntCounterVec,
    jit_failures: IntCounterVec,
    probe_failures: IntCounterVec,
    hooks: IntGaugeVec,
    fill: GaugeVec,
    /// The bits of each highest ratio in this round: positive floats sort as their bits do.
    peaks: [AtomicU64; Fill::NAMES.len()],
    pub lost_records: IntCounter,
    pub snapshot_failures: IntCounter,
    pub cold_samples: IntCounter,
    pub skipped_samples: IntCounter,
    pub evicted_chunks: IntCounter,
    pub map_errors: IntCounter,
    pub row_bytes: IntGauge,
    pub processes: IntGauge,
    pub interpreters: IntGauge,
    pub dictionary_bytes: IntGauge,
    pub reused_stacks: IntCounter,
    pub cpus: IntGauge,
    pub probed_processes: IntGauge,
    pub probe_seconds: Counter,
}

impl Stats {
    pub fn register(registry: &Registry) -> prometheus::Result<Self> {
        let counter = |name, help| register(registry, IntCounter::new(name, help)?);
        let gauge = |name, help| register(registry, IntGauge::new(name, help)?);
        let counters = |name, help, label, values: &[&str]| {
            let counters = IntCounterVec::new(Opts::new(name, help), &[label])?;
            for value in values {
                counters.with_label_values(&[value]);
            }
            register(registry, counters)
        };
        let fill = Opts::new(
            "cairn_fill_ratio",
            "The fullest that each map, ring or table was in the last round.",
        );
        let hooks = Opts::new(
            "cairn_tracking_hooks_info",
            "Always 1, labelled with where mapping calls are watched.",
        );

        let stats = Self {
            records: counters(
                "cairn_tracking_records_total",
                "Tracking records read, by type.",
                "type",
                &["mmap", "comm", "fork", "exit", "lost", "other", "unmap", "remap"],
            )?,
            losses: counters(
                "cairn_tracking_losses_total",
                "Times that tracking records may have been lost.",
                "source",
                Loss::NAMES,
            )?,
            snapshots: counters(
                "cairn_proc_snapshots_total",
                "Times that a process's maps were read from /proc.",
                "reason",
                SnapshotReason::NAMES,
            )?,
            read_bytes: counters(
                "cairn_kernel_read_bytes_total",
                "Bytes of samples that crossed from the kernel.",
                "source",
                Source::NAMES,
            )?,
            truncated: counters(
                "cairn_truncated_samples_total",
                "Samples whose stack was cut short.",
                "reason",
                &Truncation::ALL.map(Truncation::name),
            )?,
            shed: counters(
                "cairn_unfollowed_total",
                "Waits, mappings and heap blocks that were sampled, and not followed to their end.",
                "kind",
                Shed::NAMES,
            )?,
            context_losses: counters(
                "cairn_context_lost_samples_total",
                "Samples that have their stack, and lack their thread, time, span or a label.",
                "reason",
                ContextLoss::NAMES,
            )?,
            fallbacks: counters(
                "cairn_interpreter_fallbacks_total",
                "Processes whose interpreter's frames are not walked.",
                "reason",
                Fallback::NAMES,
            )?,
            unnamed: counters(
                "cairn_interpreter_unnamed_samples_total",
                "Samples in which one of an interpreter's frames has no name.",
                "reason",
                Unnamed::NAMES,
            )?,
            interpreters: gauge(
                "cairn_interpreter_processes",
                "Living processes that have been sampled in an interpreter.",
            )?,
            dictionary_bytes: gauge(
                "cairn_dictionary_bytes",
                "Memory that holds the names, locations and stacks of all profiles.",
            )?,
            reused_stacks: counter(
                "cairn_reused_stacks_total",
                "Stacks of a round that were not symbolized, since an earlier round had them.",
            )?,
            jit_failures: counters(
                "cairn_jit_file_failures_total",
                "Perf maps and jitdumps that were not used.",
                "reason",
                JitFailure::NAMES,
            )?,
            probe_failures: counters(
                "cairn_probe_failures_total",
                "Times that a target could not be probed, or had its probes taken out.",
                "reason",
                ProbeFailure::NAMES,
            )?,
            probed_processes: gauge(
                "cairn_probed_processes",
                "Processes that have probes in them.",
            )?,
            probe_seconds: register(
                registry,
                Counter::new(
                    "cairn_probe_cost_seconds_total",
                    "CPU time that probes have cost their targets.",
                )?,
            )?,
            fill: register(registry, GaugeVec::new(fill, &["name"])?)?,
            hooks: register(registry, IntGaugeVec::new(hooks, &["hooks"])?)?,
            peaks: Default::default(),
            lost_records: counter(
                "cairn_tracking_lost_records_total",
                "Tracking records that a full ring refused.",
            )?,
            snapshot_failures: counter(
                "cairn_proc_snapshot_failures_total",
                "Snapshots that were refused, or during which the code changed.",
            )?,
            cold_samples: counter(
                "cairn_cold_samples_total",
                "Samples that the agent finished unwinding.",
            )?,
            skipped_samples: counter(
                "cairn_samples_skipped_total",
                "Samples of CPU time that were due, and that the kernel throttled or skipped.",
            )?,
            evicted_chunks: counter(
                "cairn_unwind_evictions_total",
                "Chunks of unwind rows evicted for want of room.",
            )?,
            map_errors: counter(
                "cairn_bpf_map_errors_total",
                "Reads and updates of BPF maps that failed.",
            )?,
            row_bytes: gauge(
                "cairn_unwind_rows_bytes",
                "Bytes of unwind rows held in the kernel.",
            )?,
            processes: gauge(
                "cairn_tracked_processes",
                "Processes whose address space is modelled.",
            )?,
            cpus: gauge("cairn_sampled_cpus", "CPUs that are being sampled.")?,
        };
        stats.publish_fills();
        Ok(stats)
    }

    pub fn show_hooks(&self, name: &str) {
        self.hooks.with_label_values(&[name]).set(1);
    }

    pub fn records(&self, name: &str) -> IntCounter {
        self.records.with_label_values(&[name])
    }

    pub fn count_loss(&self, loss: Loss) {
        self.losses.with_label_values(&[Loss::NAMES[loss as usize]]).inc();
    }

    pub fn count_snapshot(&self, reason: SnapshotReason) {
        self.snapshots.with_label_values(&[SnapshotReason::NAMES[reason as usize]]).inc();
    }

    pub fn count_read(&self, source: Source, bytes: usize) {
        // Most turns of the engine read nothing, and finding a label takes a lock and a hash.
        if bytes > 0 {
            self.read_bytes
                .with_label_values(&[Source::NAMES[source as usize]])
                .inc_by(bytes as u64);
        }
    }

    pub fn count_truncated(&self, reason: Truncation, samples: u64) {
        self.truncated.with_label_values(&[reason.name()]).inc_by(samples);
    }

    pub fn count_shed(&self, kind: Shed, count: u64) {
        self.shed.with_label_values(&[Shed::NAMES[kind as usize]]).inc_by(count);
    }

    pub fn count_context_loss(&self, reason: ContextLoss, samples: u64) {
        self.context_losses
            .with_label_values(&[ContextLoss::NAMES[reason as usize]])
            .inc_by(samples);
    }

    pub fn count_fallback(&self, reason: Fallback) {
        self.fallbacks.with_label_values(&[Fallback::NAMES[reason as usize]]).inc();
    }

    pub fn count_unnamed(&self, reason: Unnamed, samples: u64) {
        self.unnamed.with_label_values(&[Unnamed::NAMES[reason as usize]]).inc_by(samples);
    }

    pub fn count_jit_failure(&self, reason: JitFailure) {
        self.jit_failures.with_label_values(&[JitFailure::NAMES[reason as usize]]).inc();
    }

    pub fn count_probe_failure(&self, reason: ProbeFailure) {
        self.probe_failures(reason).inc();
    }

    /// Whether a process was refused its probes, or lost them, while it ran.
    pub fn has_lost_probes(&self) -> bool {
        let reasons = [ProbeFailure::Overhead, ProbeFailure::NoRoom, ProbeFailure::Refused];
        reasons.into_iter().any(|reason| self.probe_failures(reason).get() > 0)
    }

    fn probe_failures(&self, reason: ProbeFailure) -> IntCounter {
        self.probe_failures.with_label_values(&[ProbeFailure::NAMES[reason as usize]])
    }

    pub fn fill(&self, what: Fill, used: usize, capacity: usize) {
        let ratio = (used as f64 / capacity.max(1) as f64).min(1.0);
        self.peaks[what as usize].fetch_max(ratio.to_bits(), Ordering::Relaxed);
    }

    /// Shows the peaks so far, and starts afresh.
    pub fn publish_fills(&self) {
        for (name, peak) in Fill::NAMES.iter().zip(&self.peaks) {
            self.fill
                .with_label_values(&[name])
                .set(f64::from_bits(peak.swap(0, Ordering::Relaxed)));
        }
    }
}

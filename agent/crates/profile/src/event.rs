//! What can be sampled, and what each kind of profile is called.

use std::fmt;
use std::sync::Arc;

use cairn_ebpf::sampling::Tag;

use crate::probe::Probe;

/// What is sampled, and so what a sample's weight measures.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Event {
    /// Time on a CPU, sampled `frequency` times a second on each CPU.
    Cpu {
        frequency: u32,
    },
    /// Time off the CPU. Up to `frequency` waits a second are sampled on the whole node.
    OffCpu {
        frequency: u32,
    },
    /// Each thread's time both on a CPU, sampled as for [`Self::Cpu`], and off it.
    Wall {
        frequency: u32,
    },
    /// Every call that maps or unmaps memory. The weight is the bytes still mapped.
    Mmap,
    /// Blocks from `malloc` and its like, one sample for so many bytes. The weight is the bytes in use.
    Heap {
        period: u32,
    },
    /// A signal that kills a process.
    Crash,
    /// A process that the kernel kills for lack of memory.
    Oom,
    Counter {
        counter: Counter,
        rate: Rate,
    },
    /// `name` is `category:name`.
    Tracepoint {
        name: Arc<str>,
        rate: Rate,
        /// As for perf's `--filter`.
        filter: Option<Arc<str>>,
    },
    Probe {
        probe: Arc<Probe>,
        rate: Rate,
    },
    /// A sample type in a file, which is none of those.
    Other {
        name: Arc<str>,
        unit: Unit,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Rate {
    /// Samples a second on each CPU.
    Frequency(u32),
    /// Occurrences for each sample.
    Period(u32),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Counter {
    PageFaults,
    MinorFaults,
    MajorFaults,
    ContextSwitches,
    CpuMigrations,
    Cycles,
    Instructions,
    CacheReferences,
    CacheMisses,
    Branches,
    BranchMisses,
    /// A code from the processor's manual.
    Raw(u64),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Unit {
    Count,
    Nanoseconds,
    Bytes,
}

impl Event {
    /// What users call it.
    pub fn name(&self) -> String {
        match self {
            Self::Cpu { .. } => "cpu".to_owned(),
            Self::OffCpu { .. } => "off-cpu".to_owned(),
            Self::Wall { .. } => "wall".to_owned(),
            Self::Mmap => "mmap".to_owned(),
            Self::Heap { .. } => "heap".to_owned(),
            Self::Crash => "crash".to_owned(),
            Self::Oom => "oom".to_owned(),
            Self::Counter { counter, .. } => counter.to_string(),
            Self::Probe { probe, .. } => probe.to_string(),
            Self::Tracepoint { name, .. } | Self::Other { name, .. } => name.to_string(),
        }
    }

    /// The same, fit for a file's name or a URL.
    pub fn short_name(&self) -> String {
        match self {
            Self::Probe { probe, .. } => probe.identifier(),
            _ => self.name(),
        }
    }

    /// What its weight is, for a heading.
    pub fn title(&self) -> String {
        match self {
            Self::Cpu { .. } => "CPU time".to_owned(),
            Self::OffCpu { .. } => "Time off the CPU".to_owned(),
            Self::Wall { .. } => "Wall time".to_owned(),
            Self::Mmap => "Bytes still mapped".to_owned(),
            Self::Heap { .. } => "Bytes in use".to_owned(),
            Self::Crash => "Crashes".to_owned(),
            Self::Oom => "OOM kills".to_owned(),
            _ => self.name(),
        }
    }

    /// The event's `__name__` in Pyroscope. Those of `cpu` and `off-cpu` are the names that Alloy
    /// uses.
    pub fn profile_name(&self) -> String {
        match self {
            Self::Cpu { .. } => "process_cpu".to_owned(),
            Self::OffCpu { .. } => "offcpu".to_owned(),
            Self::Heap { .. } => "memory".to_owned(),
            _ => self.short_name().replace(['-', ':'], "_"),
        }
    }

    /// The last sample type of its pprof.
    pub fn weight_name(&self) -> String {
        match self {
            Self::Cpu { .. } => "cpu".to_owned(),
            Self::Mmap => "still_mapped".to_owned(),
            Self::Heap { .. } => "inuse_space".to_owned(),
            _ => self.profile_name(),
        }
    }

    pub fn unit(&self) -> Unit {
        match self {
            Self::Cpu { .. } | Self::OffCpu { .. } | Self::Wall { .. } => Unit::Nanoseconds,
            Self::Other { unit, .. } => *unit,
            Self::Mmap | Self::Heap { .. } => Unit::Bytes,
            Self::Crash
            | Self::Oom
            | Self::Counter { .. }
            | Self::Tracepoint { .. }
            | Self::Probe { .. } => Unit::Count,
        }
    }

    /// The weight of each sample that a clock or a counter takes, or zero where it varies.
    pub fn period(&self) -> u64 {
        match *self {
            Self::Cpu { frequency } | Self::Wall { frequency } => {
                1_000_000_000 / u64::from(frequency.max(1))
            }
            Self::Counter { rate: Rate::Period(period), .. }
            | Self::Tracepoint { rate: Rate::Period(period), .. }
            | Self::Probe { rate: Rate::Period(period), .. }
            | Self::Heap { period } => period.into(),
            _ => 0,
        }
    }

    /// Whether its weight is a state at a profile's end, so that profiles do not add up.
    pub fn is_gauge(&self) -> bool {
        matches!(self, Self::Mmap | Self::Heap { .. })
    }

    pub fn is_heap(&self) -> bool {
        matches!(self, Self::Heap { .. })
    }

    /// Whether each sample is the end of a process.
    pub fn is_fatal(&self) -> bool {
        matches!(self, Self::Crash | Self::Oom)
    }

    /// Whether it puts probes into the targets' code.
    pub fn probes_processes(&self) -> bool {
        self.is_heap() || matches!(self, Self::Probe { probe, .. } if probe.path().is_some())
    }

    /// The samples a second on each CPU, if the BPF programs see every occurrence and sample some
    /// at random. perf's own frequency mode gives erratic weights for an event that comes in
    /// bursts.
    pub fn subsampled_frequency(&self) -> Option<u32> {
        match *self {
            Self::Tracepoint { rate: Rate::Frequency(each), .. }
            | Self::Probe { rate: Rate::Frequency(each), .. } => Some(each),
            Self::Counter { counter, rate: Rate::Frequency(each) } if counter.is_software() => {
                Some(each)
            }
            _ => None,
        }
    }

    /// The most waits a second that are sampled on the node, if it follows waits.
    pub fn wait_frequency(&self) -> Option<u32> {
        match *self {
            Self::OffCpu { frequency } => Some(frequency),
            Self::Wall { frequency } => Some(frequency.saturating_mul(100).clamp(1000, 100_000)),
            _ => None,
        }
    }

    /// Whether some of its weights build up after their samples were taken.
    pub fn is_deferred(&self) -> bool {
        self.wait_frequency().is_some() || self.is_gauge()
    }

    /// Whether records of its own refer to its samples by their stack IDs.
    pub fn has_records(&self) -> bool {
        self.is_deferred() || *self == Self::Oom
    }

    pub fn is_fault(&self) -> bool {
        use Counter::{MajorFaults, MinorFaults, PageFaults};
        matches!(self, Self::Counter { counter: PageFaults | MinorFaults | MajorFaults, .. })
    }

    /// Whether all its stacks with this tag end in the same few functions, so that their caller says
    /// more.
    pub fn ends_alike(&self, tag: Option<Tag>) -> bool {
        match self {
            Self::Wall { .. } => tag != Some(Tag::Running),
            Self::Counter { counter, .. } => {
                matches!(counter, Counter::ContextSwitches | Counter::CpuMigrations)
            }
            Self::Cpu { .. } => false,
            // The name of a sample type does not tell any other tracepoint from another tool's event.
            Self::Other { name, .. } => {
                self.is_of_allocations()
                    || ["mapped", "unmapped"].contains(&&**name)
                    || ["uprobe_", "usdt_", "kprobe_", "syscalls_"]
                        .iter()
                        .any(|it| name.starts_with(it))
            }
            _ => true,
        }
    }

    /// Also for a sample type of a file.
    pub(crate) fn is_of_allocations(&self) -> bool {
        let is_column =
            |name| ["alloc_objects", "alloc_space", "inuse_objects", "inuse_space"].contains(&name);
        self.is_heap() || matches!(self, Self::Other { name, .. } if is_column(&**name))
    }

    /// Whether each of its stacks has the same function at the leaf.
    pub(crate) fn is_of_one_function(&self) -> bool {
        match self {
            Self::Probe { probe, .. } => matches!(**probe, Probe::Function { .. }),
            Self::Other { name, .. } => name.starts_with("uprobe_"),
            _ => false,
        }
    }
}

impl Counter {
    /// Each with perf's names for it, the usual one first.
    pub const NAMED: [(Self, &[&str]); 11] = [
        (Self::PageFaults, &["page-faults", "faults"]),
        (Self::MinorFaults, &["minor-faults"]),
        (Self::MajorFaults, &["major-faults"]),
        (Self::ContextSwitches, &["context-switches", "cs"]),
        (Self::CpuMigrations, &["cpu-migrations", "migrations"]),
        (Self::Cycles, &["cycles", "cpu-cycles"]),
        (Self::Instructions, &["instructions"]),
        (Self::CacheReferences, &["cache-references"]),
        (Self::CacheMisses, &["cache-misses"]),
        (Self::Branches, &["branches", "branch-instructions"]),
        (Self::BranchMisses, &["branch-misses"]),
    ];

    fn is_software(self) -> bool {
        use Counter::{ContextSwitches, CpuMigrations, MajorFaults, MinorFaults, PageFaults};
        matches!(self, PageFaults | MinorFaults | MajorFaults | ContextSwitches | CpuMigrations)
    }

    pub fn named(name: &str) -> Option<Self> {
        let known = Self::NAMED.iter().find(|(_, names)| names.contains(&name));
        let raw = || {
            let digits = name.strip_prefix('r').filter(|digits| !digits.starts_with('+'))?;
            u64::from_str_radix(digits.trim_start_matches("0x"), 16).ok().map(Self::Raw)
        };
        known.map(|&(counter, _)| counter).or_else(raw)
    }
}

impl fmt::Display for Counter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Self::Raw(code) = self {
            return write!(f, "r{code:x}");
        }
        let names = Self::NAMED.iter().filter(|(counter, _)| counter == self);
        names.flat_map(|(_, names)| &names[..1]).try_for_each(|name| f.write_str(name))
    }
}

impl Unit {
    /// For a pprof's unit of time or of memory, the smallest of its family, and how many of that it is.
    pub fn base_of(name: &str) -> Option<(Self, i64)> {
        Some(match name.to_lowercase().as_str() {
            "nanoseconds" | "nanosecond" | "ns" => (Self::Nanoseconds, 1),
            "microseconds" | "microsecond" | "us" => (Self::Nanoseconds, 1_000),
            "milliseconds" | "millisecond" | "ms" => (Self::Nanoseconds, 1_000_000),
            "seconds" | "second" | "s" => (Self::Nanoseconds, 1_000_000_000),
            "bytes" | "byte" => (Self::Bytes, 1),
            "kilobytes" | "kb" => (Self::Bytes, 1 << 10),
            "megabytes" | "mb" => (Self::Bytes, 1 << 20),
            _ => return None,
        })
    }

    /// As pprof spells it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Count => "count",
            Self::Nanoseconds => "nanoseconds",
            Self::Bytes => "bytes",
        }
    }

    /// An amount for people to read.
    pub fn show(self, amount: u64) -> String {
        match self {
            Self::Count => amount.to_string(),
            Self::Bytes => bytesize::ByteSize(amount).to_string(),
            Self::Nanoseconds if amount >= 1_000_000_000 => format!("{:.2} s", amount as f64 / 1e9),
            Self::Nanoseconds => format!("{:.2} ms", amount as f64 / 1e6),
        }
    }
}

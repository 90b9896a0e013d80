//! Every map. The agent sets the size of those that are declared with `SIZED_BY_AGENT`.

use aya_ebpf::Global;
use aya_ebpf::bindings::BPF_F_MMAPABLE;
use aya_ebpf::btf_maps::{
    Array, ArrayOfMaps, CgroupArray, HashMap, LruHashMap, PerCpuArray, RingBuf,
};
use aya_ebpf::macros::btf_map;
use cairn_ebpf::context::Publishers;
use cairn_ebpf::fatal::VictimRecord;
use cairn_ebpf::filter::Predicate;
use cairn_ebpf::mapping::MappingRecord;
use cairn_ebpf::probe::{Block, HeapRecord, ProbedProcess};
use cairn_ebpf::runtimes::{InterpreterEntry, VmEntry};
use cairn_ebpf::sampling::{Count, CountKey, KEY_SET_SLOTS};
use cairn_ebpf::setup::{Control, CpuCounters, MAX_EVENTS, Setup};
use cairn_ebpf::tracking::{ChangeRecord, Generation, ProcessState};
use cairn_ebpf::unwind::{Cell, ChunkKey, ChunkPlace, HotRanges};
use cairn_ebpf::waiting::WaitRecord;

use crate::arch::SavedRegisters;
use crate::calls::{Call, Unmapped};
use crate::cold::{BUDGET_SLOTS, Spending};
use crate::heap::Allocation;
use crate::rate::Rate;
use crate::scratch::Scratch;

const SIZED_BY_AGENT: usize = 1;
const SHARED_MEMORY: usize = BPF_F_MMAPABLE as usize;

#[unsafe(no_mangle)]
pub static SETUP: Global<Setup> = Global::new(
    // SAFETY: `Setup` is plain data.
    unsafe { core::mem::zeroed() },
);

/// One field of the [`Setup`]. The verifier knows its value, and drops the code that it rules out.
///
/// What Linux 5.10 cannot do is always off in the build for it, so that the compiler drops that code.
macro_rules! setup {
    (runtimes) => { setup!(@off 0, runtimes) };
    (mappings) => { setup!(@off cairn_ebpf::mapping::MAPPINGS_OFF, mappings) };
    (fault_events) => { setup!(@off 0, fault_events) };
    (context.published) => { setup!(@off 0, context.published) };
    (probes.first_spare) => { setup!(@off 0, probes.first_spare) };
    (fatal.crash_event) => { setup!(@off u32::MAX, fatal.crash_event) };
    (fatal.oom_event) => { setup!(@off u32::MAX, fatal.oom_event) };
    (@off $off:expr, $($field:tt)+) => {
        if $crate::helpers::IS_FOR_5_10 { $off } else { setup!(@read $($field)+) }
    };
    (@read $($field:tt)+) => {{
        let setup = (&raw const $crate::maps::SETUP).cast::<cairn_ebpf::setup::Setup>();
        // SAFETY: `Global` is transparent, and the loader has filled it in.
        unsafe { (&raw const (*setup).$($field)+).read_volatile() }
    }};
    ($($field:tt)+) => { setup!(@read $($field)+) };
}

pub(crate) use setup;

// Whom to profile.

#[btf_map]
pub static CGROUP: CgroupArray<1> = CgroupArray::new();

#[btf_map]
pub static FOLLOWED: Array<u64, SIZED_BY_AGENT, SHARED_MEMORY> = Array::new();

/// The keys of the cgroups and processes that relabelling drops.
#[btf_map]
pub static IGNORED: Array<u64, { KEY_SET_SLOTS as usize }, SHARED_MEMORY> = Array::new();

// Tracking.

#[btf_map]
pub static PROCESSES: HashMap<u32, ProcessState, SIZED_BY_AGENT> = HashMap::new();

/// By thread, from a mapping call's entry to its exit.
#[btf_map]
pub static CALLS: LruHashMap<u32, Call, SIZED_BY_AGENT> = LruHashMap::new();

#[btf_map]
pub static LAST_UNMAPPED: PerCpuArray<Unmapped, 1> = PerCpuArray::new();

/// By thread, the generation at which it last began to fork.
#[btf_map]
pub static FORKS: LruHashMap<u32, Generation, SIZED_BY_AGENT> = LruHashMap::new();

#[btf_map]
pub static CHANGES: RingBuf<ChangeRecord, SIZED_BY_AGENT> = RingBuf::new();

// Counting.

#[btf_map]
pub static CONTROL: Array<Control, 1, SHARED_MEMORY> = Array::new();

type CountMap = HashMap<CountKey, Count, SIZED_BY_AGENT>;

/// The counts of even and of odd rounds.
#[btf_map]
pub static COUNTS: ArrayOfMaps<CountMap, 2> = ArrayOfMaps::new();

// The agent puts these into `COUNTS`. It cannot make its own: before Linux 6.2, a map without BTF
// does not fit a slot that was declared with it.

#[btf_map]
static EVEN_COUNTS: CountMap = HashMap::new();

#[btf_map]
static ODD_COUNTS: CountMap = HashMap::new();

#[btf_map]
pub static STACKS: RingBuf<u64, SIZED_BY_AGENT> = RingBuf::new();

/// The stacks that the agent still has from an earlier round, whose frames need not be sent.
#[btf_map]
pub static KNOWN: Array<u64, { KEY_SET_SLOTS as usize }, SHARED_MEMORY> = Array::new();
/// By CPU.
#[btf_map]
pub static COUNTERS: Array<CpuCounters, SIZED_BY_AGENT, SHARED_MEMORY> = Array::new();

/// By CPU, and then the spare ones. A per-CPU map cannot hold a value of this size.
#[btf_map]
pub static SCRATCH: Array<Scratch, SIZED_BY_AGENT> = Array::new();

#[btf_map]
pub static RATES: Array<Rate, SIZED_BY_AGENT> = Array::new();

#[btf_map]
pub static PREDICATES: Array<Predicate, SIZED_BY_AGENT> = Array::new();

// Context.

#[btf_map]
pub static CONTEXTS: RingBuf<u64, SIZED_BY_AGENT> = RingBuf::new();

#[btf_map]
pub static PUBLISHERS: HashMap<u32, Publishers, SIZED_BY_AGENT> = HashMap::new();

// Time off the CPU.

/// By the address of a task whose wait is sampled: when it became runnable, or zero.
#[btf_map]
pub static WAITING: HashMap<u64, u64, SIZED_BY_AGENT> = HashMap::new();

#[btf_map]
pub static WAITS: RingBuf<WaitRecord, SIZED_BY_AGENT> = RingBuf::new();

// Mapping calls.

#[btf_map]
pub static MAPPINGS: RingBuf<MappingRecord, SIZED_BY_AGENT> = RingBuf::new();

#[btf_map]
pub static MAPPING_LOSSES: Array<u64, SIZED_BY_AGENT, SHARED_MEMORY> = Array::new();

// Probes.

#[btf_map]
pub static PROBED: HashMap<u32, ProbedProcess, SIZED_BY_AGENT> = HashMap::new();

/// Hashes of a process and an address at which it has met a breakpoint.
#[btf_map]
pub static BREAKPOINTS: Array<u64, SIZED_BY_AGENT> = Array::new();

/// By thread.
#[btf_map]
pub static ALLOCATIONS: LruHashMap<u32, Allocation, SIZED_BY_AGENT> = LruHashMap::new();

#[btf_map]
pub static BLOCKS: HashMap<Block, u8, SIZED_BY_AGENT> = HashMap::new();

#[btf_map]
pub static HEAP: RingBuf<HeapRecord, SIZED_BY_AGENT> = RingBuf::new();

#[btf_map]
pub static HEAP_LOSSES: Array<u64, SIZED_BY_AGENT, SHARED_MEMORY> = Array::new();

// Crashes and OOM kills.

/// By thread, where it was when it entered the handler of a fault.
#[btf_map]
pub static FAULTS: LruHashMap<u64, SavedRegisters, SIZED_BY_AGENT> = LruHashMap::new();

/// The processes whose crash has been sampled.
#[btf_map]
pub static CRASHED: LruHashMap<u64, u8, SIZED_BY_AGENT> = LruHashMap::new();

#[btf_map]
pub static VICTIMS: RingBuf<VictimRecord, SIZED_BY_AGENT> = RingBuf::new();

// Unwinding.

#[btf_map]
pub static HOT_RANGES: LruHashMap<u32, HotRanges, SIZED_BY_AGENT> = LruHashMap::new();

#[btf_map]
pub static CHUNKS: HashMap<ChunkKey, ChunkPlace, SIZED_BY_AGENT> = HashMap::new();

#[btf_map]
pub static ARENA: Array<Cell, SIZED_BY_AGENT, SHARED_MEMORY> = Array::new();

#[btf_map]
pub static COLD: RingBuf<u64, SIZED_BY_AGENT> = RingBuf::new();

/// For each event: one slot for each group of cgroups, then one for the node.
#[btf_map]
pub static BUDGETS: Array<Spending, { (BUDGET_SLOTS as usize + 1) * MAX_EVENTS }> = Array::new();

// Runtimes.

#[btf_map]
pub static INTERPRETERS: HashMap<u32, InterpreterEntry, SIZED_BY_AGENT> = HashMap::new();

#[btf_map]
pub static VMS: HashMap<u32, VmEntry, SIZED_BY_AGENT> = HashMap::new();

pub const DESCRIBED_SLOTS: u64 = 16_384;

/// Hashes of a function and a round in which the agent has been told of it.
#[btf_map]
pub static DESCRIBED: Array<u64, { DESCRIBED_SLOTS as usize }> = Array::new();

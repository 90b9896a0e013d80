//! Finds the rule for an address: in this CPU's cache, or in the tables that the agent publishes.

use core::hint::black_box;

use cairn_ebpf::sampling::SampleHeader;
use cairn_ebpf::tracking::Generation;
use cairn_ebpf::unwind::{ChunkKey, HotRange, PackedRule, Rule};

use crate::helpers::shared;
use crate::maps::{ARENA, CHUNKS, HOT_RANGES};
use crate::scratch::own_scratch;

const ENTRIES: usize = 1024;

/// Most callers are in one sample after another, and the tables take many cache misses to search.
#[repr(C)]
pub struct RuleCache([Entry; ENTRIES]);

#[repr(C)]
struct Entry {
    address: u64,
    /// Stands for a process and a generation. Never zero.
    owner: u64,
    rule: PackedRule,
}

impl RuleCache {
    /// `sample` is that of the scratch which has this cache.
    #[inline(always)]
    pub fn rule(&mut self, address: u64, sample: &SampleHeader) -> Option<&PackedRule> {
        let (entry, owner) = self.entry(address, sample);
        if (entry.address != address || entry.owner != owner) && cache_rule(address) == 0 {
            return None;
        }
        // That function writes to the entry behind the compiler's back.
        Some(black_box(&entry.rule))
    }

    /// The place for this address's rule, and the owner that the rule must have.
    #[inline(always)]
    fn entry(&mut self, address: u64, sample: &SampleHeader) -> (&mut Entry, u64) {
        let owner = sample.key.generation.0 ^ u64::from(sample.key.pid) << 42;
        let slot = (address ^ owner).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32;
        (&mut self.0[black_box(slot as usize) % ENTRIES], owner)
    }
}

/// Returns 1 if the tables have the rule. The search is long, and this way it is verified only once.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn cache_rule(address: u64) -> u32 {
    let Some(scratch) = own_scratch() else { return 0 };
    let Some(rule) = look_up(address, &scratch.header.sample) else { return 0 };
    let (entry, owner) = scratch.rules.entry(address, &scratch.header.sample);
    // The agent withdraws this rule when the file is due to be tried again.
    *entry = Entry { address, owner: if rule.is_unreadable() { 0 } else { owner }, rule };
    1
}

#[inline(always)]
fn look_up(address: u64, sample: &SampleHeader) -> Option<PackedRule> {
    let range = hot_range(sample.key.pid, sample.key.generation, address)?;
    match range.file {
        HotRange::NO_FILE | HotRange::GENERATED_FILE => Some(Rule::FramePointer.pack()),
        HotRange::UNREADABLE_FILE => Some(Rule::Unreadable.pack()),
        file => {
            let offset = range.file_offset(address);
            // SAFETY: the value is copied at once.
            let place = *unsafe { CHUNKS.get(ChunkKey::containing(file, offset)) }?;
            place.rule(offset, |cell| ARENA.get(cell))
        }
    }
}

/// What the agent has published about an address, for this generation of the process.
#[inline(always)]
pub fn hot_range(pid: u32, generation: Generation, address: u64) -> Option<HotRange> {
    let (range, is_current) = any_hot_range(pid, generation, address)?;
    is_current.then_some(range)
}

/// The same for any generation, with whether it is for this one.
#[inline(always)]
pub fn any_hot_range(pid: u32, generation: Generation, address: u64) -> Option<(HotRange, bool)> {
    let hot = HOT_RANGES.get_ptr_mut(pid)?;
    // SAFETY: the pointer comes from a map lookup.
    let range = unsafe { &*hot }.find(address)?;
    // Checked afterwards: the map may give the entry's memory to another process at any time.
    let is_current =
        shared!(hot.generation.0).get() == generation.0 && shared!(hot.pid).get() == pid.into();
    Some((range, is_current))
}

//! Follows each sampled block from the stack that allocated it to the call that frees it.

use std::rc::Rc;

use cairn_ebpf::probe::{Block, HEAP_ALLOCATED, HEAP_ENDED, HEAP_FREED, HeapRecord};
use cairn_profile::Dictionary;
use cairn_profile::units::Pid;
use foldhash::HashMap;

use super::origins::{Origin, Origins};
use crate::profiler::symbols::EventSamples;

/// The memory that stacks may take, for each block that may be followed.
const STACK_BYTES: u64 = 128;

/// The kernel's map of blocks bounds their number.
pub struct Heaps {
    by_id: HashMap<u64, Heap>,
    origins: Origins,
    /// The blocks that the kernel still has, and that are no longer followed.
    pub forgotten: Vec<Block>,
}

struct Heap {
    pid: Pid,
    /// By address. `None` if there was no room for the block's stack.
    blocks: HashMap<u64, Option<InUse>>,
}

/// A sampled block, with those that it stands for. Keeps its origin's totals true.
struct InUse {
    origin: Rc<Origin>,
    bytes: u64,
    objects: u64,
}

impl InUse {
    fn new(origin: Rc<Origin>, record: &HeapRecord) -> Self {
        let (bytes, objects) = (record.bytes.saturating_mul(record.stride), record.stride);
        origin.bytes.update(|sum| sum.wrapping_add(bytes));
        origin.objects.update(|sum| sum + objects);
        let mut traffic = origin.traffic.borrow_mut();
        traffic.added = traffic.added.saturating_add(bytes);
        traffic.objects_added += objects;
        drop(traffic);
        Self { origin, bytes, objects }
    }
}

impl Drop for InUse {
    fn drop(&mut self) {
        self.origin.bytes.update(|sum| sum.wrapping_sub(self.bytes));
        self.origin.objects.update(|sum| sum - self.objects);
    }
}

impl Heaps {
    pub fn new(dictionary: Dictionary, max_blocks: u64) -> Self {
        let origins = Origins::new(dictionary, (max_blocks * STACK_BYTES).max(1 << 20));
        Self { by_id: HashMap::default(), origins, forgotten: Vec::new() }
    }

    /// Adds bytes and objects to a round's samples, and samples for all that is still in use.
    /// Returns how many blocks it has stopped following.
    ///
    /// The heaps that are `detached` end with this round. At a heap's end, its blocks stay in use if
    /// `keeps_exit` says so. A process that `has_lost_records` is forgotten, or a lost `free` would
    /// look like a leak.
    pub fn add_weights(
        &mut self,
        (records, detached): (&[HeapRecord], &[u64]),
        named: &mut EventSamples,
        keeps_exit: impl Fn(Pid) -> bool,
        has_lost_records: impl Fn(Pid) -> bool,
    ) -> u64 {
        let (mut found, mut unfollowed) = (HashMap::default(), 0);
        let mut ended = Vec::new();
        for record @ HeapRecord { block, .. } in records {
            match record.step {
                HEAP_ALLOCATED => {
                    let origin = named.stack_ids.get(&record.stack_id).and_then(|&place| {
                        let sample = named.samples.get_mut(place)?;
                        let origin =
                            found.entry(place).or_insert_with(|| self.origins.of(sample, None));
                        let origin = origin.clone()?;
                        sample.count = sample.count.checked_sub(1)?;
                        origin.calls.update(|calls| calls + 1);
                        Some(origin)
                    });
                    unfollowed += u64::from(origin.is_none());
                    let new = || Heap { pid: Pid(record.pid), blocks: HashMap::default() };
                    let heap = self.by_id.entry(block.heap).or_insert_with(new);
                    heap.blocks.insert(block.address, origin.map(|it| InUse::new(it, record)));
                }
                HEAP_FREED => {
                    self.by_id.get_mut(&block.heap).and_then(|it| it.blocks.remove(&block.address));
                }
                step => ended.push((block.heap, step == HEAP_ENDED)),
            }
        }
        ended.extend(detached.iter().map(|&id| (id, true)));
        let in_doubt = self.by_id.iter().filter(|(_, heap)| has_lost_records(heap.pid));
        ended.extend(in_doubt.map(|(&id, _)| (id, false)));
        for (id, is_exit) in ended {
            let Some(Heap { pid, blocks }) = self.by_id.remove(&id) else { continue };
            let is_in_doubt = has_lost_records(pid);
            unfollowed += if is_in_doubt { blocks.len() as u64 } else { 0 };
            self.forgotten.extend(blocks.keys().map(|&address| Block { heap: id, address }));
            let is_kept = is_exit && !is_in_doubt && keeps_exit(pid);
            for block in blocks.into_values().flatten().filter(|_| is_kept) {
                let mut traffic = block.origin.traffic.borrow_mut();
                traffic.left_at_exit = traffic.left_at_exit.saturating_add(block.bytes);
                traffic.objects_left_at_exit += block.objects;
            }
        }
        drop(found);
        named.samples.retain(|sample| sample.count > 0);
        self.origins.end_round(&mut named.samples);
        unfollowed
    }
}

#[cfg(test)]
mod tests {
    use cairn_ebpf::probe::HEAP_REPLACED;
    use cairn_ebpf::sampling::StackId;
    use cairn_profile::fixtures::{DICTIONARY, sample};

    use super::*;

    /// Bytes and objects allocated, then in use.
    fn round(heaps: &mut Heaps, steps: &[(u32, u64)], is_lost: bool) -> [u64; 4] {
        let records = Vec::from_iter(steps.iter().map(|&(step, address)| {
            let (block, stack_id) = (Block { heap: 1, address }, StackId(1));
            HeapRecord { round: 0, block, stack_id, bytes: 10, stride: 3, pid: 1, step }
        }));
        let mut counted = sample("a", &["f"], 0);
        counted.count = steps.iter().filter(|it| it.0 == HEAP_ALLOCATED).count() as u64;
        let stack_ids = [(StackId(1), 0)].into_iter().collect();
        let mut named = EventSamples { samples: vec![counted.clone()], stack_ids };
        heaps.add_weights((&records, &[]), &mut named, |_| true, |_| is_lost);
        assert_eq!(cairn_profile::count(&named.samples), counted.count);
        let mut total = counted.blank();
        named.samples.iter().for_each(|sample| total.add(sample));
        [
            total.traffic().added,
            total.traffic().objects_added,
            total.weight,
            total.traffic().objects,
        ]
    }

    #[test]
    fn blocks_stay_in_use_at_an_exit_but_not_after_an_exec_or_a_loss() {
        let (new, free) = (|at| (HEAP_ALLOCATED, at), |at| (HEAP_FREED, at));
        for (last, is_lost, left) in
            [(HEAP_ENDED, false, 1), (HEAP_REPLACED, false, 0), (HEAP_ENDED, true, 0)]
        {
            let mut heaps = Heaps::new(DICTIONARY.clone(), 100);
            assert_eq!(round(&mut heaps, &[new(8), new(16), free(24)], false), [60, 6, 60, 6]);
            assert_eq!(round(&mut heaps, &[free(8)], false), [0, 0, 30, 3]);
            assert_eq!(round(&mut heaps, &[(last, 0)], is_lost), [0, 0, 30 * left, 3 * left]);
            assert_eq!(heaps.forgotten, [Block { heap: 1, address: 16 }]);
            assert_eq!(round(&mut heaps, &[], false), [0; 4]);
        }
    }
}

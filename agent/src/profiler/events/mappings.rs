//! Follows each mapping from the stack that made it to the call that removes it.

use std::rc::Rc;

use cairn_ebpf::mapping::{MappingRecord, Step};
use cairn_profile::Tag;
use cairn_profile::units::{Pid, Tid};
use foldhash::HashMap;

use super::origins::{Origin, Origins};
use super::regions::{Region, Regions};
use crate::profiler::symbols::EventSamples;
use crate::profiler::track::Call;

/// The memory that stacks may take, for each mapping that may be followed.
const STACK_BYTES: u64 = 256;

pub struct Mappings {
    spaces: HashMap<Pid, Space>,
    origins: Origins,
    /// The number of regions in all address spaces.
    regions: usize,
    max_regions: usize,
    keeps_exits: bool,
    /// Processes whose exits are kept all the same.
    pub victims: Vec<Pid>,
    unfollowed: u64,
}

#[derive(Default)]
struct Space {
    regions: Regions,
    calls: HashMap<Tid, UnderWay>,
}

struct UnderWay {
    call: Call,
    /// `None` if its sample was dropped.
    origin: Option<Rc<Origin>>,
    tag: Option<Tag>,
    /// The regions that the call removes. They are taken out as the call begins, because another
    /// thread may be given these addresses before it returns.
    removed: Vec<Region>,
}

/// The origins of this round's samples, by a sample's index and its tag.
type Found = HashMap<(usize, Option<Tag>), Option<Rc<Origin>>>;

impl Mappings {
    /// With `keeps_exits`, what a process has mapped as it exits counts as still mapped.
    pub fn new(
        dictionary: cairn_profile::Dictionary,
        max_regions: usize,
        keeps_exits: bool,
    ) -> Self {
        Self {
            spaces: HashMap::default(),
            origins: Origins::new(dictionary, (max_regions as u64 * STACK_BYTES).max(1 << 20)),
            regions: 0,
            max_regions,
            keeps_exits,
            victims: Vec::new(),
            unfollowed: 0,
        }
    }

    /// Adds bytes and labels to a round's samples, and samples for all that is still mapped.
    /// Returns how many mappings it has stopped following.
    ///
    /// A process that `has_lost_records` is forgotten, or a lost removal would look like a leak.
    pub fn add_weights(
        &mut self,
        records: &[MappingRecord],
        named: &mut EventSamples,
        has_lost_records: impl Fn(Pid) -> bool,
    ) -> u64 {
        let mut found = Found::default();
        for record in records {
            let is_of_call = matches!(record.step(), Step::Entered | Step::Returned);
            let pid = Pid(if is_of_call { record.owner } else { record.pid });
            let mut space = self.spaces.remove(&pid).unwrap_or_default();
            self.regions -= space.regions.len();
            match record.step() {
                Step::Entered => self.enter(&mut space, record, named, &mut found),
                Step::Returned => leave(&mut space, record),
                step => self.end(pid, std::mem::take(&mut space), step, has_lost_records(pid)),
            }
            while self.regions + space.regions.len() > self.max_regions {
                space.regions.remove_last();
                self.unfollowed += 1;
            }
            self.regions += space.regions.len();
            if space.regions.len() + space.calls.len() > 0 {
                self.spaces.insert(pid, space);
            }
        }
        for (_, mut space) in self.spaces.extract_if(|&pid, _| has_lost_records(pid)) {
            self.regions -= space.regions.len();
            self.unfollowed += space.regions.remove_all().len() as u64;
        }
        drop(found);
        named.samples.retain(|sample| sample.count > 0);
        self.origins.end_round(&mut named.samples);
        std::mem::take(&mut self.unfollowed)
    }

    fn enter(
        &mut self,
        space: &mut Space,
        record: &MappingRecord,
        named: &mut EventSamples,
        found: &mut Found,
    ) {
        let call = Call::of(record);
        let removed = space.regions.remove(&call.removes());
        let tag = removed.first().and_then(|region| region.tag).or(Tag::from_code(record.tag));
        let origin = named.stack_ids.get(&record.stack_id).and_then(|&place| {
            let sample = named.samples.get_mut(place)?;
            let origin = found.entry((place, tag)).or_insert_with(|| self.origins.of(sample, tag));
            self.unfollowed += u64::from(origin.is_none() && !call.can_only_remove());
            let origin = origin.clone()?;
            // The call's count moves to the sample that has its label.
            sample.count = sample.count.checked_sub(1)?;
            origin.calls.update(|calls| calls + 1);
            origin.traffic.borrow_mut().unmapping_calls += u64::from(call.can_only_remove());
            Some(origin)
        });
        space.calls.insert(Tid(record.tid), UnderWay { call, origin, tag, removed });
    }

    fn end(&mut self, pid: Pid, mut space: Space, step: Step, is_in_doubt: bool) {
        for region in space.regions.remove_all() {
            if is_in_doubt {
                self.unfollowed += 1;
            } else if (self.keeps_exits || self.victims.contains(&pid)) && step == Step::Ended {
                let left = &mut region.origin.traffic.borrow_mut().left_at_exit;
                *left = left.saturating_add(region.bytes());
            }
        }
    }
}

fn leave(space: &mut Space, record: &MappingRecord) {
    let under_way = space.calls.remove(&Tid(record.tid));
    let Some(UnderWay { call, origin, tag, mut removed }) =
        under_way.filter(|under_way| under_way.call.kind == record.call())
    else {
        return;
    };
    let Some(effect) = call.effect(record.arguments[0]) else {
        return removed.into_iter().for_each(|region| space.regions.insert(region));
    };
    removed.extend(space.regions.remove(&effect.added));
    let Some(origin) = origin else { return };
    let added = Region { range: effect.added, origin: Rc::clone(&origin), tag };
    let mut traffic = origin.traffic.borrow_mut();
    traffic.added = traffic.added.saturating_add(added.bytes());
    traffic.removed = traffic.removed.saturating_add(removed.iter().map(Region::bytes).sum());
    if added.bytes() > 0 {
        space.regions.insert(added);
    }
}

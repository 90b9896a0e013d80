//! Gives each OOM kill's sample to its victim. The stack stays that of whoever asked for the memory.

use cairn_ebpf::fatal::VictimRecord;
use cairn_ebpf::sampling::{MAX_FRAMES, mix};
use cairn_profile::text::until_zero;
use cairn_profile::units::Pid;
use cairn_profile::{Attributes, Cgroups, Context, Dictionary, Frame, Process, Sample};

use crate::profiler::symbols::EventSamples;

/// The label with the path of the victim's memory cgroup.
pub const CGROUP_LABEL: &str = "cgroup";

pub fn assign(records: &[VictimRecord], named: &mut EventSamples, dictionary: &Dictionary) {
    for record in records {
        let place = named.stack_ids.get(&record.stack_id);
        let sample = place.and_then(|&place| named.samples.get_mut(place));
        let Some(all) = sample.filter(|sample| sample.count > 0) else { continue };
        (all.count, all.weight) = (all.count - 1, all.weight.saturating_sub(1));
        let labels = dictionary.labels(vec![(CGROUP_LABEL.to_owned(), cgroup_path(record))]);
        let context = Context { labels, ..all.context().clone() };
        let mut one = Sample::new(all.stack.clone(), all.attributes.clone(), 1, 1).within(context);
        if record.allocator != record.pid {
            let allocator = match record.allocator {
                0 => "a process that is not profiled".to_owned(),
                _ => one.process().name.clone(),
            };
            let root = dictionary.location(&Frame::marker(&format!("[allocated by {allocator}]")));
            let frames = one.stack.leaf_first().take(MAX_FRAMES - 1).chain([&root]);
            one.stack = dictionary.stack(&Vec::from_iter(frames));
            let victim = Attributes::of(dictionary.intern(Process {
                cgroups: Cgroups { unified: record.cgroup, pids: record.pids_cgroup },
                identity: mix(record.born, record.pid.into()),
                ..Process::named(Pid(record.pid), &until_zero(&record.comm))
            }));
            let truncation = one.attributes.truncation;
            one.attributes = dictionary.intern(Attributes { truncation, ..victim });
        }
        named.samples.push(one);
    }
}

fn cgroup_path(record: &VictimRecord) -> String {
    let names = record.memory_cgroup.iter().map(|name| until_zero(name));
    let mut names = Vec::from_iter(names.take_while(|name| !name.is_empty()));
    names.reverse();
    format!("/{}", names.join("/"))
}

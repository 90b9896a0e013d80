//! From the history back to a profile, for the encoders.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::ptr;
use std::sync::Arc;
use std::time::SystemTime;

use cairn_profile::units::Pid;
use cairn_profile::{
    Cgroups, Footprint, Frame, Line, Module, Process, Profile, Sample, Stack, Traffic,
};

use super::choice::Choice;
use crate::daemon::history::{FunctionId, Snapshot};

/// The heaviest stacks that fit in `max_bytes`, and the number of samples that do not.
pub fn profile(snapshot: &Snapshot, choice: &Choice, max_bytes: u64) -> (Profile, u64) {
    let (window, service) = (choice.window(snapshot), choice.service.as_deref());
    let mut traffic = HashMap::<_, Traffic>::new();
    for (entry, more) in window.entries(service).filter(|(_, more)| *more != Traffic::default()) {
        *traffic.entry(entry.key()).or_default() += more;
    }
    let mut totals = window.totals(service);
    totals.sort_by_key(|total| Reverse(total.weight));

    let (mut frames, mut processes) = (HashMap::new(), HashMap::new());
    let (mut samples, mut bytes, mut left_out) = (Vec::new(), 0, 0);
    for total in totals {
        if bytes >= max_bytes {
            left_out += total.count;
            continue;
        }
        let origin = total.origin;
        let calls = snapshot.calls(total.stack).skip(origin.tag.iter().len());
        let stack = calls.filter_map(|(_, function)| {
            frames.entry(function).or_insert_with(|| frame(snapshot, function)).clone()
        });
        let process = processes.entry(ptr::from_ref(origin));
        let sample = Sample {
            process: process.or_insert_with(|| named(&origin.process)).clone(),
            stack: Stack { frames: stack.collect(), truncation: origin.truncation },
            tag: origin.tag,
            count: total.count,
            weight: total.weight,
            traffic: traffic.get(&total.key()).copied().unwrap_or_default(),
        };
        if !sample.is_blank() {
            bytes += sample.footprint();
            samples.push(sample);
        }
    }
    let start = window.slots.first().map_or_else(SystemTime::now, |slot| slot.start);
    let event = snapshot.event.clone();
    (Profile { event, start, duration: window.duration(), samples }, left_out)
}

fn frame(snapshot: &Snapshot, function: FunctionId) -> Option<Arc<Frame>> {
    let function = snapshot.functions.get(function)?;
    let module = |path: &str| Arc::new(Module { path: path.to_owned(), build_id: None });
    Some(Arc::new(Frame {
        module: function.file.as_deref().map(module),
        lines: vec![Line::function(&*function.name)],
        named: function.named,
        ..Frame::unknown(function.kind)
    }))
}

/// To a reader of pprof, a label of zero is no label.
fn named(name: &str) -> Arc<Process> {
    Arc::new(Process {
        pid: Pid(0),
        name: name.to_owned(),
        executable: None,
        kernel_thread: false,
        cgroups: Cgroups::default(),
        identity: 0,
        labels: None,
    })
}

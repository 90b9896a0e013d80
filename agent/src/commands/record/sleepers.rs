//! The wall time of threads that were already waiting when the recording began.
//!
//! The sampler sees a stack only as its thread leaves the CPU. For such a thread that was before its
//! time, so the wait gets a marker in place of a stack.

use std::fs;
use std::time::SystemTime;

use cairn_profile::units::Tid;
use cairn_profile::{
    Attributes, Context, Dictionary, Event, Frame, Process, Profile, Sample, Tag, Thread,
};
use foldhash::HashMap;

use crate::profiler::{Scope, track};

const MARKER: &str = "[waiting since before the recording]";

/// Each with no values.
pub struct Sleepers(Vec<(Tid, Sample)>);

impl Sleepers {
    pub fn needs_times(event: &Event) -> bool {
        matches!(event, Event::Wall { .. })
    }

    /// Only of processes that the scope names.
    pub fn find(scope: &Scope, events: &[Event], dictionary: &Dictionary) -> Self {
        let roots = scope.roots().iter().filter(|_| events.iter().any(Self::needs_times));
        let pids = roots.flat_map(|&root| track::descendants(root));
        let threads =
            pids.flat_map(|pid| track::threads(pid).into_iter().map(move |tid| (tid, pid)));
        let is_chosen =
            |tid: &Tid| !matches!(scope, Scope::Threads(_, tids) if !tids.contains(tid));
        let stack = dictionary.stack(&[dictionary.location(&Frame::marker(MARKER))]);
        let sleepers = HashMap::from_iter(threads).into_iter().filter_map(|(tid, pid)| {
            let (name, _) =
                status(tid).filter(|(_, state)| "SDTt".contains(*state) && is_chosen(&tid))?;
            let process = dictionary.intern(Process::named(pid, &status(Tid(pid.0))?.0));
            let thread = Some(Thread { tid, name: dictionary.text(&name) });
            let attributes =
                Attributes { thread, tag: Some(Tag::Waiting), ..Attributes::of(process) };
            Some((tid, Sample::new(stack.clone(), dictionary.intern(attributes), 0, 0)))
        });
        Self(sleepers.collect())
    }

    /// A wait lasted until its thread's first sample. Of a thread that has ended without any, nothing
    /// is known.
    pub fn add_to(&self, profile: &mut Profile, first_seen: &HashMap<Tid, u64>, keeps_times: bool) {
        let start = profile.start.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
        let (start, whole) = (start.as_nanos() as u64, profile.duration.as_nanos() as u64);
        profile.samples.extend(self.0.iter().filter_map(|(tid, sample)| {
            let until_seen = first_seen.get(tid).map(|time| time.saturating_sub(start));
            let mut sample = sample
                .clone()
                .within(Context { time: keeps_times.then_some(start), ..Context::NONE });
            sample.weight = until_seen.or_else(|| status(*tid).map(|_| whole))?;
            Some(sample)
        }));
    }
}

/// A thread's name, and the letter of its state.
fn status(tid: Tid) -> Option<(String, char)> {
    let stat = fs::read(format!("/proc/{tid}/task/{tid}/stat")).ok()?;
    let stat = String::from_utf8_lossy(&stat);
    let (name, rest) = stat.split_once('(')?.1.rsplit_once(") ")?;
    Some((name.to_owned(), rest.chars().next()?))
}

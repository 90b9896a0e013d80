//! A profile's samples, thread by thread and in the order of their times.

use std::collections::BTreeMap;
use std::time::SystemTime;

use crate::merge::Profile;
use crate::sample::Sample;
use crate::text::printable;
use crate::units::{Pid, Tid};

pub struct Track<'a> {
    pub pid: Pid,
    /// Zero for the samples whose thread or time is not known.
    pub tid: Tid,
    /// The last name of each, which is safe to show.
    pub process: String,
    pub thread: String,
    /// Each with the nanoseconds since the profile's start.
    pub samples: Vec<(u64, &'a Sample)>,
}

pub fn of(profile: &Profile) -> Vec<Track<'_>> {
    let start = profile.start.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
    let is_timed = profile.is_timed();
    let mut tracks = BTreeMap::<_, Vec<_>>::new();
    for sample in profile.samples.iter().filter(|sample| sample.weight > 0) {
        let time = sample.context().time;
        let thread = sample.attributes.thread.as_ref().filter(|_| time.is_some() == is_timed);
        let since = time.unwrap_or(0).saturating_sub(start.as_nanos() as u64);
        let key = (sample.process().pid, thread.map_or(Tid(0), |thread| thread.tid));
        tracks.entry(key).or_default().push((since, sample));
    }
    let tracks = tracks.into_iter().filter_map(|((pid, tid), mut samples)| {
        samples.sort_by_key(|(time, sample)| (*time, sample.attributes.tag));
        let last = &samples.last()?.1.attributes;
        let thread = last.thread.as_ref().filter(|_| tid.0 != 0).map_or("[any]", |it| &it.name);
        let (process, thread) = (printable(&last.process.name).into(), printable(thread).into());
        Some(Track { pid, tid, process, thread, samples })
    });
    tracks.collect()
}

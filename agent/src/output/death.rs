//! Words for the sample of a crash or an OOM kill.

use cairn_profile::Sample;
use cairn_profile::text::printable;

use crate::profiler::CGROUP_LABEL;

/// A signal's name, or else that of the OOM killer.
pub fn cause(sample: &Sample) -> &'static str {
    sample.attributes.tag.map_or("the OOM killer", |signal| signal.label().1)
}

/// Such as `api (PID 7) was killed by SIGSEGV`.
pub fn headline(sample: &Sample) -> String {
    let process = sample.process();
    let labels = sample.context().labels().iter().filter(|_| sample.attributes.tag.is_none());
    let cgroup =
        labels.filter(|(key, _)| key == CGROUP_LABEL).map(|(_, path)| format!(" in {path}"));
    let (place, cause) = (String::from_iter(cgroup), cause(sample));
    printable(&format!("{} (PID {}){place} was killed by {cause}", process.name, process.pid))
        .into()
}

//! The list of services, and the names by which users may know them.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use cairn_profile::text::{printable, shortened};
use cairn_profile::{Event, Sample};
use serde::Serialize;

use super::quality::Tally;
use crate::daemon::history::{Snapshot, process_of, service_of};

const MAX_PROCESSES: usize = 3;
const MAX_NEAREST: usize = 3;

#[derive(Default, Serialize)]
pub struct Service {
    name: String,
    /// The heaviest of its processes and scripts that go by another name.
    processes: Vec<String>,
    weight: u64,
    baseline: u64,
    #[serde(flatten)]
    tally: Tally,
}

/// The heaviest first, and then those that only the baseline has.
pub fn list(event: &Event, range: &[Sample], baseline: &[Sample]) -> Vec<Service> {
    let mut services = BTreeMap::<_, (Service, BTreeMap<_, u64>)>::new();
    for (sample, is_in_range) in
        range.iter().map(|it| (it, true)).chain(baseline.iter().map(|it| (it, false)))
    {
        let (service, processes) = services.entry(service_of(sample)).or_default();
        let sum = if is_in_range { &mut service.weight } else { &mut service.baseline };
        for sum in [sum, processes.entry(process_of(sample)).or_default()] {
            *sum = sum.saturating_add(sample.weight);
        }
        if is_in_range {
            service.tally.add(event, sample);
        }
    }
    let mut services = Vec::from_iter(services.into_iter().map(|(name, (service, processes))| {
        // The kernel cuts a process's name short.
        let mut processes = Vec::from_iter(
            processes
                .into_iter()
                .filter(|(it, _)| *it != name && !(it.len() == 15 && name.starts_with(it))),
        );
        processes.sort_by_key(|&(_, weight)| Reverse(weight));
        let processes = processes.iter().take(MAX_PROCESSES).map(|&(it, _)| it.to_owned());
        Service { name: name.to_owned(), processes: processes.collect(), ..service }
    }));
    // Most are short programs that have come and gone.
    services.retain(|service| service.weight > 0 || service.baseline > 0 || !event.is_gauge());
    services.sort_by_key(|service| Reverse((service.weight, service.baseline)));
    services
}

/// For a service that the whole history lacks, those whose own name or whose process's is most like
/// it. `None` for one that the history has.
pub fn nearest<'a>(snapshot: &'a Snapshot, wanted: &str) -> Option<Vec<&'a str>> {
    let samples = snapshot.slots.iter().flat_map(|slot| &slot.samples);
    let names = BTreeSet::from_iter(samples.map(|it| (service_of(it), process_of(it))));
    if names.iter().any(|&(service, _)| service == wanted) {
        return None;
    }
    let wanted = shortened(wanted, 255).to_lowercase();
    let distance = |name: &str| {
        let name = shortened(name, 255).to_lowercase();
        (!name.contains(&wanted), strsim::levenshtein(&name, &wanted))
    };
    let mut names = Vec::from_iter(names);
    names.sort_by_cached_key(|&(service, process)| distance(service).min(distance(process)));
    let mut listed = BTreeSet::new();
    Some(
        names
            .into_iter()
            .map(|it| it.0)
            .filter(|&it| listed.insert(it))
            .take(MAX_NEAREST)
            .collect(),
    )
}

/// A sentence, if the history has no service of this name.
pub fn remark(snapshot: &Snapshot, wanted: &str) -> Option<String> {
    let nearest = Some(nearest(snapshot, wanted)?.join(", ")).filter(|names| !names.is_empty());
    let nearest = nearest.map(|names| format!("; the nearest are {names}")).unwrap_or_default();
    Some(format!("no service is called {}{nearest}", printable(&shortened(wanted, 255))))
}

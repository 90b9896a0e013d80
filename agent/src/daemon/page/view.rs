//! All that the page shows, as one JSON document. `agent/page/api.js` describes it to the page.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::collections::HashMap;
use std::io::{self, Write};

use cairn_profile::tree::Weights;
use cairn_profile::{Builds, Dictionary, Event, Names, Profile, Sample, StackRewriter};
use serde::Serialize;

use super::choice::Choice;
use super::graph::Graph;
use super::quality::{Quality, Tally};

use crate::daemon::history::{self, Millis, Snapshot, service_of};

const MAX_SERVICES: usize = 500;

#[derive(Serialize)]
struct View<'a> {
    events: Vec<String>,
    event: Measure,
    shortened: bool,
    slots: Vec<Slot>,
    services: Vec<Service>,
    omitted_services: usize,
    range: Extent,
    baseline: Option<Extent>,
    #[serde(flatten)]
    graph: Graph<'a>,
    quality: Quality<'a>,
}

#[derive(Serialize)]
struct Measure {
    name: String,
    title: String,
    unit: &'static str,
    level: bool,
}

#[derive(Serialize)]
struct Slot {
    from: Millis,
    to: Millis,
    all: u64,
    /// Of the chosen service.
    chosen: u64,
}

#[derive(Default, Serialize)]
struct Service {
    name: String,
    weight: u64,
    #[serde(flatten)]
    tally: Tally,
}

/// What the history has of a range. Without any slots, all is zero.
#[derive(Serialize)]
struct Extent {
    from: Millis,
    to: Millis,
    seconds: f64,
    weight: u64,
}

pub fn write(
    snapshot: &Snapshot,
    choice: &Choice,
    events: &[Event],
    out: &mut dyn Write,
) -> io::Result<()> {
    let (event, service) = (&snapshot.event, choice.service.as_deref());
    let slots = snapshot.slots_in(&choice.range(snapshot));
    let mut profile = snapshot.profile(&slots, None);
    let mut services = services(&profile);
    let omitted_services = services.len().saturating_sub(MAX_SERVICES);
    services.truncate(MAX_SERVICES);
    profile.samples.retain(|sample| service.is_none_or(|service| service == service_of(sample)));
    let base_slots = choice.baseline.as_ref().map(|range| snapshot.slots_in(range));
    let mut base = snapshot.profile(base_slots.as_deref().unwrap_or_default(), service);
    let mut compared = Cow::Borrowed(&profile.samples);
    if !base.samples.is_empty() {
        match_builds([compared.to_mut(), &mut base.samples], &snapshot.dictionary);
    }

    let in_range = compared.iter().map(|it| (it, Weights { range: it.weight, baseline: 0 }));
    let in_base = base.samples.iter().map(|it| (it, Weights { range: 0, baseline: it.weight }));
    let samples = in_range.chain(in_base).filter(|(sample, _)| sample.weight > 0);
    let names = Names::of_sides(
        samples.clone().map(|(it, weights)| ((weights.range == 0).into(), &it.stack)),
    );
    let view = View {
        events: events.iter().map(Event::name).collect(),
        event: Measure {
            name: event.name(),
            title: event.title(),
            unit: event.unit().name(),
            level: event.is_gauge(),
        },
        shortened: snapshot.is_shortened,
        slots: timeline(snapshot, service),
        services,
        omitted_services,
        range: extent(&slots, &profile),
        baseline: base_slots.as_ref().map(|slots| extent(slots, &base)),
        graph: Graph::new(event, &names, samples, service.is_some()),
        quality: Quality::new(event, &profile.samples),
    };
    Ok(serde_json::to_writer(out, &view)?)
}

/// Unnamed code is called by its offset, which means other code after a release.
fn match_builds(sides: [&mut Vec<Sample>; 2], dictionary: &Dictionary) {
    let modules = sides.each_ref().map(|samples| {
        let unnamed =
            samples.iter().flat_map(|it| it.stack.leaf_first()).filter(|it| !it.function().named);
        let modules = foldhash::HashSet::from_iter(unnamed.filter_map(|it| it.module.as_ref()));
        Vec::from_iter(modules.into_iter().cloned())
    });
    let builds = Builds::of([&modules[0], &modules[1]], None);
    let mut rewriter = StackRewriter::new(dictionary, |it| builds.comparable(it, dictionary));
    for sample in sides.into_iter().flatten().filter(|_| builds.any_differ()) {
        sample.stack = rewriter.rewrite(sample.stack.leaf_first());
    }
}

fn weight<'a>(samples: impl IntoIterator<Item = &'a Sample>) -> u64 {
    samples.into_iter().map(|sample| sample.weight).fold(0, u64::saturating_add)
}

fn extent(slots: &[&history::Slot], profile: &Profile) -> Extent {
    Extent {
        from: slots.first().map(|slot| slot.from()).unwrap_or_default(),
        to: slots.last().map(|slot| slot.to()).unwrap_or_default(),
        seconds: profile.duration.as_secs_f64(),
        weight: weight(&profile.samples),
    }
}

fn timeline(snapshot: &Snapshot, service: Option<&str>) -> Vec<Slot> {
    let is_chosen = |sample: &&Sample| service.is_none_or(|service| service == service_of(sample));
    let slots = snapshot.slots.iter().map(|slot| Slot {
        from: slot.from(),
        to: slot.to(),
        all: weight(&slot.samples),
        chosen: weight(slot.samples.iter().filter(is_chosen)),
    });
    slots.collect()
}

/// The heaviest first.
fn services(profile: &Profile) -> Vec<Service> {
    let mut services = HashMap::new();
    for sample in &profile.samples {
        let new = |name: &&str| Service { name: (*name).to_owned(), ..Service::default() };
        let service = services.entry(service_of(sample)).or_insert_with_key(new);
        service.weight = service.weight.saturating_add(sample.weight);
        service.tally.add(&profile.event, sample);
    }
    let mut services = Vec::from_iter(services.into_values());
    // Most are short programs that have come and gone.
    services.retain(|service| service.weight > 0 || !profile.event.is_gauge());
    services
        .sort_unstable_by(|a, b| (Reverse(a.weight), &a.name).cmp(&(Reverse(b.weight), &b.name)));
    services
}

//! All that the page shows, as one JSON document. `agent/page/api.js` describes it to the page.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::io::{self, Write};

use cairn_profile::text::printable;
use cairn_profile::tree::Weights;
use cairn_profile::{Builds, Dictionary, Event, Names, Profile, Sample, StackRewriter};
use cairn_worker::procfs;
use serde::Serialize;

use super::choice::Choice;
use super::graph::Graph;
use super::quality::Quality;
use super::services::{self, Service};
use crate::daemon::deaths::Death;
use crate::daemon::history::{self, Gap, Millis, Snapshot, process_of, service_of};

const MAX_SERVICES: usize = 500;
const MAX_SUGGESTIONS: usize = 200;

#[derive(Serialize)]
struct View<'a> {
    /// Differs after a restart.
    started: Millis,
    events: Vec<String>,
    event: Measure,
    shortened: bool,
    slots: Vec<Slot>,
    services: Vec<Service>,
    omitted_services: usize,
    /// Only if the history has no service of the chosen name.
    nearest_services: Option<Vec<&'a str>>,
    suggestions: Suggestions,
    range: Extent,
    range_gap: Option<Gap>,
    /// None also if the history lacks either side, so that nothing is compared with nothing.
    baseline: Option<Extent>,
    baseline_gap: Option<Gap>,
    /// For `mmap`, what the chosen processes have mapped now beyond what has a stack.
    without_stack: Option<u64>,
    #[serde(flatten)]
    graph: Graph<'a>,
    quality: Quality<'a>,
    deaths: &'a [Death],
}

/// The values that the filters could have.
#[derive(Serialize)]
struct Suggestions {
    process: BTreeSet<String>,
    thread: BTreeSet<String>,
    label: BTreeSet<String>,
    span: BTreeSet<String>,
}

#[derive(Serialize)]
struct Measure {
    name: String,
    title: String,
    unit: &'static str,
    level: bool,
    /// Whether a function's own cost includes the kernel and the C library below it.
    charges_callers: bool,
}

#[derive(Serialize)]
struct Slot {
    from: Millis,
    to: Millis,
    all: u64,
    /// Of the chosen service, within the filters.
    chosen: u64,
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
    (events, deaths): (&[Event], &[Death]),
    out: &mut dyn Write,
) -> io::Result<()> {
    let (event, service) = (&snapshot.event, choice.service.as_deref());
    let slots = snapshot.slots_in(&choice.range(snapshot));
    let base_slots = choice.baseline.as_ref().map(|range| snapshot.slots_in(range));
    let base_slots = base_slots.filter(|base| !base.is_empty() && !slots.is_empty());
    let sides = [&slots[..], base_slots.as_deref().unwrap_or_default()];
    let [all, all_before] = sides.map(|slots| snapshot.profile(slots, |_| true).samples);
    let mut services = services::list(event, &all, &all_before);
    let omitted_services = services.len().saturating_sub(MAX_SERVICES);
    services.truncate(MAX_SERVICES);
    let suggestions =
        Suggestions::of(all.iter().filter(|it| service.is_none_or(|name| name == service_of(it))));
    drop((all, all_before));

    let [profile, mut base] = sides.map(|slots| choice.profile_of(snapshot, slots));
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
    let scale = profile.duration.as_secs_f64() / base.duration.as_secs_f64();
    let scale = if event.is_gauge() || !scale.is_finite() { 1.0 } else { scale };
    let view = View {
        started: snapshot.started,
        events: events.iter().map(Event::name).collect(),
        event: Measure {
            name: event.name(),
            title: event.title(),
            unit: event.unit().name(),
            level: event.is_gauge(),
            charges_callers: event.ends_alike(None),
        },
        shortened: snapshot.is_shortened,
        slots: timeline(snapshot, choice),
        services,
        omitted_services,
        nearest_services: service.and_then(|name| services::nearest(snapshot, name)),
        suggestions,
        range: extent(&slots, &profile),
        range_gap: choice.gap(snapshot),
        baseline_gap: choice.baseline.as_ref().and_then(|range| snapshot.gap(range)),
        without_stack: (*event == Event::Mmap).then(|| without_stack(snapshot, service)),
        baseline: base_slots.as_ref().map(|slots| extent(slots, &base)),
        graph: Graph::new(event, &names, samples, service.is_some(), scale),
        quality: Quality::new(event, &profile.samples),
        deaths,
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

fn timeline(snapshot: &Snapshot, choice: &Choice) -> Vec<Slot> {
    let mut is_chosen = choice.matcher();
    let slots = snapshot.slots.iter().map(|slot| Slot {
        from: slot.from(),
        to: slot.to(),
        all: weight(&slot.samples),
        chosen: weight(slot.samples.iter().filter(|sample| is_chosen(sample))),
    });
    slots.collect()
}

/// It was mapped before Cairn started, by an exec, or by the parent of a fork.
fn without_stack(snapshot: &Snapshot, service: Option<&str>) -> u64 {
    let chosen = snapshot.latest.iter().filter(|(process, _)| {
        service
            .is_none_or(|name| process.labels.as_ref().is_some_and(|it| it.service_name() == name))
    });
    let mut followed = foldhash::HashMap::<_, u64>::default();
    chosen.for_each(|(process, bytes)| *followed.entry(process.pid).or_default() += bytes);
    let rest =
        followed.iter().filter_map(|(pid, bytes)| procfs::mapped_bytes(pid.0)?.checked_sub(*bytes));
    rest.fold(0, u64::saturating_add)
}

impl Suggestions {
    fn of<'a>(samples: impl Iterator<Item = &'a Sample>) -> Self {
        let [mut process, mut thread, mut label, mut span] = <[BTreeSet<String>; 4]>::default();
        let add = |values: &mut BTreeSet<String>, text: &str| {
            values.extend((values.len() < MAX_SUGGESTIONS).then(|| printable(text).into()));
        };
        for sample in samples {
            add(&mut process, process_of(sample));
            sample.attributes.thread.iter().for_each(|it| add(&mut thread, &it.name));
            sample.context().span.iter().for_each(|it| add(&mut span, &it.span_hex()));
            let own = sample.context().labels().iter().map(|(key, value)| (&**key, &**value));
            for (key, value) in own.chain(sample.attributes.tag.map(|tag| tag.label())) {
                add(&mut label, &format!("{key}={value}"));
            }
        }
        Self { process, thread, label, span }
    }
}

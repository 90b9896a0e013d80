//! All that the page shows, as one JSON document. `agent/page/api.js` describes it to the page.

use std::cmp::Reverse;
use std::collections::HashMap;

use cairn_profile::Event;
use serde::Serialize;

use super::choice::Choice;
use super::graph::Graph;
use super::quality::{Quality, Tally};
use super::sides::Sides;
use crate::daemon::history::{Millis, Snapshot, Total, Window};

const MAX_SERVICES: usize = 500;

#[derive(Serialize)]
struct View<'a> {
    events: Vec<String>,
    event: Measure,
    shortened: bool,
    slots: Vec<Slot>,
    services: Vec<Service<'a>>,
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
struct Service<'a> {
    name: &'a str,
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

pub fn encode(
    snapshot: &Snapshot,
    choice: &Choice,
    events: &[Event],
) -> serde_json::Result<Vec<u8>> {
    let (event, service) = (&snapshot.event, choice.service.as_deref());
    let window = choice.window(snapshot);
    let totals = window.totals(service);
    let base = choice.baseline.as_ref().map(|range| snapshot.window(range));
    let base_totals = base.as_ref().map(|base| base.totals(service)).unwrap_or_default();
    let mut services = services(snapshot, &window);
    let omitted_services = services.len().saturating_sub(MAX_SERVICES);
    services.truncate(MAX_SERVICES);
    serde_json::to_vec(&View {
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
        range: extent(&window, &totals),
        baseline: base.as_ref().map(|base| extent(base, &base_totals)),
        graph: Graph::new(snapshot, Sides::weigh(&totals, &base_totals), service.is_some()),
        quality: Quality::new(snapshot, &totals),
    })
}

fn extent(window: &Window<'_>, totals: &[Total<'_>]) -> Extent {
    Extent {
        from: window.slots.first().map(|slot| slot.from()).unwrap_or_default(),
        to: window.slots.last().map(|slot| slot.to()).unwrap_or_default(),
        seconds: window.duration().as_secs_f64(),
        weight: totals.iter().map(|total| total.weight).fold(0, u64::saturating_add),
    }
}

fn timeline(snapshot: &Snapshot, service: Option<&str>) -> Vec<Slot> {
    let slots = snapshot.slots.iter().map(|slot| {
        let mut sums = Slot { from: slot.from(), to: slot.to(), all: 0, chosen: 0 };
        for entry in &slot.entries {
            sums.all = sums.all.saturating_add(entry.weight);
            let own = snapshot.origins.get(entry.origin).map(|origin| &*origin.service);
            if service.is_none() || service == own {
                sums.chosen = sums.chosen.saturating_add(entry.weight);
            }
        }
        sums
    });
    slots.collect()
}

/// The heaviest first.
fn services<'a>(snapshot: &Snapshot, window: &Window<'a>) -> Vec<Service<'a>> {
    let mut services = HashMap::new();
    for (total, _) in window.entries(None) {
        let name = &*total.origin.service;
        let service = services.entry(name).or_insert(Service { name, ..Service::default() });
        service.weight = service.weight.saturating_add(total.weight);
        service.tally.add(snapshot, &total);
    }
    let mut services = Vec::from_iter(services.into_values());
    // Most are short programs that have come and gone.
    services.retain(|service| service.weight > 0 || !snapshot.event.is_gauge());
    services.sort_unstable_by_key(|service| (Reverse(service.weight), service.name));
    services
}

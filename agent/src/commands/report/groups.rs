//! The tables that say where to look: which process, thread, span, labels or time.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use cairn_profile::text::printable;
use cairn_profile::{Names, Profile, Sample};
use clap::ValueEnum;

use super::time::Buckets;
use super::{share, weight};

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Grouping {
    Function,
    Process,
    Thread,
    Span,
    Labels,
    Time,
}

/// The first is the head. Times get about `lines` rows, in their order.
pub fn rows(profile: &Profile, grouping: Grouping, lines: usize) -> Vec<Vec<String>> {
    let names = Names::new(profile.samples.iter().map(|sample| &sample.stack));
    let buckets = Buckets::of(profile, lines);
    let mut groups = BTreeMap::<_, BTreeMap<usize, u64>>::new();
    for sample in &profile.samples {
        let group = match grouping {
            Grouping::Time => sample.context().time.map(|time| buckets.around(time)),
            _ => name(sample, grouping).map(|name| (0, name)),
        };
        let function =
            sample.self_frame(&profile.event).map_or(0, |it| names.position(it.function()));
        let sum = groups.entry(group).or_default().entry(function).or_default();
        *sum = sum.saturating_add(sample.weight);
    }
    let total =
        |functions: &BTreeMap<usize, u64>| functions.values().copied().fold(0, u64::saturating_add);
    let mut groups = Vec::from_iter(groups);
    if grouping != Grouping::Time {
        groups.sort_by_cached_key(|(_, functions)| Reverse(total(functions)));
    }
    let whole = weight(profile);
    let body = groups.into_iter().filter_map(|(group, functions)| {
        let (&hottest, &own) = functions.iter().max_by_key(|(_, own)| **own)?;
        let total = total(&functions);
        Some(vec![
            share(total, whole),
            profile.event.unit().show(total),
            group.map_or("[none]".into(), |(_, name)| printable(&name).into()),
            format!("{} ({})", names.all[hottest].text, share(own, total)),
        ])
    });
    let head = ["TOTAL", "", &format!("{grouping:?}").to_uppercase(), "HOTTEST FUNCTION"];
    [head.map(String::from).into()].into_iter().chain(body).collect()
}

fn name(sample: &Sample, grouping: Grouping) -> Option<String> {
    let (process, context) = (sample.process(), sample.context());
    let with_id =
        |id: u32, name: &str| if id == 0 { name.to_owned() } else { format!("{id} {name}") };
    let name = match grouping {
        // In a folded file, a process is the root of its stacks.
        Grouping::Process if process.name.is_empty() && process.pid.0 == 0 => {
            sample.stack.functions_root_first().next()?.name.to_string()
        }
        Grouping::Process => with_id(process.pid.0, &process.name),
        Grouping::Thread => {
            sample.attributes.thread.as_ref().map(|it| with_id(it.tid.0, &it.name))?
        }
        Grouping::Span => {
            let span = context.span?;
            span.span_hex()
                + &span.trace_hex().map(|trace| format!(" of {trace}")).unwrap_or_default()
        }
        _ => {
            let labels = context.labels().iter().map(|(key, value)| (&**key, &**value));
            let labels = labels.chain(sample.attributes.tag.map(|tag| tag.label()));
            Vec::from_iter(labels.map(|(key, value)| format!("{key}={value}"))).join(" ")
        }
    };
    (!name.is_empty()).then_some(name)
}

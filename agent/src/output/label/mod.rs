//! Decides what a process is called in profiles and metrics, and whether it is profiled at all.

mod details;
mod facts;
mod relabel;
#[cfg(test)]
mod tests;
mod values;

use std::collections::BTreeMap;

use cairn_profile::text::printable;
use cairn_profile::{LabelSet, Process};

use crate::config::{Config, LabelName, Rule};
use crate::output::discovery::Place;
pub use details::{Detail, Details};
pub use values::{OTHER, Values, pool_name};

const SERVICE_NAME: &str = "service_name";

/// Processes with equal sets share a profile.
pub fn of(process: &Process) -> LabelSet {
    match &process.labels {
        Some(labels) => LabelSet::clone(labels),
        None => LabelSet::new(&facts::own_service(process, None), []),
    }
}

/// What to do about a label that [`unknown_labels`] has found.
pub const UNKNOWN_LABEL_REMEDY: &str = "use one of the labels in docs/labels.md";

/// A sentence for each `__meta_` label that a rule reads, and that neither Cairn nor an earlier rule
/// sets. Such a label is always empty, so a `keep` on it drops everything.
pub fn unknown_labels(config: &Config) -> Vec<String> {
    let rules = &config.relabel_configs;
    let reads = rules
        .iter()
        .enumerate()
        .flat_map(|(at, rule)| rule.source_labels.iter().map(move |name| (at, name)));
    let is_set = |at: usize, name: &String| {
        facts::is_known(name)
            || config.labels.keys().any(|fixed| fixed.0 == *name)
            || rules[..at].iter().any(|earlier| earlier.target_label == *name)
    };
    let unknown = reads.filter(|&(at, name)| name.starts_with("__meta_") && !is_set(at, name));
    let sentence = |(at, name): (usize, &String)| {
        format!(
            "rule {} of relabel_configs reads {}, which Cairn never sets",
            at + 1,
            printable(name)
        )
    };
    unknown.map(sentence).collect()
}

#[derive(Debug, PartialEq, Eq)]
pub enum Verdict {
    Keep(LabelSet),
    /// The rules might keep the process once it has published its service's name, or its details
    /// have been read.
    DropForNow,
    DropProcess,
    /// The rules would drop any other process in the same place too.
    DropPlace,
}

/// The configuration's labels and rules.
pub struct Policy {
    node: String,
    fixed: BTreeMap<LabelName, String>,
    rules: Vec<Rule>,
    reads_services: bool,
}

impl Policy {
    pub fn new(config: &Config) -> Self {
        unknown_labels(config)
            .iter()
            .for_each(|fault| tracing::warn!("{fault}; {UNKNOWN_LABEL_REMEDY}"));
        let host = || rustix::system::uname().nodename().to_string_lossy().into_owned();
        Self {
            node: config.kubernetes.node.clone().unwrap_or_else(host),
            fixed: config.labels.clone(),
            rules: config.relabel_configs.clone(),
            reads_services: config.context.traces,
        }
    }

    pub fn wanted_details(&self) -> Vec<Detail> {
        let is_wanted =
            |detail: &Detail| self.rules.iter().any(|rule| detail.is_asked_for_by(rule));
        Detail::ALL.into_iter().filter(is_wanted).collect()
    }

    /// `details` is `None` until they have been read.
    pub fn judge(&self, process: &Process, details: Option<&Details>, place: &Place) -> Verdict {
        self.apply(process, details, place)
            .map_or_else(|dropped| dropped, |(set, _)| Verdict::Keep(set))
    }

    /// The labels of a process that the rules keep, and whether its heap is to be followed.
    pub fn apply(
        &self,
        process: &Process,
        details: Option<&Details>,
        place: &Place,
    ) -> Result<(LabelSet, bool), Verdict> {
        let mut labels = facts::of_place(place);
        let mut personal = Vec::new();
        for (name, value) in facts::of_process(process) {
            labels.set(name, value);
            personal.push(name);
        }
        for (detail, value) in details.into_iter().flatten() {
            labels.set(detail.label(), value);
        }
        let annotated = facts::annotated_service(place);
        let may_be_renamed = self.reads_services && annotated.is_none();
        personal.extend(may_be_renamed.then_some(SERVICE_NAME));
        let service = annotated.or_else(|| process.service.clone());
        let service = service.or_else(|| facts::shared_service(place)).unwrap_or_else(|| {
            personal.push(SERVICE_NAME);
            facts::own_service(process, place.pod.as_deref())
        });
        labels.set(SERVICE_NAME, &service);
        labels.set("node", &self.node);
        for (name, value) in &self.fixed {
            labels.set(&name.0, value);
        }

        let (mut is_personal, mut is_provisional) = (false, false);
        for rule in &self.rules {
            is_personal |= personal.iter().any(|name| relabel::reads(rule, name));
            let reads_details = Detail::ALL.iter().any(|detail| detail.is_asked_for_by(rule));
            is_personal |= reads_details;
            is_provisional |= reads_details && details.is_none();
            is_provisional |=
                may_be_renamed && process.service.is_none() && relabel::reads(rule, SERVICE_NAME);
            if relabel::apply(rule, &mut labels).is_break() {
                return Err(match (is_provisional, is_personal) {
                    (true, _) => Verdict::DropForNow,
                    (_, true) => Verdict::DropProcess,
                    _ => Verdict::DropPlace,
                });
            }
        }
        let service = match labels.get(SERVICE_NAME) {
            "" => &service,
            relabelled => relabelled,
        };
        Ok((
            LabelSet::new(service, labels.pairs()),
            labels.get(facts::HEAP).eq_ignore_ascii_case("true"),
        ))
    }
}

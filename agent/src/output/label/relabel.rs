//! Prometheus's relabelling.

use std::collections::BTreeMap;
use std::ops::ControlFlow;

use md5::{Digest, Md5};

use crate::config::{Action, Rule};

/// A label that is absent is the same as one that is empty, so none is empty.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Labels(BTreeMap<String, String>);

impl Labels {
    pub fn get(&self, name: &str) -> &str {
        self.0.get(name).map_or("", String::as_str)
    }

    pub fn set(&mut self, name: &str, value: impl Into<String>) {
        let value = value.into();
        if value.is_empty() {
            self.0.remove(name);
        } else if !name.is_empty() {
            self.0.insert(name.to_owned(), value);
        }
    }

    pub fn pairs(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(name, value)| (&**name, &**value))
    }
}

/// Breaks if the rule drops the target.
pub fn apply(rule: &Rule, labels: &mut Labels) -> ControlFlow<()> {
    let sources = rule.source_labels.iter().map(|name| labels.get(name));
    let value = Vec::from_iter(sources).join(&rule.separator);
    let (regex, target) = (&rule.regex.regex, &rule.target_label);
    match rule.action {
        Action::Keep if !regex.is_match(&value) => return ControlFlow::Break(()),
        Action::Drop if regex.is_match(&value) => return ControlFlow::Break(()),
        Action::KeepEqual if labels.get(target) != value => return ControlFlow::Break(()),
        Action::DropEqual if labels.get(target) == value => return ControlFlow::Break(()),
        Action::Keep | Action::Drop | Action::KeepEqual | Action::DropEqual => {}
        Action::Replace => {
            if let Some(groups) = regex.captures(&value) {
                labels.set(&expand(&groups, target), expand(&groups, &rule.replacement));
            }
        }
        Action::Lowercase => labels.set(target, value.to_lowercase()),
        Action::Uppercase => labels.set(target, value.to_uppercase()),
        Action::HashMod => {
            let low_half = u128::from_be_bytes(Md5::digest(&value).into()) as u64;
            labels.set(target, (low_half % rule.modulus.max(1)).to_string());
        }
        Action::LabelMap => {
            let copies = Vec::from_iter(labels.pairs().filter_map(|(name, value)| {
                Some((expand(&regex.captures(name)?, &rule.replacement), value.to_owned()))
            }));
            copies.into_iter().for_each(|(name, value)| labels.set(&name, value));
        }
        Action::LabelDrop => labels.0.retain(|name, _| !regex.is_match(name)),
        Action::LabelKeep => labels.0.retain(|name, _| regex.is_match(name)),
    }
    ControlFlow::Continue(())
}

/// Whether what the rule does can depend on the label's value.
pub fn reads(rule: &Rule, name: &str) -> bool {
    match rule.action {
        Action::LabelMap => rule.regex.regex.is_match(name),
        Action::KeepEqual | Action::DropEqual if rule.target_label == name => true,
        _ => rule.source_labels.iter().any(|source| source == name),
    }
}

fn expand(groups: &regex::Captures<'_>, template: &str) -> String {
    let mut text = String::new();
    groups.expand(template, &mut text);
    text
}

//! Static labels, and relabelling rules as Prometheus reads them.

use std::str::FromStr;

use clap::ValueEnum;
use serde::Deserialize;

use super::pattern::Pattern;
use super::values::{self, Consistent, deserialize_parsed};

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Rule {
    pub action: Action,
    pub source_labels: Vec<String>,
    pub separator: String,
    pub regex: Pattern,
    pub modulus: u64,
    pub target_label: String,
    pub replacement: String,
}

impl Default for Rule {
    fn default() -> Self {
        Self {
            action: Action::Replace,
            source_labels: Vec::new(),
            separator: ";".to_owned(),
            regex: Pattern::default(),
            modulus: 0,
            target_label: String::new(),
            replacement: "$1".to_owned(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
#[value(rename_all = "lower")]
pub enum Action {
    Replace,
    Keep,
    Drop,
    KeepEqual,
    DropEqual,
    HashMod,
    LabelMap,
    LabelDrop,
    LabelKeep,
    Lowercase,
    Uppercase,
}

impl Consistent for Rule {
    fn check(&self) -> Result<(), String> {
        use Action::*;
        let names_target = matches!(
            self.action,
            Replace | HashMod | Lowercase | Uppercase | KeepEqual | DropEqual
        );
        let has_operands = !self.source_labels.is_empty() || !self.target_label.is_empty();
        let expected = match self.action {
            _ if names_target && self.target_label.is_empty() => "a target_label for this action",
            HashMod if self.modulus == 0 => "a modulus above zero for hashmod",
            KeepEqual | DropEqual if self.regex != Pattern::default() => {
                "no regex: keepequal and dropequal compare source_labels with target_label"
            }
            LabelDrop | LabelKeep if has_operands => {
                "only a regex: labeldrop and labelkeep match the names of labels"
            }
            _ => return Ok(()),
        };
        Err(format!("expected {expected}"))
    }
}

/// The name of a static label.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct LabelName(pub String);

impl FromStr for LabelName {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let legal = text.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        if !legal || !text.starts_with(|c: char| !c.is_ascii_digit()) || text.starts_with("__") {
            return Err(format!(
                "expected a name of letters, digits and _ that starts with neither a digit nor __, not {text:?}"
            ));
        }
        Ok(Self(text.to_owned()))
    }
}

impl FromStr for Action {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        values::choice(text)
    }
}

deserialize_parsed!(Action);
deserialize_parsed!(LabelName);

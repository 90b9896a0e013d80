//! Whether, and for which node, pods are watched.

use std::str::FromStr;
use std::time::Duration;

use clap::ValueEnum;
use serde::Deserialize;

use super::values::{self, SECOND_MS, Span};

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "keys and values")]
pub struct Kubernetes {
    pub enabled: Enabled,
    pub node: Option<String>,
    pub metadata_wait: Span<0, { 60 * SECOND_MS }>,
}

impl Default for Kubernetes {
    fn default() -> Self {
        Self { enabled: Enabled::Auto, node: None, metadata_wait: Span(Duration::from_secs(10)) }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Enabled {
    /// In a pod.
    Auto,
    True,
    False,
}

impl FromStr for Enabled {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        values::choice(text)
    }
}

values::deserialize_parsed!(Enabled);

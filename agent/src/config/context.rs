//! The `context` section: what the daemon keeps of a sample beside its stack.

use cairn_profile::{Event, LabelSet};
use serde::{Deserialize, Deserializer, de};

use super::values::Count;
use crate::profiler::context::{self, LabelKeys};

const MAX_KEYS: usize = 8;

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "keys and values")]
pub struct Context {
    pub timeline: bool,
    pub threads: bool,
    pub traces: bool,
    pub push_trace_ids: bool,
    #[serde(deserialize_with = "keys")]
    pub labels: Vec<String>,
    pub max_values: Count<1, 10_000>,
}

impl Default for Context {
    fn default() -> Self {
        let (threads, traces, push_trace_ids, labels) = Default::default();
        Self { timeline: true, threads, traces, push_trace_ids, labels, max_values: Count(100) }
    }
}

impl Context {
    pub fn settings(&self, events: &[Event]) -> context::Settings {
        // A wait or a mapping does not lie within one second.
        let timed = events.iter().filter(|event| self.timeline && !event.is_deferred());
        context::Settings {
            threads: self.threads,
            timed_events: timed.cloned().collect(),
            traces: self.traces,
            labels: if self.labels.is_empty() {
                LabelKeys::None
            } else {
                LabelKeys::Only(self.labels.clone())
            },
            wakers: false,
        }
    }

    /// How many labels of its own a sample may have that make a series.
    pub fn series_labels(&self) -> usize {
        self.labels.len() + usize::from(self.threads)
    }
}

fn keys<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<String>, D::Error> {
    let keys = Vec::<String>::deserialize(from)?;
    let fault = |key: &String| match &*LabelSet::clean_name(key) {
        "span_id" | "trace_id" | "profile_id" => {
            Some(format!("{key} is no label; set context.traces"))
        }
        name if name.is_empty() || name.starts_with("__") => {
            Some(format!("{key:?} cannot name a label"))
        }
        _ => None,
    };
    let excess = (keys.len() > MAX_KEYS).then(|| format!("expected at most {MAX_KEYS} keys"));
    excess
        .or_else(|| keys.iter().find_map(fault))
        .map_or(Ok(keys), |why| Err(de::Error::custom(why)))
}

//! What a request's parameters choose from the history.

use std::collections::HashMap;
use std::ops::Range;

use cairn_profile::Profile;

use crate::daemon::history::{Millis, Snapshot};
use crate::daemon::refusal::Refusal;

pub struct Choice {
    /// None for all.
    pub service: Option<String>,
    pub period: Period,
    pub baseline: Option<Range<Millis>>,
}

pub enum Period {
    Last { seconds: u64 },
    Fixed(Range<Millis>),
}

impl Period {
    pub const ALL: Self = Self::Last { seconds: u64::MAX };
}

impl Choice {
    pub fn parse(parameters: &HashMap<String, String>, default: Period) -> Result<Self, Refusal> {
        let number = |name: &str| {
            let number = parameters.get(name).map(|text| text.parse::<u64>()).transpose();
            number.map_err(|_| Refusal::bad_request(format!("{name} must be a whole number")))
        };
        let range = |from: &str, to: &str| match (number(from)?, number(to)?) {
            (None, None) => Ok(None),
            (Some(from), Some(to)) if from < to => Ok(Some(Millis(from)..Millis(to))),
            _ => Err(Refusal::bad_request(format!(
                "give both {from} and a later {to}, in milliseconds since 1970"
            ))),
        };
        let last = number("last")?.map(|seconds| Period::Last { seconds });
        Ok(Self {
            service: parameters.get("service").filter(|name| !name.is_empty()).cloned(),
            period: range("from", "to")?.map(Period::Fixed).or(last).unwrap_or(default),
            baseline: range("base_from", "base_to")?,
        })
    }

    pub fn range(&self, snapshot: &Snapshot) -> Range<Millis> {
        match &self.period {
            Period::Fixed(range) => range.clone(),
            Period::Last { seconds } => {
                Millis(snapshot.end().0.saturating_sub(seconds.saturating_mul(1000)))
                    ..Millis(u64::MAX)
            }
        }
    }

    pub fn profile(&self, snapshot: &Snapshot) -> Profile {
        snapshot.profile(&snapshot.slots_in(&self.range(snapshot)), self.service.as_deref())
    }
}

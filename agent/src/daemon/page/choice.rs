//! What a request's parameters choose from the history.

use std::collections::HashMap;
use std::ops::Range;

use cairn_profile::{Filter, Frames, Profile, Sample};

use crate::daemon::history::{Gap, Millis, Slot, Snapshot, service_of};
use crate::daemon::refusal::Refusal;

pub struct Choice {
    /// None for all.
    pub service: Option<String>,
    pub filter: Filter,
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
        let text = |name: &str| parameters.get(name).filter(|text| !text.is_empty()).cloned();
        let filter = Filter {
            processes: text("process").into_iter().collect(),
            threads: text("thread").into_iter().collect(),
            labels: Result::from_iter(text("label").map(|it| Filter::parse_label(&it)))
                .map_err(Refusal::bad_request)?,
            spans: Result::from_iter(text("span").map(|it| Filter::parse_span(&it)))
                .map_err(Refusal::bad_request)?,
            functions: text("function").into_iter().collect(),
            frames: match text("frames").as_deref() {
                None | Some("all") => Frames::All,
                Some("user") => Frames::User,
                Some("interpreter") => Frames::Interpreter,
                Some(_) => {
                    return Err(Refusal::bad_request("frames must be all, user or interpreter"));
                }
            },
            ..Filter::default()
        };
        Ok(Self {
            service: text("service"),
            filter,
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

    /// What the history lacks of the range. Whoever asks for all of it lacks nothing.
    pub fn gap(&self, snapshot: &Snapshot) -> Option<Gap> {
        let range = self.range(snapshot);
        (range != (Millis(0)..Millis(u64::MAX))).then(|| snapshot.gap(&range))?
    }

    /// Says whether a sample is of the service, and passes the filter.
    pub fn matcher(&self) -> impl FnMut(&Sample) -> bool {
        let mut passes = self.filter.matcher();
        move |sample| {
            self.service.as_ref().is_none_or(|it| it == service_of(sample)) && passes(sample)
        }
    }

    pub fn profile(&self, snapshot: &Snapshot) -> Profile {
        self.profile_of(snapshot, &snapshot.slots_in(&self.range(snapshot)))
    }

    pub fn profile_of(&self, snapshot: &Snapshot, slots: &[&Slot]) -> Profile {
        let mut profile = snapshot.profile(slots, self.matcher());
        self.filter.frames.apply(&mut profile.samples, &snapshot.dictionary);
        profile
    }
}

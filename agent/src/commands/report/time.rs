//! Times within a recording, as users give them and as tables show them.

use std::ops::Range;
use std::str::FromStr;
use std::time::{Duration, SystemTime};

use anyhow::ensure;
use cairn_profile::Profile;

use crate::config::Span;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Moment {
    SinceStart(Duration),
    At(SystemTime),
}

impl FromStr for Moment {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let since_start =
            text.parse().map(|Span::<0, { u32::MAX as u64 }>(it)| Self::SinceStart(it));
        since_start.or_else(|_| humantime::parse_rfc3339_weak(text.trim()).map(Self::At)).map_err(|_| {
            "expected a time since the start such as 4.2s, or one in UTC such as 2026-03-01T12:00:04Z".to_owned()
        })
    }
}

fn nanoseconds(time: SystemTime) -> u64 {
    let since = time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
    since.as_nanos().try_into().unwrap_or(u64::MAX)
}

/// In Unix nanoseconds. `None` if neither end is given.
pub fn range(
    from: Option<Moment>,
    to: Option<Moment>,
    profile: &Profile,
) -> anyhow::Result<Option<Range<u64>>> {
    let resolve = |moment| match moment {
        Moment::SinceStart(since) => nanoseconds(profile.start + since),
        Moment::At(time) => nanoseconds(time),
    };
    let range = from.map_or(0, resolve)..to.map_or(u64::MAX, resolve);
    ensure!(from.is_none() || to.is_none() || !range.is_empty(), "--to must be later than --from");
    Ok(from.or(to).map(|_| range))
}

/// Stretches of one round length, counted from the recording's start.
pub struct Buckets {
    start: u64,
    nanoseconds: u64,
}

impl Buckets {
    /// The shortest of which at most `most` cover the samples.
    pub fn of(profile: &Profile, most: usize) -> Self {
        let start = nanoseconds(profile.start);
        let times = || {
            profile.samples.iter().filter_map(|it| Some(it.context().time?.saturating_sub(start)))
        };
        let (first, last) = (times().min().unwrap_or(0), times().max().unwrap_or(0));
        let mut lengths = (6..19).flat_map(|power| [1, 2, 5].map(|it| it * 10_u64.pow(power)));
        let fitting = lengths.find(|length| last / length - first / length < most as u64);
        Self { start, nanoseconds: fitting.unwrap_or(u64::MAX) }
    }

    /// Its number, and its ends as `--from` and `--to` take them.
    pub fn around(&self, time: u64) -> (u64, String) {
        let number = time.saturating_sub(self.start) / self.nanoseconds;
        let [from, to] = [number, number + 1].map(|it| it as f64 * self.nanoseconds as f64 / 1e9);
        (number, format!("{from:.3}s to {to:.3}s"))
    }
}

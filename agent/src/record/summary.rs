//! What a recording says when it ends. Scripts read this wording.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::fmt;

use crate::profile::{self, Frame, FrameKind, Sample};
use crate::text::{printable, shortened};

const HOTTEST: usize = 10;
const MAX_NAME_BYTES: usize = 120;

/// Sample counts by the name of a reason.
pub type Reasons = BTreeMap<&'static str, u64>;

pub struct Summary<'a> {
    pub taken: u64,
    pub dropped: &'a Reasons,
    pub samples: &'a [Sample],
}

impl fmt::Display for Summary<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut named = 0;
        let mut truncated = Reasons::new();
        let mut own = HashMap::<&str, u64>::new();
        for sample in self.samples {
            if let Some(reason) = sample.stack.truncation {
                *truncated.entry(reason.name()).or_default() += sample.count;
            }
            let Some(leaf) = leaf(sample) else { continue };
            if leaf.named {
                named += sample.count;
            }
            if let Some(line) = leaf.lines.first() {
                *own.entry(&line.function).or_default() += sample.count;
            }
        }
        let written = profile::count(self.samples);
        let percent = |count: u64| 100.0 * count as f64 / written.max(1) as f64;

        let (taken, dropped) = (self.taken, self.dropped.values().sum::<u64>());
        let why = by_reason(self.dropped);
        writeln!(f, "samples: {taken} taken, {written} written, {dropped} dropped{why}")?;
        writeln!(f, "named: {:.1}%", percent(named))?;
        let (share, why) = (percent(truncated.values().sum()), by_reason(&truncated));
        write!(f, "truncated: {share:.1}%{why}")?;

        let mut hottest = Vec::from_iter(own);
        hottest.sort_unstable_by_key(|&(name, count)| (Reverse(count), name));
        if !hottest.is_empty() {
            write!(f, "\nhottest functions:")?;
        }
        for &(name, count) in hottest.iter().take(HOTTEST) {
            let name = printable(name);
            let name = shortened(&name, MAX_NAME_BYTES);
            write!(f, "\n{:7.1}% {count:8}  {name}", percent(count))?;
        }
        Ok(())
    }
}

fn leaf(sample: &Sample) -> Option<&Frame> {
    let mut frames = sample.stack.frames.iter().map(|frame| &**frame);
    let code = frames.clone().find(|frame| frame.kind != FrameKind::Marker);
    code.or_else(|| frames.next())
}

fn by_reason(reasons: &Reasons) -> String {
    let counts: Vec<_> = reasons
        .iter()
        .filter(|&(_, &count)| count > 0)
        .map(|(reason, count)| format!("{reason} {count}"))
        .collect();
    match counts.is_empty() {
        true => String::new(),
        false => format!(" ({})", counts.join(", ")),
    }
}

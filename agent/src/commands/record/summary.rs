//! What a recording says when it ends. Scripts read this wording.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt;

use cairn_profile::text::shortened;
use cairn_profile::{self as profile, Event, Names, Sample, Traffic, Truncation};

use crate::profiler::runtimes;

const HOTTEST: usize = 10;
const MAX_NAME_BYTES: usize = 120;
const NO_32_BIT_STACKS: &str = "32-bit processes have kernel frames only, since Cairn does not \
    follow their mapping calls and so cannot tell what code they run: profile a 64-bit build.";

/// Sample counts by the name of a reason.
pub type Reasons = BTreeMap<&'static str, u64>;

pub struct Summary<'a> {
    pub event: &'a Event,
    pub taken: u64,
    /// Samples that were due, and that the kernel did not let Cairn take.
    pub skipped: u64,
    pub dropped: &'a Reasons,
    pub samples: &'a [Sample],
}

impl fmt::Display for Summary<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let is_cpu = matches!(self.event, Event::Cpu { .. });
        let (mut named, mut total) = (0, 0_u64);
        let mut truncated = Reasons::new();
        let names = Names::new(self.samples.iter().map(|sample| &sample.stack));
        let mut own = vec![0_u64; names.all.len()];
        for sample in self.samples {
            if let Some(reason) = sample.attributes.truncation {
                *truncated.entry(reason.name()).or_default() += sample.count;
            }
            let Some(leaf) = sample.self_frame(self.event).map(|it| it.function()) else {
                continue;
            };
            if leaf.named {
                named += sample.count;
            }
            let value = if is_cpu { sample.count } else { sample.weight };
            total = total.saturating_add(value);
            let own = &mut own[names.position(leaf)];
            *own = own.saturating_add(value);
        }
        let written = profile::count(self.samples);
        let percent = |count: u64| 100.0 * count as f64 / written.max(1) as f64;

        let (taken, dropped) = (self.taken, self.dropped.values().sum::<u64>());
        let why = by_reason(self.dropped);
        writeln!(f, "samples: {taken} taken, {written} written, {dropped} dropped{why}")?;
        writeln!(f, "named: {:.1}%", percent(named))?;
        let (share, why) = (percent(truncated.values().sum()), by_reason(&truncated));
        write!(f, "truncated: {share:.1}%{why}")?;
        if self.skipped > 0 {
            write!(f, "\nskipped: {} more samples, which the kernel withheld", self.skipped)?;
        }
        let show =
            |value: u64| if is_cpu { value.to_string() } else { self.event.unit().show(value) };
        if !is_cpu {
            write!(f, "\ntotal: {}", show(total))?;
        }

        if self.event.is_heap() {
            let sum = |value: fn(Traffic) -> u64| {
                self.samples.iter().map(|it| value(it.traffic())).fold(0, u64::saturating_add)
            };
            let (in_use, all) = (sum(|it| it.objects), sum(|it| it.objects_added));
            write!(
                f,
                " in use in {in_use} blocks, of {} allocated in {all}",
                show(sum(|it| it.added))
            )?;
        }

        let hottest = names.all.iter().map(|name| &name.text).zip(own);
        let mut hottest = Vec::from_iter(hottest.filter(|&(_, value)| value > 0));
        hottest.sort_unstable_by_key(|&(name, count)| (Reverse(count), name));
        if !hottest.is_empty() {
            write!(f, "\nhottest functions:")?;
        }
        let width = if is_cpu { 8 } else { 11 };
        for &(name, value) in hottest.iter().take(HOTTEST) {
            let name = shortened(name, MAX_NAME_BYTES);
            let share = 100.0 * value as f64 / total as f64;
            write!(f, "\n{share:7.1}% {:>width$}  {name}", show(value))?;
        }
        if truncated.contains_key(Truncation::Compat.name()) {
            write!(f, "\n{NO_32_BIT_STACKS}")?;
        }
        runtimes::hints(self.samples).iter().try_for_each(|hint| write!(f, "\n{hint}"))
    }
}

/// A warning, if the profile could mislead its reader.
pub fn caveat(event: &Event, taken: u64, subsampled: u64) -> Option<String> {
    let name = event.name();
    let remedy = match event {
        Event::Cpu { .. } if taken == 0 => {
            let advice = "record for longer or raise -F, or see where it waits with -e wall";
            return Some(format!("the target was not running at any sample; {advice}"));
        }
        Event::OffCpu { .. } if taken == 0 => {
            let advice = "for a thread that is stuck already, read /proc/PID/stack or use gdb";
            return Some(format!("no thread began a wait during the recording; {advice}"));
        }
        Event::OffCpu { frequency } => format!("-e {name}/freq={}/", 10 * u64::from(*frequency)),
        Event::Wall { .. } => "a higher -F".to_owned(),
        _ if event.subsampled_frequency().is_none() => return None,
        _ => "-c 1".to_owned(),
    };
    (subsampled > 0).then(|| {
        format!(
            "{subsampled} samples were taken at random and stand for others, so a rare stack may be \
             missing or magnified; {remedy} takes more"
        )
    })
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

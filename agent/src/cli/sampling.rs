//! The flags that choose events and their sampling rates.

use anyhow::ensure;
use cairn_profile::{Event, Rate};
use clap::Args;

use crate::commands::target::Target;
use crate::config::{Config, EventChoice, EventList, Mode, Period, check_events};

#[derive(Debug, Args)]
pub struct Sampling {
    /// What to sample: cpu, off-cpu, wall, mmap, heap, crash, oom, a counter such as page-faults, a
    /// tracepoint, uprobe:PATH:SYMBOL, usdt:PATH:PROVIDER:NAME or kprobe:SYMBOL
    #[arg(short, long, default_value = "cpu")]
    event: Vec<EventList>,
    /// Sample a counter, tracepoint or probe once in this many occurrences, in place of a frequency;
    /// and the heap once in this many bytes [default for heap: 65536]
    #[arg(short = 'c', long, visible_alias = "count", value_name = "N")]
    period: Option<Period>,
    /// Sample only those hits of a tracepoint whose fields pass, as in perf: 'fd == 2 && count > 99'
    #[arg(long, value_name = "EXPRESSION")]
    filter: Option<String>,
    /// Hold each child of the command, with ptrace, until it has its probes, so that none of its
    /// first calls is missed
    #[arg(long, requires = "command")]
    pub hold_children: bool,
}

impl Sampling {
    pub fn events(self, config: &Config, target: &Target) -> anyhow::Result<Vec<Event>> {
        let mut choices = Vec::from_iter(self.event.into_iter().flat_map(|list| list.0));
        if let Some(period) = self.period {
            change(&mut choices, |choice| choice.at_rate(Rate::Period(period.0)))?;
        }
        if let Some(filter) = &self.filter {
            change(&mut choices, |choice| choice.filtered(filter))?;
        }
        check_events(&choices).map_err(anyhow::Error::msg)?;
        let frequency = config.frequency(Mode::Record);
        let events = Vec::from_iter(choices.iter().map(|event| event.resolve(frequency)));
        let of_threads = matches!(target, Target::Threads(_));
        ensure!(
            !(events.contains(&Event::Mmap) && of_threads),
            "any thread may unmap what another has mapped, so mmap needs them all; give -p, and \
             then `cairn report --thread`"
        );
        let has_heap = events.iter().any(Event::is_heap);
        ensure!(
            !(has_heap && of_threads),
            "any thread may free what another has allocated, so heap needs them all; give -p, and \
             then `cairn report --thread`"
        );
        ensure!(
            !(has_heap && *target == Target::All),
            "heap slows every allocation, so it needs targets; give -p, --name, --cgroup or a command"
        );
        Ok(events)
    }
}

/// Changes the events that allow it, and some event must.
fn change(
    choices: &mut [EventChoice],
    change: impl Fn(EventChoice) -> Result<EventChoice, String>,
) -> anyhow::Result<()> {
    let set = |choice: &mut EventChoice| change(choice.clone()).map(|changed| *choice = changed);
    let outcome = choices.iter_mut().map(set).reduce(|first, next| next.or(first));
    outcome.transpose().map(drop).map_err(anyhow::Error::msg)
}

//! The flags that choose events and their sampling rates.

use anyhow::ensure;
use cairn_profile::{Event, Rate};
use clap::Args;

use crate::commands::target::Target;
use crate::config::{Config, EventChoice, Mode, Period, check_events};

#[derive(Debug, Args)]
pub struct Sampling {
    /// What to sample: cpu, off-cpu, wall, mmap, a counter such as page-faults, or a tracepoint
    #[arg(short, long, default_value = "cpu", value_delimiter = ',')]
    event: Vec<EventChoice>,
    /// Sample a counter or tracepoint once in this many occurrences, in place of a frequency
    #[arg(short = 'c', long, visible_alias = "count", value_name = "N")]
    period: Option<Period>,
}

impl Sampling {
    /// A period is for the events that take one, and some event must.
    pub fn events(mut self, config: &Config, target: &Target) -> anyhow::Result<Vec<Event>> {
        if let Some(period) = self.period {
            let set = |event: &mut EventChoice| {
                event.clone().at_rate(Rate::Period(period.0)).map(|changed| *event = changed)
            };
            let outcome = self.event.iter_mut().map(set).reduce(|first, next| next.or(first));
            outcome.transpose().map_err(anyhow::Error::msg)?;
        }
        check_events(&self.event).map_err(anyhow::Error::msg)?;
        let frequency = config.frequency(Mode::Record);
        let events = Vec::from_iter(self.event.iter().map(|event| event.resolve(frequency)));
        ensure!(
            !(events.contains(&Event::Mmap) && matches!(target, Target::Threads(_))),
            "any thread may unmap what another has mapped, so mmap needs them all; give -p, and \
             then `cairn report --thread`"
        );
        Ok(events)
    }
}

//! The flags that choose one event and its sampling rate.

use cairn_profile::{Event, Rate};
use clap::Args;

use crate::config::{Config, EventChoice, Mode, Period};

#[derive(Debug, Args)]
pub struct Sampling {
    /// What to sample: cpu, off-cpu, mmap, a counter such as page-faults, or a tracepoint
    #[arg(short, long, default_value = "cpu")]
    event: EventChoice,
    /// Sample a counter or tracepoint once in this many occurrences, in place of a frequency
    #[arg(short = 'c', long, visible_alias = "count", value_name = "N")]
    period: Option<Period>,
}

impl Sampling {
    pub fn event(self, config: &Config) -> anyhow::Result<Event> {
        let event = match self.period {
            Some(period) => {
                self.event.at_rate(Rate::Period(period.0)).map_err(anyhow::Error::msg)?
            }
            None => self.event,
        };
        Ok(event.resolve(config.frequency(Mode::Record)))
    }
}

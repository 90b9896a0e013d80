//! How much context is wanted. With none, the sampler has no code for it.

use cairn_ebpf::context::ContextSetup;
use cairn_profile::Event;

#[derive(Clone, Debug, Default)]
pub struct Settings {
    pub threads: bool,
    /// Those whose samples keep their times.
    pub timed_events: Vec<Event>,
    /// Spans, and the names of services.
    pub traces: bool,
    pub labels: LabelKeys,
    /// Whether a wait gets the stack of the thread that ended it. Its time is then delivered only at
    /// its end. This takes one of the sampler's events.
    pub wakers: bool,
}

/// Which of an application's own labels are kept.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum LabelKeys {
    #[default]
    None,
    Only(Vec<String>),
    All,
}

impl LabelKeys {
    pub fn has(&self, key: &str) -> bool {
        match self {
            Self::None => false,
            Self::Only(keys) => keys.iter().any(|wanted| wanted == key),
            Self::All => true,
        }
    }
}

impl Settings {
    pub fn reads_applications(&self) -> bool {
        self.traces || self.labels != LabelKeys::None
    }

    /// Whether any of the event's samples may come with a record.
    pub fn concerns(&self, event: &Event) -> bool {
        self.threads || self.reads_applications() || self.timed_events.contains(event)
    }

    pub fn setup(&self, events: &[Event]) -> ContextSetup {
        let is_timed = |event| u32::from(self.timed_events.contains(event));
        ContextSetup {
            threads: self.threads.into(),
            published: self.reads_applications().into(),
            timed_events: events.iter().zip(0..).map(|(event, n)| is_timed(event) << n).sum(),
            waker_event: if self.wakers { events.len() as u32 } else { u32::MAX },
            chosen_threads: Default::default(),
        }
    }
}

//! Makes threads' names and applications' labels fit to be the labels of series.

use std::time::Instant;

use cairn_profile::units::Tid;
use cairn_profile::{Attributes, Context, Dictionary, LabelSet, Sample, Thread};
use prometheus::{IntCounter, Registry};

use crate::config;
use crate::metrics::register;
use crate::output::label::{OTHER, Values, pool_name};

pub struct SeriesLabels {
    values: Values,
    dictionary: Dictionary,
    capped: IntCounter,
}

impl SeriesLabels {
    pub fn new(
        config: &config::Context,
        dictionary: Dictionary,
        registry: &Registry,
    ) -> prometheus::Result<Self> {
        let capped = IntCounter::new(
            "cairn_context_capped_samples_total",
            "Samples whose thread or label is shown as [other], since it has too many values.",
        )?;
        let values = Values::new(config.max_values.0 as usize);
        Ok(Self { values, dictionary, capped: register(registry, capped)? })
    }

    /// The samples' processes must have their labels.
    pub fn bound(&mut self, samples: &mut [Sample], now: Instant) {
        self.values.expire(now);
        for sample in samples {
            let attributes = sample.attributes.clone();
            let service = attributes.process.labels.as_ref().map_or("", |it| it.service_name());
            let mut is_capped = false;
            let mut bounded = |key: &str, value: String| {
                let has_place = self.values.admit(service, key, &value, now);
                is_capped |= !has_place;
                if has_place { value } else { OTHER.to_owned() }
            };
            if let Some(thread) = &attributes.thread {
                let name = self.dictionary.text(&bounded("", pool_name(&thread.name)));
                let thread = Some(Thread { tid: Tid(0), name });
                sample.attributes =
                    self.dictionary.intern(Attributes { thread, ..Attributes::clone(&attributes) });
            }
            if sample.context().labels.is_some() {
                let labels = sample.context().labels().iter();
                let labels = labels
                    .map(|(key, value)| (LabelSet::clean_name(key), bounded(key, value.clone())));
                let labels = self.dictionary.labels(labels.collect());
                sample.set_context(Context { labels, ..sample.context().clone() });
            }
            self.capped.inc_by(if is_capped { sample.count } else { 0 });
        }
    }
}

//! Takes each sample that has a context out of its stack's count.

use std::ops::Range;
use std::sync::Arc;
use std::time::SystemTime;

use cairn_profile::text::until_zero;
use cairn_profile::units::{Tid, Timestamp};
use cairn_profile::{Attributes, Context, Dictionary, Event, Id, Process, Sample, Span, Thread};
use foldhash::HashMap;

use super::declaration::Declarations;
use super::record::ContextRecord;
use super::settings::Settings;
use crate::profiler::stats::{ContextLoss, Stats};
use crate::profiler::symbols::EventSamples;

pub struct Splitter {
    pub settings: Settings,
    pub declarations: Declarations,
    pub dictionary: Dictionary,
    pub stats: Arc<Stats>,
}

impl Splitter {
    /// `span` is the round's, which began at `start` on the wall clock. A sample whose every
    /// occurrence has been taken out stays, with no values. If other records refer to the event's
    /// samples, each gets an ID.
    pub fn split<'a>(
        &self,
        event: &Event,
        is_referred_to: bool,
        records: impl Iterator<Item = &'a ContextRecord>,
        named: &mut EventSamples,
        (start, span): (SystemTime, &Range<Timestamp>),
    ) {
        let EventSamples { samples, stack_ids } = named;
        let start = start.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_nanos();
        let to_wall_clock = (start as u64).wrapping_sub(span.start.0);
        let is_timed = self.settings.timed_events.contains(event);
        let (mut attributes, mut places) = (HashMap::default(), HashMap::default());
        let (mut unmatched, mut incomplete) = (0, 0);
        for record @ ContextRecord { header, .. } in records {
            let place = stack_ids.get(&header.stack_id).filter(|&&it| samples[it].count > 0);
            let Some(all) = place.map(|&place| &mut samples[place]) else {
                unmatched += 1;
                continue;
            };
            incomplete += u64::from(header.omitted_labels > 0);
            (all.count, all.weight) = (all.count - 1, all.weight.saturating_sub(header.weight));
            let whose =
                (all.attributes.clone(), header.tid, header.thread_name, header.declaration);
            let whose = attributes.entry(whose).or_insert_with(|| self.attributes(all, record));
            let time = is_timed.then(|| header.time.wrapping_add(to_wall_clock));
            let one = Sample::new(all.stack.clone(), whose.clone(), 1, header.weight)
                .within(Context { time, ..self.context(record) });

            let key = || (header.stack_id, one.attributes.clone(), one.context().clone());
            let new = samples.len();
            let place = if is_timed { new } else { *places.entry(key()).or_insert(new) };
            match samples.get_mut(place) {
                Some(known) => known.add(&one),
                None => samples.push(one),
            }
            if is_referred_to {
                stack_ids.insert(header.sample_id(), place);
            }
        }
        self.stats.count_context_loss(ContextLoss::NoRoom, unmatched);
        self.stats.count_context_loss(ContextLoss::LargeLabels, incomplete);
    }

    fn attributes(
        &self,
        sample: &Sample,
        ContextRecord { header, .. }: &ContextRecord,
    ) -> Id<Attributes> {
        let mut attributes = Attributes::clone(&sample.attributes);
        if header.tid != 0 {
            let name = self.dictionary.text(&until_zero(bytemuck::bytes_of(&header.thread_name)));
            attributes.thread = Some(Thread { tid: Tid(header.tid), name });
        }
        let declaration =
            self.declarations.get(header.declaration).filter(|_| self.settings.traces);
        if let Some(service @ Some(_)) = declaration.map(|it| it.service.clone()) {
            let process = Process { service, ..Process::clone(&attributes.process) };
            attributes.process = self.dictionary.intern(process);
        }
        self.dictionary.intern(attributes)
    }

    fn context(&self, record: &ContextRecord) -> Context {
        let declaration = self.declarations.get(record.header.declaration);
        let mut labels = record.labels(declaration.as_ref().map_or(&[], |it| &it.attribute_keys));
        let span = Span::take_from(&mut labels);
        labels.retain(|(key, _)| self.settings.labels.has(key));
        let span = record.span().or(span).filter(|_| self.settings.traces);
        Context { time: None, span, labels: self.dictionary.labels(labels) }
    }
}

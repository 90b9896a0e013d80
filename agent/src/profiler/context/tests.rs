use std::sync::Arc;
use std::time::SystemTime;

use bytemuck::Zeroable;
use cairn_ebpf::context::ContextHeader;
use cairn_ebpf::sampling::StackId;
use cairn_profile::fixtures::{DICTIONARY, EVENT, folded_lines, sample};
use cairn_profile::units::Timestamp;
use proptest::collection::vec;
use proptest::prelude::*;

use super::*;
use crate::profiler::stats::Stats;
use crate::profiler::symbols::EventSamples;

#[test]
fn the_last_attribute_and_the_first_label_of_a_key_hold() {
    let attributes = b"\x00\x01a\x07\x01?\x00\x01b\x00\x09cut";
    let header = ContextHeader { attribute_bytes: attributes.len() as u16, ..Zeroable::zeroed() };
    let record = ContextRecord {
        header,
        body: [&attributes[..], b"\x01\x02kv1\x01\x02kv2"].concat().into(),
    };
    let labels = cairn_profile::Context {
        labels: DICTIONARY.labels(record.labels(&["route".into()])),
        ..Default::default()
    };
    assert_eq!(labels.labels(), [("k".into(), "v1".into()), ("route".into(), "b".into())]);
}

proptest! {
    #![proptest_config(crate::testing::seeded(200))]

    #[test]
    fn whatever_records_come_no_stack_gains_or_loses_a_sample(
        counts in vec(1..6_u64, 3),
        records in vec((1..5_u64, 0..3_u32, 0..3_u64), 0..20),
        is_timed: bool,
    ) {
        let samples = Vec::from_iter(counts.iter().zip(["f", "g", "h"]).map(|(&count, name)| sample("p", &[name], count)));
        let stack_ids = (1..4).map(StackId).zip(0..).collect();
        let mut named = EventSamples { samples: samples.clone(), stack_ids };
        let records = Vec::from_iter(records.into_iter().map(|(id, tid, span)| {
            let (stack_id, weight, span) = (StackId(id), EVENT.period(), [0, 0, span]);
            ContextRecord { header: ContextHeader { stack_id, weight, tid, span, ..Zeroable::zeroed() }, body: [].into() }
        }));
        let timed_events = Vec::from_iter(is_timed.then_some(EVENT));
        let splitter = Splitter {
            settings: Settings { threads: true, traces: true, timed_events, ..Settings::default() },
            declarations: Declarations::default(),
            dictionary: DICTIONARY.clone(),
            stats: Arc::new(Stats::register(&prometheus::Registry::new()).unwrap()),
        };
        splitter.split(&EVENT, false, records.iter(), &mut named, (SystemTime::now(), &(Timestamp(0)..Timestamp(9))));
        prop_assert_eq!(folded_lines(&named.samples), folded_lines(&samples));
        prop_assert!(named.samples.iter().all(|it| it.weight == it.count * EVENT.period()));
    }
}

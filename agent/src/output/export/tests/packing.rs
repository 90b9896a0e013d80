use std::collections::{BTreeMap, HashSet};

use cairn_profile::fixtures::{profile, sample, samples, seeded};
use cairn_profile::pprof::messages;
use cairn_profile::{Sample, count};
use flate2::read::GzDecoder;
use proptest::prelude::*;
use prost::Message;

use crate::output::export::piece::{Bounds, pack};

/// Reads the pieces back, and returns how many there are.
fn check(samples: Vec<Sample>, bounds: Bounds) -> usize {
    let mut expected = BTreeMap::<_, i64>::new();
    for sample in &samples {
        *expected.entry(sample.process().name.clone()).or_default() += sample.weight as i64;
    }
    let taken = count(&samples);
    let encoded = pack(profile(samples), bounds);
    let (mut found, mut times, mut starts) = (BTreeMap::new(), HashSet::new(), HashSet::new());
    for piece in &encoded.payloads {
        let mut bytes = Vec::new();
        std::io::copy(&mut GzDecoder::new(&*piece.gzip), &mut bytes).unwrap();
        let pprof = messages::Profile::decode(&*bytes).unwrap();
        assert!(bytes.len() <= bounds.bytes && pprof.sample.len() <= bounds.stacks);
        assert!(pprof.string_table.iter().all(|text| text.len() <= 65_535));
        assert!(pprof.sample.iter().all(|sample| sample.label.is_empty()));
        assert!(times.insert((piece.labels.clone(), pprof.time_nanos / 1_000_000)));
        assert!(starts.insert(piece.start));
        let total = |column: usize| pprof.sample.iter().map(|s| s.value[column]).sum::<i64>();
        assert_eq!(total(0), piece.samples as i64);
        let service = piece.labels.service_name().to_owned();
        *found.entry(service).or_default() += total(1);
    }
    assert_eq!(found, expected);
    let packed: u64 = encoded.payloads.iter().map(|piece| piece.samples).sum();
    assert_eq!((packed, encoded.unencodable), (taken, 0));
    encoded.payloads.len()
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn splitting_keeps_every_sample_and_every_limit(
        samples in samples(),
        stacks in 1..30usize,
        bytes in 250..900usize,
    ) {
        check(samples, Bounds { stacks, bytes, ..Bounds::PYROSCOPE });
    }
}

#[test]
fn fifty_thousand_stacks_are_split() {
    let samples = (0..50_000).map(|n| sample("app", &[&format!("function_{n:060}"), "main"], 1));
    assert!(check(samples.collect(), Bounds::PYROSCOPE) >= 4);
}

#[test]
fn a_stack_of_huge_names_is_shortened_to_fit() {
    let names = Vec::from_iter((0..100).map(|n| format!("{n}{}", "é".repeat(40_000))));
    assert_eq!(check(vec![sample("app", &names, 1)], Bounds::PYROSCOPE), 1);
}

#[test]
fn a_stack_that_cannot_fit_is_counted() {
    let bounds = Bounds { stacks: 1, bytes: 10, ..Bounds::PYROSCOPE };
    let encoded = pack(profile(vec![sample("app", &["f"], 9)]), bounds);
    assert_eq!((encoded.payloads.len(), encoded.unencodable), (0, 9));
}

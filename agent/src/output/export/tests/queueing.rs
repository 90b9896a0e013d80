use std::sync::Arc;
use std::{fs, thread};

use cairn_profile::DropReason;
use cairn_profile::LabelSet;
use cairn_profile::fixtures::{EVENT, batch, sample, seeded};
use prometheus::Registry;
use proptest::prelude::*;

use crate::metrics::fixtures::Scrape;
use crate::output::accounts::Accounts;
use crate::output::export::directory::Directory;
use crate::output::export::outcome::{Extent, Failure, Outcome, Sent};
use crate::output::export::payload::{self, Request};
use crate::output::export::piece::Piece;
use crate::output::export::queue::Queue;
use crate::output::export::sender::Sink;
use crate::output::export::settlement::Settlement;

fn request(samples: u64, bytes: usize) -> Request<Piece> {
    vec![Arc::new(Piece {
        labels: LabelSet::new("../app", []),
        event: EVENT,
        start: batch(samples, Vec::new()).start,
        gzip: vec![0; bytes].into(),
        uncompressed_bytes: bytes,
        samples,
    })]
}

fn sent(outcome: Outcome, extent: Extent) -> Sent {
    match outcome {
        Outcome::Accepted => Ok(()),
        _ => Err(Failure { extent, ..outcome.because("") }),
    }
}

#[derive(Clone, Debug)]
enum Step {
    Push { samples: u64, dropped: u64 },
    Take,
    Settle(Outcome, Extent),
}

fn step() -> impl Strategy<Value = Step> {
    let extent = prop_oneof![
        Just(Extent::All),
        Just(Extent::Unknown),
        Just(Extent::Named(vec![0, 2])),
        (0..900u64).prop_map(Extent::Samples),
    ];
    prop_oneof![
        (1..900u64, 0..3u64).prop_map(|(samples, dropped)| Step::Push { samples, dropped }),
        Just(Step::Take),
        (prop::sample::select(&Outcome::ALL), extent).prop_map(|(a, b)| Step::Settle(a, b)),
    ]
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn accounts_balance_under_any_outcomes(steps in prop::collection::vec(step(), 0..80)) {
        let registry = Registry::new();
        let accounts = Accounts::new(&registry).unwrap();
        let mut queue = Queue::new(3000, accounts.open("server"));
        let (mut sending, mut accepted) = (Vec::new(), 0);
        for step in steps {
            match step {
                Step::Push { samples, dropped } => {
                    let mut batch = batch(0, vec![sample("app", &["f"], 3 * samples)]);
                    batch.accounts.taken += dropped;
                    batch.accounts.dropped.insert(DropReason::CountsFull, dropped);
                    accounts.enter(&batch);
                    queue.push((0..3).flat_map(|_| request(samples, samples as usize / 4)).collect());
                }
                Step::Take => sending.extend(queue.take()),
                Step::Settle(outcome, extent) => if let Some((slot, request)) = sending.pop() {
                    let settlement = Settlement::of(request, &sent(outcome, extent));
                    accepted += settlement.exported_samples;
                    queue.settle(slot, settlement);
                },
            }
            queue.trim(queue.max_bytes);
            prop_assert!(queue.bytes() <= 3000 || !queue.has_waiting());
            prop_assert_eq!(Scrape::of(&registry).balance("server")[0], accepted);
        }
        sending.extend(std::iter::from_fn(|| queue.take()));
        let held: u64 = sending.iter().map(|(_, request)| payload::samples(request)).sum();
        prop_assert_eq!(Scrape::of(&registry).balance("server")[1], held);
    }
}

#[test]
fn no_scrape_sees_half_an_entry() {
    let registry = Registry::new();
    let accounts = Accounts::new(&registry).unwrap();
    let account = accounts.open("server");
    let batch = batch(0, vec![sample("app", &["f"], 1)]);
    let entering = thread::spawn(move || {
        for _ in 0..200_000 {
            accounts.enter(&batch);
            account.export(1);
        }
    });
    while !entering.is_finished() {
        Scrape::of(&registry).balance("server");
    }
    assert_eq!(Scrape::of(&registry).balance("server"), [200_000, 0, 0]);
}

#[test]
fn the_oldest_request_is_dropped_first_and_a_failed_one_is_sent_last() {
    let account = Accounts::new(&Registry::new()).unwrap().open("server");
    let mut queue = Queue::new(35_000, account);
    (1..=4).for_each(|samples| queue.push(request(samples, 10_000)));
    let (first, second) = (queue.take().unwrap(), queue.take().unwrap());
    for (slot, request) in [second, first] {
        queue.settle(slot, Settlement::of(request, &sent(Outcome::Timeout, Extent::All)));
    }
    assert!(queue.trim(queue.max_bytes));
    let left = std::iter::from_fn(|| queue.take()).map(|(_, request)| payload::samples(&request));
    assert_eq!(Vec::from_iter(left), [3, 4, 2]);
}

#[tokio::test]
async fn a_directory_deletes_its_own_oldest_files_and_no_others() {
    let path = tempfile::tempdir().unwrap();
    fs::write(path.path().join("cairn-mine.pb.gz"), [0; 20_000]).unwrap();
    for run in [1..3, 3..4] {
        let directory = Arc::new(Directory::open(path.path(), 8192).unwrap());
        for second in run {
            directory.clone().send(request(second, 100)).await.unwrap();
        }
        let too_large = directory.send(request(9, 9000)).await.unwrap_err();
        assert_eq!(too_large.outcome, Outcome::Rejected);
    }
    let entries = fs::read_dir(&path).unwrap();
    let mut names = Vec::from_iter(entries.map(|entry| entry.unwrap().file_name()));
    names.sort();
    let expected = [
        "cairn-20231114T221322.000000000Z-.._app.pb.gz",
        "cairn-20231114T221323.000000000Z-.._app.pb.gz",
        "cairn-mine.pb.gz",
    ];
    assert_eq!(names, expected);
}

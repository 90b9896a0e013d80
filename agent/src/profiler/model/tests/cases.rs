//! Races, losses and snapshots.

use super::*;

const A: Content = (1, 0);
const B: Content = (2, 0);

/// Process 1, with a page of `A` at page 10.
fn running() -> Feed {
    let mut feed = Feed::new();
    feed.exec(1);
    feed.map(1, 10..11, A);
    feed
}

fn losing(feed: &mut Feed, during: impl FnOnce(&mut Feed)) {
    let start = feed.tick();
    during(feed);
    let end = feed.tick();
    feed.model.lose(start..end);
}

fn snapshot(feed: &mut Feed, pid: u32, content: Content) -> Snapshot {
    let Moment { generation, time, .. } = feed.sample(pid);
    Snapshot {
        generation,
        time,
        parent: None,
        executable: None,
        mappings: vec![mapping(10..11, content)],
    }
}

#[test]
fn code_is_unknown_while_a_call_may_remove_it() {
    let mut feed = running();
    feed.map(1, 20..21, B);
    feed.begin(1, 1, 10..11, 0..0);
    assert_eq!((feed.sees(1, 10), feed.sees(1, 20)), (Some(None), Some(Some(B))));
}

#[test]
fn a_slow_unmap_does_not_take_what_another_thread_maps_in_its_place() {
    let mut feed = running();
    feed.begin(1, 1, 10..11, 0..0);
    feed.map(1, 10..11, B);
    feed.edit(1, SpaceChange::Survived { thread: Tid(1), range: pages(10..11) });
    feed.finish(1, 1);
    assert_eq!(feed.sees(1, 10), Some(Some(B)));
}

#[test]
fn a_move_that_fails_midway_has_moved_what_did_not_survive() {
    let mut feed = running();
    feed.map(1, 11..12, (3, 0));
    feed.map(1, 20..22, B);
    feed.begin(1, 1, 10..12, 20..22);
    for range in [11..12, 20..21, 21..22] {
        feed.edit(1, SpaceChange::Survived { thread: Tid(1), range: pages(range) });
    }
    feed.finish(1, 1);
    assert_eq!(
        [10, 11, 20, 21].map(|page| feed.sees(1, page).unwrap()),
        [None, Some((3, 0)), Some(A), Some((2, 1))]
    );
}

#[test]
fn an_unknown_outcome_leaves_doubt_only_if_there_was_code() {
    for (range, expected) in [(10..11, None), (30..31, Some(Some(A)))] {
        let mut feed = running();
        feed.begin(1, 1, range, 0..0);
        feed.edit(1, SpaceChange::Finished { thread: Tid(1), certain: false });
        assert_eq!(feed.sees(1, 10), expected);
    }
}

#[test]
fn a_program_and_its_loader_end_where_their_code_does() {
    let mut feed = Feed::new();
    feed.send(1, Change::Exec);
    feed.map(1, 10..20, A);
    feed.map(1, 30..35, B);
    feed.map(1, 32..33, A);
    feed.edit(
        1,
        SpaceChange::Loaded { end_of_code: Address(13 * PAGE), end_of_entry: Address(31 * PAGE) },
    );
    assert_eq!([31, 32, 33].map(|page| feed.sees(1, page).unwrap()), [None, Some(A), None]);
    assert_eq!([12, 13, 30].map(|page| feed.sees(1, page).unwrap()), [Some((1, 2)), None, Some(B)]);
    let moment = feed.sample(1);
    assert_eq!(feed.model.view(moment).unwrap().executable.unwrap().inode.number, 1);
}

#[test]
fn a_loss_costs_only_the_processes_that_changed_in_it() {
    let mut feed = running();
    feed.send(2, Change::Forked { parent: Pid(1) });
    let before = feed.sample(2);
    losing(&mut feed, |feed| feed.change_unheard(2));
    assert_eq!(feed.sees(1, 10), Some(Some(A)));
    assert_eq!(feed.sees(2, 10), None);
    assert_eq!(feed.seen(before, 10), Some(Some(A)));

    feed.exec(2);
    feed.map(2, 10..11, B);
    assert_eq!(feed.sees(2, 10), Some(Some(B)));
}

#[test]
fn a_child_inherits_doubt_and_points_at_its_parent() {
    let mut feed = running();
    losing(&mut feed, |feed| feed.change_unheard(1));
    feed.send(2, Change::Forked { parent: Pid(1) });
    assert_eq!(feed.sees(2, 10), None);
    assert_eq!(feed.model.doubtful_parent(Pid(2)), Some(Pid(1)));
}

#[test]
fn many_losses_forget_none() {
    let mut feed = running();
    losing(&mut feed, |feed| feed.change_unheard(1));
    for _ in 0..1000 {
        losing(&mut feed, |_| {});
    }
    assert_eq!(feed.sees(1, 10), None);
}

#[test]
fn a_reused_pid_gets_nothing_of_the_process_before() {
    let mut feed = running();
    let born = feed.tick().0;
    feed.processes.insert(1, (born, born));
    assert_eq!(feed.sees(1, 10), None);
}

#[test]
fn a_snapshot_answers_earlier_samples_of_its_generation_and_no_others() {
    let mut feed = running();
    losing(&mut feed, |feed| feed.change_unheard(1));
    let stale = feed.sample(1);
    feed.change_unheard(1);
    let waiting = feed.sample(1);
    let snapshot = snapshot(&mut feed, 1, B);
    assert!(feed.model.restore(Pid(1), snapshot));
    assert_eq!(
        [feed.seen(stale, 10), feed.seen(waiting, 10), feed.sees(1, 10)],
        [None, Some(Some(B)), Some(Some(B))]
    );
}

#[test]
fn a_snapshot_that_records_have_overtaken_is_refused() {
    let mut feed = Feed::new();
    feed.change_unheard(1);
    feed.model.expect(Pid(1), Timestamp(feed.now));
    let snapshot = snapshot(&mut feed, 1, A);
    feed.begin(1, 1, 10..11, 0..0);
    assert!(!feed.model.restore(Pid(1), snapshot));
    assert_eq!(feed.sees(1, 10), None);
}

#[test]
fn a_snapshot_from_inside_an_exec_is_refused() {
    let mut feed = Feed::new();
    feed.send(1, Change::Exec);
    let snapshot = snapshot(&mut feed, 1, A);
    assert!(!feed.model.restore(Pid(1), snapshot));
    feed.edit(1, SpaceChange::Loaded { end_of_code: Address(0), end_of_entry: Address(0) });
    assert!(feed.model.take_unannounced().is_empty());
}

#[test]
fn records_that_contradict_one_another_show_a_missed_call() {
    let cases: [fn(&mut Feed); 5] = [
        |feed| feed.map(1, 10..11, B),
        |feed| feed.edit(1, SpaceChange::Covered(pages(10..11))),
        |feed| feed.finish(1, 1),
        |feed| {
            feed.edit(1, SpaceChange::Loaded { end_of_code: Address(0), end_of_entry: Address(0) })
        },
        |feed| {
            feed.begin(1, 1, 30..31, 0..0);
            feed.now += 2_000_000_000;
            feed.model.prune(Timestamp(feed.now));
        },
    ];
    for (number, case) in cases.into_iter().enumerate() {
        let mut feed = running();
        case(&mut feed);
        assert_eq!(feed.model.take_unannounced().len(), 1, "case {number}");
        assert_eq!(feed.sees(1, 10), None, "case {number}");
    }
}

#[test]
fn anonymous_code_that_has_taken_its_place_is_no_survivor() {
    let mut feed = running();
    feed.map(1, 10..12, A);
    feed.begin(1, 1, 10..12, 0..0);
    feed.edit(1, SpaceChange::Covered(pages(10..11)));
    feed.edit(1, SpaceChange::Survived { thread: Tid(1), range: pages(10..12) });
    feed.finish(1, 1);
    assert_eq!([10, 11].map(|page| feed.sees(1, page).unwrap()), [None, Some((1, 1))]);
}

#[test]
fn nor_is_anonymous_code_that_was_moved_there() {
    let thread = Tid(1);
    let stays = SpaceChange::Survived { thread, range: pages(30..31) };
    let grows = SpaceChange::Moved { thread, from: pages(30..31), to: pages(10..12) };
    for (source, outcome, expected) in [
        (30..32, None, [None, Some((1, 1))]),
        (30..32, Some(stays), [Some(A), Some((1, 1))]),
        (30..31, Some(grows), [None, None]),
    ] {
        let mut feed = running();
        feed.map(1, 10..12, A);
        feed.begin(1, 1, source, 10..12);
        feed.edit(1, SpaceChange::Leaving { thread, range: pages(30..31) });
        outcome.into_iter().for_each(|change| feed.edit(1, change));
        feed.edit(1, SpaceChange::Survived { thread, range: pages(10..12) });
        feed.finish(1, 1);
        assert_eq!([10, 11].map(|page| feed.sees(1, page).unwrap()), expected);
    }
}

#[test]
fn mprotect_may_report_code_that_is_known_already() {
    let mut feed = running();
    feed.map(1, 10..12, A);
    assert_eq!(feed.sees(1, 11), Some(Some((1, 1))));
}

#[test]
fn pruning_lets_go_of_files() {
    let mut feed = running();
    let before = feed.sample(1);
    let file = Arc::downgrade(&feed.model.view(before).unwrap().layout.iter().next().unwrap().file);
    feed.begin(1, 1, 10..11, 0..0);
    feed.finish(1, 1);

    feed.model.prune(before.time);
    assert_eq!(feed.seen(before, 10), Some(Some(A)));
    feed.model.prune(Timestamp(feed.now));
    assert_eq!((feed.seen(before, 10), file.strong_count()), (None, 0));
}

#[test]
fn processes_beyond_the_limit_stay_unknown() {
    let mut feed = running();
    for pid in 2..100 {
        feed.send(pid, Change::Forked { parent: Pid(1) });
    }
    assert_eq!((feed.model.len(), feed.sees(16, 10), feed.sees(17, 10)), (16, Some(Some(A)), None));
}

#[test]
fn a_snapshot_does_not_answer_for_what_followed_a_missed_call() {
    let mut feed = running();
    let snapshot = snapshot(&mut feed, 1, A);
    let generation = snapshot.generation;
    assert!(feed.model.restore(Pid(1), snapshot));
    feed.map(1, 10..11, B);
    let unmoved = Moment { generation, ..feed.sample(1) };
    assert_eq!(feed.seen(unmoved, 10), None);
}

#[test]
fn greedy_processes_stop_growing_and_ordinary_ones_do_not() {
    let mut feed = running();
    let mut long = mapping(0..1, B);
    Arc::make_mut(&mut long.file).path = "x".repeat(4000).into();
    for pid in 2..12 {
        feed.exec(pid);
        for page in 0..7000 {
            feed.edit(
                pid,
                SpaceChange::Mapped(Mapping { range: pages(page..page + 1), ..long.clone() }),
            );
        }
        feed.model.prune(Timestamp(feed.now));
    }
    assert!((MAX_BYTES..MAX_BYTES + MAX_LAYOUT_BYTES).contains(&feed.model.bytes()));
    feed.map(1, 20..21, B);
    assert_eq!(
        [feed.sees(1, 20), feed.sees(11, 0), feed.sees(11, 6999)],
        [Some(Some(B)), Some(Some(B)), Some(None)]
    );
}

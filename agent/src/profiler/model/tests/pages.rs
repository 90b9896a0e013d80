//! Holds the model against one that keeps every page of every process at every time.

use proptest::collection::vec;
use proptest::prelude::*;

use super::*;

const PAGES: u64 = 24;
const PIDS: u32 = 4;

type Pages = Rc<RefCell<Vec<Option<Content>>>>;

#[derive(Clone, Debug)]
enum Action {
    Map(Range<u64>, Content),
    Unmap(Range<u64>),
    /// A call over the range that fails after so many pages.
    FailHalfway(Range<u64>, u64),
    Remap {
        from: Range<u64>,
        to: Range<u64>,
    },
    Fork {
        child: u32,
        shared: bool,
    },
    Exec,
    Exit,
    /// Drops the history from before so many actions ago.
    Prune(usize),
}

fn actions() -> impl Strategy<Value = Vec<(u32, Action)>> {
    let range =
        || (0..PAGES, 1..8_u64).prop_map(|(start, length)| start..PAGES.min(start + length));
    let action = prop_oneof![
        6 => (range(), (1..5_u64, 0..9_u64)).prop_map(|(range, content)| Action::Map(range, content)),
        2 => range().prop_map(Action::Unmap),
        2 => (range(), 0..4_u64).prop_map(|(range, done)| Action::FailHalfway(range, done)),
        3 => (range(), range()).prop_map(|(from, to)| Action::Remap { from, to }),
        2 => (0..PIDS, any::<bool>()).prop_map(|(child, shared)| Action::Fork { child, shared }),
        1 => Just(Action::Exec),
        1 => Just(Action::Exit),
        1 => (0..20_usize).prop_map(Action::Prune),
    ];
    vec((0..PIDS, action), 1..80)
}

struct Machine {
    feed: Feed,
    living: HashMap<u32, Pages>,
    /// The samples that the model must still answer, with the pages that they saw.
    samples: Vec<(Moment, Vec<Option<Content>>)>,
}

impl Machine {
    fn exec(&mut self, pid: u32) {
        self.feed.exec(pid);
        self.living.insert(pid, Rc::new(RefCell::new(vec![None; PAGES as usize])));
    }

    fn act(&mut self, pid: u32, action: Action) {
        let Some(own) = self.living.get(&pid).cloned() else {
            return;
        };
        let set = |range: Range<u64>, first: Option<Content>| {
            for (page, index) in range.zip(0..) {
                own.borrow_mut()[page as usize] = first.map(|(file, start)| (file, start + index));
            }
        };
        let (feed, thread) = (&mut self.feed, Tid(pid));
        match action {
            Action::Map(range, content) => {
                feed.begin(pid, pid, range.clone(), 0..0);
                feed.map(pid, range.clone(), content);
                feed.finish(pid, pid);
                set(range, Some(content));
            }
            Action::Unmap(range) => {
                feed.begin(pid, pid, range.clone(), 0..0);
                feed.finish(pid, pid);
                set(range, None);
            }
            Action::FailHalfway(range, done) => {
                feed.begin(pid, pid, range.clone(), 0..0);
                set(range.start..range.end.min(range.start + done), None);
                for page in range.filter(|&page| own.borrow()[page as usize].is_some()) {
                    feed.edit(pid, SpaceChange::Survived { thread, range: pages(page..page + 1) });
                }
                feed.finish(pid, pid);
            }
            // The kernel refuses to move a range onto itself.
            Action::Remap { from, to } if from.start < to.end && to.start < from.end => {}
            Action::Remap { from, to } => {
                feed.begin(pid, pid, from.clone(), to.clone());
                feed.edit(
                    pid,
                    SpaceChange::Moved { thread, from: pages(from.clone()), to: pages(to.clone()) },
                );
                feed.finish(pid, pid);
                for (page, source) in to.zip(from.start..) {
                    // What is added at the end continues the last page's file.
                    let last = source.min(from.end - 1);
                    let moved = own.borrow()[last as usize];
                    set(page..page + 1, moved.map(|(file, page)| (file, page + source - last)));
                }
                set(from, None);
            }
            Action::Fork { child, .. } if self.living.contains_key(&child) => {}
            Action::Fork { child, shared } => {
                feed.send(child, Change::Forked { parent: Pid(pid) });
                if shared {
                    feed.send(child, Change::Shared);
                }
                self.living.insert(child, if shared { own } else { Rc::new((*own).clone()) });
            }
            Action::Exec => self.exec(pid),
            Action::Exit if self.living.len() == 1 => {}
            Action::Exit => {
                feed.send(pid, Change::Ended);
                self.living.remove(&pid);
            }
            Action::Prune(kept) => {
                self.samples.drain(..self.samples.len().saturating_sub(kept));
                let horizon =
                    self.samples.first().map_or(Timestamp(feed.now), |(moment, _)| moment.time);
                feed.model.prune(horizon);
            }
        }
    }
}

proptest! {
    #![proptest_config(crate::testing::seeded(400))]

    #[test]
    fn every_sample_sees_the_pages_of_its_own_time(actions in actions()) {
        let mut machine = Machine { feed: Feed::new(), living: HashMap::new(), samples: Vec::new() };
        machine.exec(0);
        for (pid, action) in actions {
            machine.act(pid, action);
            for pid in 0..PIDS {
                if let Some(pages) = machine.living.get(&pid) {
                    machine.samples.push((machine.feed.sample(pid), pages.borrow().clone()));
                }
            }
        }

        for (moment, expected) in &machine.samples {
            let layout = machine.feed.model.view(*moment).unwrap().layout;
            let seen: Vec<_> = (0..PAGES).map(|page| content(&layout, page)).collect();
            prop_assert_eq!(&seen, expected, "{:?}", moment);
        }
        prop_assert_eq!(machine.feed.model.take_unannounced(), []);

        let model = &mut machine.feed.model;
        model.prune(Timestamp(machine.feed.now + 1));
        prop_assert_eq!(model.len(), machine.living.len());
        prop_assert!(model.changed.is_empty());
    }
}

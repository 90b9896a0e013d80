mod cases;
mod pages;

use cairn_profile::units::{Address, AddressRange, FileOffset, Tid};

use super::*;
use crate::profiler::model::Inode;

const MAX_BYTES: usize = 64 << 20;
const PAGE: u64 = 4096;

/// A file, by its inode number, and a page of it.
type Content = (u64, u64);

fn pages(range: Range<u64>) -> AddressRange {
    Address(range.start * PAGE)..Address(range.end * PAGE)
}

fn mapping(range: Range<u64>, (number, page): Content) -> Mapping {
    let inode = Inode { device_major: 8, device_minor: 1, number, generation: None };
    let file =
        MappedFile { path: format!("/lib/{number}.so").into(), inode, seen_at: Timestamp(0) };
    Mapping { range: pages(range), offset: FileOffset(page * PAGE), file: Arc::new(file) }
}

fn content(layout: &Layout, page: u64) -> Option<Content> {
    let address = Address(page * PAGE + 17);
    match layout.find(address) {
        Place::File(mapping) => {
            Some((mapping.file.inode.number, mapping.offset_of(address).0 / PAGE))
        }
        Place::Between(gap) => {
            assert!(gap.contains(&address) && layout.overlapping(&gap).next().is_none());
            None
        }
    }
}

/// Gives a model records as the kernel would, two nanoseconds apart.
struct Feed {
    model: Model,
    now: u64,
    /// For each PID, its process's birth and last change.
    processes: HashMap<u32, (u64, u64)>,
}

impl Feed {
    fn new() -> Self {
        Self { model: Model::new(16, MAX_BYTES), now: 100, processes: HashMap::new() }
    }

    fn tick(&mut self) -> Timestamp {
        self.now += 2;
        Timestamp(self.now)
    }

    /// Moves the generation, but the model is not told.
    fn change_unheard(&mut self, pid: u32) {
        let now = self.tick().0;
        self.processes.entry(pid).or_default().1 = now;
    }

    fn send(&mut self, pid: u32, change: Change) {
        if let Change::Forked { .. } = change {
            self.processes.insert(pid, (self.now + 1, 0));
        }
        self.change_unheard(pid);
        self.model.apply(Record { time: Timestamp(self.now), pid: Pid(pid), change });
    }

    fn edit(&mut self, pid: u32, change: SpaceChange) {
        self.send(pid, Change::Space(change));
    }

    fn map(&mut self, pid: u32, range: Range<u64>, content: Content) {
        self.edit(pid, SpaceChange::Mapped(mapping(range, content)));
    }

    fn exec(&mut self, pid: u32) {
        self.send(pid, Change::Exec);
        self.edit(pid, SpaceChange::Loaded { end_of_code: Address(0), end_of_entry: Address(0) });
    }

    fn begin(&mut self, pid: u32, thread: u32, target: Range<u64>, destination: Range<u64>) {
        self.edit(
            pid,
            SpaceChange::Began {
                thread: Tid(thread),
                target: pages(target),
                destination: pages(destination),
            },
        );
    }

    fn finish(&mut self, pid: u32, thread: u32) {
        self.edit(pid, SpaceChange::Finished { thread: Tid(thread), certain: true });
    }

    fn sample(&mut self, pid: u32) -> Moment {
        let (born, changed) = self.processes[&pid];
        Moment {
            pid: Pid(pid),
            born: Timestamp(born),
            time: self.tick(),
            generation: Generation(changed),
        }
    }

    /// `None` if the process is in doubt.
    fn seen(&self, moment: Moment, page: u64) -> Option<Option<Content>> {
        self.model.view(moment).map(|view| content(&view.layout, page))
    }

    fn sees(&mut self, pid: u32, page: u64) -> Option<Option<Content>> {
        let moment = self.sample(pid);
        self.seen(moment, page)
    }
}

//! The names of the frames that the sampler has described, from when they are read until they have
//! not been sampled for a few rounds.

use std::sync::Arc;
use std::time::{Duration, Instant};

use cairn_ebpf::runtimes::{CodeId, RuntimeId};
use cairn_profile::units::Pid;
use cairn_profile::{Dictionary, Frame, FrameKind, Id, Line, Location, Round};
use foldhash::HashMap;
use parking_lot::{Condvar, Mutex};

use crate::profiler::stats::Unnamed;

/// Roughly what a frame takes, here and in the dictionary.
const FRAME_BYTES: usize = 192;
const IDLE_ROUNDS: u64 = 4;
/// How long after its description a frame may keep a round waiting.
pub const PATIENCE: Duration = Duration::from_secs(2);

enum State {
    Expected(Instant),
    Read(Id<Location>),
    Unreadable,
}

struct Entry {
    state: State,
    pid: Pid,
    /// The last round that had it.
    last: Round,
}

#[derive(Default)]
struct Table {
    frames: HashMap<CodeId, Entry>,
    /// How many of those each process has.
    counts: HashMap<Pid, usize>,
    /// The last round in which frames had to make room.
    crowded: Option<Round>,
}

impl Table {
    fn forget_before(&mut self, round: u64) {
        self.frames.retain(|_, entry| entry.last.0 >= round);
        self.counts.clear();
        self.frames.values().for_each(|entry| *self.counts.entry(entry.pid).or_default() += 1);
    }

    /// A process may take four times as much as is left, so that there is room for the next.
    fn has_room(&self, pid: Pid, capacity: usize) -> bool {
        self.counts.get(&pid).copied().unwrap_or(0) < 4 * capacity.saturating_sub(self.frames.len())
    }
}

#[derive(Clone)]
pub struct VmNames {
    table: Arc<(Mutex<Table>, Condvar)>,
    dictionary: Dictionary,
    max_bytes: usize,
}

impl VmNames {
    pub fn new(dictionary: Dictionary, max_bytes: usize) -> Self {
        Self { table: Arc::default(), dictionary, max_bytes }
    }

    pub(super) fn max_bytes(&self) -> usize {
        self.max_bytes
    }

    /// Notes that a round has this frame. Returns whether it is to be read.
    pub(super) fn expect(&self, pid: Pid, code: CodeId, round: Round) -> bool {
        let table = &mut *self.table.0.lock();
        let expected = State::Expected(Instant::now());
        if let Some(Entry { state, last, .. }) = table.frames.get_mut(&code) {
            // What had moved at the last attempt is tried once in each round.
            let is_due = matches!(state, State::Unreadable) && *last < round;
            if is_due {
                *state = expected;
            }
            *last = round.max(*last);
            return is_due;
        }
        let capacity = self.max_bytes / FRAME_BYTES;
        if !table.has_room(pid, capacity) && table.crowded.replace(round) != Some(round) {
            // The round before may have yet to be symbolized.
            table.forget_before(round.0.saturating_sub(1));
        }
        let has_room = table.has_room(pid, capacity);
        if has_room {
            table.frames.insert(code, Entry { state: expected, pid, last: round });
            *table.counts.entry(pid).or_default() += 1;
        }
        has_room
    }

    pub(super) fn set(&self, code: CodeId, runtime: Option<RuntimeId>, lines: Option<Vec<Line>>) {
        let location = lines.filter(|lines| !lines.is_empty()).map(|lines| {
            let frame =
                Frame { runtime, lines, named: true, ..Frame::unknown(FrameKind::Interpreted) };
            self.dictionary.location(&frame)
        });
        if let Some(Entry { state, .. }) = self.table.0.lock().frames.get_mut(&code) {
            *state = location.map_or(State::Unreadable, State::Read);
        }
        self.table.1.notify_all();
    }

    /// Blocks, for a bounded time, while the frame is being read.
    pub fn get(&self, code: CodeId) -> Result<Id<Location>, Unnamed> {
        let mut table = self.table.0.lock();
        loop {
            let deadline = match table.frames.get(&code).map(|entry| &entry.state) {
                None => return Err(Unnamed::Undescribed),
                Some(State::Read(location)) => return Ok(location.clone()),
                Some(State::Expected(since)) if since.elapsed() < PATIENCE => *since + PATIENCE,
                Some(_) => return Err(Unnamed::Unreadable),
            };
            self.table.1.wait_until(&mut table, deadline);
        }
    }

    /// Forgets the frames that no recent round has had.
    pub fn close_round(&self, round: Round) {
        let table = &mut *self.table.0.lock();
        table.forget_before((round.0 + 1).saturating_sub(IDLE_ROUNDS));
        table.frames.shrink_to(2 * table.frames.len());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_process_leaves_room_for_the_next() {
        let names = VmNames::new(Dictionary::default(), 100 * FRAME_BYTES);
        let taken = |pid: u32| {
            let codes =
                (0..100).map(|number| CodeId::from_hash((u64::from(pid) * 100 + number) << 20));
            codes.filter(|&code| names.expect(Pid(pid), code, Round(0))).count()
        };
        assert_eq!([1, 2].map(taken), [80, 16]);
    }

    #[test]
    fn a_frame_is_read_once_and_old_ones_make_room() {
        let names = VmNames::new(Dictionary::default(), 2 * FRAME_BYTES);
        let [red, green, blue] = [1, 2, 3].map(|number| CodeId::from_hash(number << 20));
        assert!(names.expect(Pid(1), red, Round(0)) && !names.expect(Pid(1), red, Round(0)));
        assert!(names.expect(Pid(1), green, Round(0)) && !names.expect(Pid(1), blue, Round(0)));
        names.set(red, None, Some(vec![Line::function("red")]));
        names.set(green, None, None);
        assert_eq!(&*names.get(red).unwrap().function().name, "red");
        assert_eq!(names.get(green).err(), Some(Unnamed::Unreadable));
        assert_eq!(names.get(blue).err(), Some(Unnamed::Undescribed));

        assert!(!names.expect(Pid(1), red, Round(2)) && names.expect(Pid(1), blue, Round(2)));
        names.set(blue, None, None);
        assert!(!names.expect(Pid(1), blue, Round(2)) && names.expect(Pid(1), blue, Round(3)));
        names.close_round(Round(2 + IDLE_ROUNDS));
        assert_eq!(names.get(red).err(), Some(Unnamed::Undescribed));
    }
}

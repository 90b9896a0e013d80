//! The names of the frames that the sampler has described, from when they are read until they have
//! not been sampled for a few rounds.

use std::sync::Arc;
use std::time::{Duration, Instant};

use cairn_ebpf::runtimes::CodeId;
use cairn_profile::{Dictionary, Frame, FrameKind, Id, Line, Location, Round};
use foldhash::HashMap;
use parking_lot::{Condvar, Mutex};

use crate::profiler::stats::Unnamed;

/// Roughly what a frame takes, here and in the dictionary.
const FRAME_BYTES: usize = 192;
const IDLE_ROUNDS: u64 = 4;
/// How long after its description a frame may keep a round waiting.
const PATIENCE: Duration = Duration::from_secs(2);

enum State {
    Expected(Instant),
    Read(Id<Location>),
    Unreadable,
}

#[derive(Default)]
struct Table {
    /// Each with the last round that had it.
    frames: HashMap<CodeId, (State, Round)>,
    /// The last round in which frames had to make room.
    crowded: Option<Round>,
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
    pub(super) fn expect(&self, code: CodeId, round: Round) -> bool {
        let Table { frames, crowded } = &mut *self.table.0.lock();
        let expected = State::Expected(Instant::now());
        if let Some((state, last)) = frames.get_mut(&code) {
            // What had moved at the last attempt is tried once in each round.
            let is_due = matches!(state, State::Unreadable) && *last < round;
            if is_due {
                *state = expected;
            }
            *last = round.max(*last);
            return is_due;
        }
        let capacity = self.max_bytes / FRAME_BYTES;
        if frames.len() >= capacity && crowded.replace(round) != Some(round) {
            // The round before may have yet to be symbolized.
            frames.retain(|_, (_, last)| last.0 + 1 >= round.0);
        }
        frames.len() < capacity && frames.insert(code, (expected, round)).is_none()
    }

    pub(super) fn set(&self, code: CodeId, lines: Option<Vec<Line>>) {
        let location = lines.filter(|lines| !lines.is_empty()).map(|lines| {
            let frame = Frame { lines, named: true, ..Frame::unknown(FrameKind::Interpreted) };
            self.dictionary.location(&frame)
        });
        if let Some((state, _)) = self.table.0.lock().frames.get_mut(&code) {
            *state = location.map_or(State::Unreadable, State::Read);
        }
        self.table.1.notify_all();
    }

    /// Blocks, for a bounded time, while the frame is being read.
    pub fn get(&self, code: CodeId) -> Result<Id<Location>, Unnamed> {
        let mut table = self.table.0.lock();
        loop {
            let deadline = match table.frames.get(&code) {
                None => return Err(Unnamed::Undescribed),
                Some((State::Read(location), _)) => return Ok(location.clone()),
                Some((State::Expected(since), _)) if since.elapsed() < PATIENCE => {
                    *since + PATIENCE
                }
                Some(_) => return Err(Unnamed::Unreadable),
            };
            self.table.1.wait_until(&mut table, deadline);
        }
    }

    /// Forgets the frames that no recent round has had.
    pub fn close_round(&self, round: Round) {
        let frames = &mut self.table.0.lock().frames;
        frames.retain(|_, (_, last)| last.0 + IDLE_ROUNDS > round.0);
        frames.shrink_to(2 * frames.len());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_frame_is_read_once_and_old_ones_make_room() {
        let names = VmNames::new(Dictionary::default(), 2 * FRAME_BYTES);
        let [red, green, blue] = [1, 2, 3].map(|number| CodeId::from_hash(number << 20));
        assert!(names.expect(red, Round(0)) && !names.expect(red, Round(0)));
        assert!(names.expect(green, Round(0)) && !names.expect(blue, Round(0)));
        names.set(red, Some(vec![Line::function("red")]));
        names.set(green, None);
        assert_eq!(&*names.get(red).unwrap().function().name, "red");
        assert_eq!(names.get(green).err(), Some(Unnamed::Unreadable));
        assert_eq!(names.get(blue).err(), Some(Unnamed::Undescribed));

        assert!(!names.expect(red, Round(2)) && names.expect(blue, Round(2)));
        names.set(blue, None);
        assert!(!names.expect(blue, Round(2)) && names.expect(blue, Round(3)));
        names.close_round(Round(2 + IDLE_ROUNDS));
        assert_eq!(names.get(red).err(), Some(Unnamed::Undescribed));
    }
}

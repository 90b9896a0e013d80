//! Asks again, at a recording's end, for the names that came too late for their round.
//!
//! Node.js keeps its jitdump in a buffer until it exits, and a JVM may write its map only then.

use std::collections::HashMap;
use std::sync::Arc;

use cairn_profile::{Frame, FrameKind, Sample};
use parking_lot::Mutex;

use super::{Jit, Spot};

const MAX_SPOTS: usize = 1 << 20;

/// A frame that waits has no module, and its place in this list as its address.
#[derive(Clone, Default)]
pub struct Late(Arc<Mutex<Vec<Spot>>>);

impl Late {
    pub fn postpone(&self, spot: Spot) -> Option<Frame> {
        let mut spots = self.0.lock();
        (spots.len() < MAX_SPOTS).then(|| {
            spots.push(spot);
            Frame { address: spots.len() as u64, ..Frame::unknown(FrameKind::Generated) }
        })
    }
}

impl Jit {
    pub fn name_late(&self, samples: &mut [Sample]) {
        let Some(late) = &self.late else { return };
        let spots = std::mem::take(&mut *late.0.lock());
        let mut distinct = HashMap::new();
        let named = self.ask(spots).into_iter().map(|line| {
            Arc::clone(
                distinct.entry(line).or_insert_with_key(|line| super::frame(line.clone()).into()),
            )
        });
        let named: Vec<Arc<Frame>> = named.collect();
        let later = |frame: &Arc<Frame>| {
            let place = frame.address.checked_sub(1).filter(|_| frame.kind == FrameKind::Generated);
            named.get(place? as usize)
        };
        for stack in samples.iter_mut().map(|sample| &mut sample.stack) {
            if stack.frames.iter().any(|frame| later(frame).is_some()) {
                stack.frames =
                    stack.frames.iter().map(|it| later(it).unwrap_or(it)).cloned().collect();
            }
        }
    }
}

//! Unwinds the user stack, for as long as the agent has published what it takes.

use core::ops::ControlFlow;

use cairn_ebpf::sampling::MAX_FRAMES;
use cairn_ebpf::unwind::{ChunkKey, HotRange, HotRanges, Rule, Step, Truncation, step};

use crate::helpers::{read_user, repeat, shared};
use crate::maps::{ARENA, CHUNKS, HOT_RANGES};
use crate::sampler::Scratch;

/// Adds frames from the scratch's registers on. Returns whether the stack is finished, whole or
/// truncated; if not, the registers are those of the frame whose rule is not known here.
#[inline(always)]
pub fn walk(scratch: &mut Scratch) -> bool {
    let Some(hot) = HOT_RANGES.get_ptr_mut(scratch.header.sample.key.pid) else {
        return false;
    };
    scratch.finished = 0;
    repeat(MAX_FRAMES as u32 + 1, |_| {
        let address = scratch.header.registers.instruction();
        if find_rule(address, hot, scratch).is_none() {
            return ControlFlow::Break(());
        }
        let outcome = scratch.push(address).and_then(|()| {
            step(
                scratch.rule.unpack(),
                &mut scratch.header.registers,
                read_user,
            )
        });
        match outcome {
            Ok(Step::Caller) => return ControlFlow::Continue(()),
            Ok(Step::Outermost) => {}
            Err(reason) => scratch.truncate(reason),
        }
        scratch.finished = 1;
        ControlFlow::Break(())
    });
    scratch.finished == 1
}

/// Leaves the rule in the scratch.
#[inline(always)]
fn find_rule(address: u64, hot: *mut HotRanges, scratch: &mut Scratch) -> Option<()> {
    // SAFETY: the pointer comes from a map lookup.
    let range = unsafe { &*hot }.find(address)?;
    // Checked afterwards, and for each frame: the map may give the entry's memory to another
    // process at any time.
    let sample = &scratch.header.sample;
    if shared!(hot.generation.0).get() != sample.key.generation.0
        || shared!(hot.born).get() != sample.born
    {
        return None;
    }
    scratch.rule = match range.file {
        HotRange::NO_FILE => Rule::FramePointer.pack(),
        HotRange::UNREADABLE_FILE => Rule::Unreadable.pack(),
        file => {
            let offset = range.file_offset(address);
            // SAFETY: the value is copied at once.
            let place = *unsafe { CHUNKS.get(ChunkKey::containing(file, offset)) }?;
            place.rule(offset, |cell| ARENA.get(cell))?
        }
    };
    // If the compiler could see where the rule came from, it would carry the fields that a variant
    // lacks in registers that were never written, which the verifier refuses.
    core::hint::black_box(&mut scratch.rule);
    Some(())
}

impl Scratch {
    #[inline(always)]
    pub fn push(&mut self, address: u64) -> Result<(), Truncation> {
        let frames = self.frames();
        if frames >= MAX_FRAMES {
            return Err(Truncation::Depth);
        }
        self.words[frames] = address;
        self.header.sample.user_frames += 1;
        Ok(())
    }

    #[inline(always)]
    pub fn truncate(&mut self, reason: Truncation) {
        self.header.sample.truncation = reason as u16;
    }
}

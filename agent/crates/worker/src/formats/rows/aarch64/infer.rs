//! Works out the rules of code that has none, such as musl, the vDSO and every PLT.
//!
//! The first instruction that nothing has reached is taken for a function's start, and all that it
//! leads to is followed. If that makes no sense, it is taken for a case of the last `switch`, or
//! else for a handler of the last call's exceptions.

use std::collections::{HashSet, VecDeque};

use cairn_ebpf::unwind::aarch64::Rule;

use super::frame::Frame;
use super::instruction::{Instruction, LR, decode, is_padding, words};
use super::{Spans, describe_signal_return};

/// How musl's `clone` starts a thread: `ldp x1, x0, [sp], #16; blr x1`.
const THREAD_START: [u32; 2] = [0xa8c1_03e1, 0xd63f_0020];
/// How Boost makes a context, such as a fiber, return to the instruction after these:
/// `adr x1, . + 12; str x1, [x0, #152]; ret`.
const BEFORE_CONTEXT_END: [u32; 3] = [0x1000_0061, 0xf900_4c01, 0xd65f_03c0];
/// On average, no instruction is looked at more often.
const TRIES: usize = 32;

pub fn infer(code: &[u8], address: u64, spans: &mut Spans) {
    let skipped = (address.wrapping_neg() % 4) as usize;
    let words = words(code.get(skipped..).unwrap_or_default());
    let mut at = address + skipped as u64;
    spans.push(address..at, Rule::FramePointer);
    let mut rule = Rule::FramePointer;
    for (index, frame) in Search::new(&words).run().into_iter().enumerate() {
        describe_signal_return(&words[index..], at, spans);
        if words[..index].ends_with(&BEFORE_CONTEXT_END) {
            spans.push_returned_to(at..at, Rule::Outermost);
        }
        if frame.is_some() || !is_padding(words[index]) {
            rule = frame.map_or(Rule::FramePointer, Frame::rule);
        }
        spans.push(at..at + 4, rule);
        at += 4;
    }
    spans.push(at..address + code.len() as u64, Rule::FramePointer);
}

struct Search<'a> {
    words: &'a [u32],
    called: HashSet<usize>,
    frames: Vec<Option<Frame>>,
    steps_left: usize,
}

impl<'a> Search<'a> {
    fn new(words: &'a [u32]) -> Self {
        let called = words.iter().enumerate().filter_map(|(at, &word)| match decode(word) {
            Instruction::Call(distance) => at.checked_add_signed(distance?),
            _ => None,
        });
        let (called, frames) = (called.collect(), vec![None; words.len()]);
        Self { words, called, frames, steps_left: TRIES * words.len() }
    }

    fn run(mut self) -> Vec<Option<Frame>> {
        let (mut at_switch, mut at_call, mut is_given_up) = (None, None, false);
        for at in 0..self.words.len() {
            if self.called.contains(&at) {
                (at_switch, at_call, is_given_up) = (None, None, false);
            }
            if self.frames[at].is_none() && !is_given_up && !is_padding(self.words[at]) {
                let mut guesses = [Some(Frame::EMPTY), at_switch, at_call].into_iter().flatten();
                is_given_up = !guesses.any(|frame| self.assume(at, frame));
            }
            let instruction = decode(self.words[at]);
            match (instruction, self.frames[at].filter(|&frame| frame != Frame::EMPTY)) {
                (Instruction::Jump(None), Some(frame)) => at_switch = Some(frame),
                (Instruction::Call(_), Some(frame)) => at_call = Some(frame),
                _ => {}
            }
            is_given_up &= falls_through(instruction);
        }
        self.frames
    }

    /// Takes `frame` for that at `start`, unless what follows from it is impossible.
    fn assume(&mut self, start: usize, frame: Frame) -> bool {
        let Some(after_calls) = self.extend(start, frame) else { return false };
        // A call may never return, so what comes after each is followed last, and need not fit.
        let mut after_calls = VecDeque::from(after_calls);
        while let Some((at, frame)) = after_calls.pop_front() {
            if self.frames.get(at) == Some(&None)
                && !self.called.contains(&at)
                && !self.begins_function(at)
            {
                after_calls.extend(self.extend(at, frame).into_iter().flatten());
            }
        }
        true
    }

    /// Follows every path up to its first call, and returns where each would go on.
    fn extend(&mut self, start: usize, frame: Frame) -> Option<Vec<(usize, Frame)>> {
        let mut reached = Vec::new();
        let after_calls = self.follow(start, frame, &mut reached);
        if after_calls.is_none() {
            reached.into_iter().for_each(|at| self.frames[at] = None);
        }
        after_calls
    }

    fn follow(
        &mut self,
        start: usize,
        frame: Frame,
        reached: &mut Vec<usize>,
    ) -> Option<Vec<(usize, Frame)>> {
        let (mut waiting, mut after_calls) = (vec![(start, frame)], Vec::new());
        while let Some((at, frame)) = waiting.pop() {
            self.steps_left = self.steps_left.checked_sub(1)?;
            let Some(&known) = self.frames.get(at) else { continue };
            let is_thread_start = self.words[at..].starts_with(&THREAD_START);
            let frame = if is_thread_start { Frame::OUTERMOST } else { frame };
            let expected = known.or(self.called.contains(&at).then_some(Frame::EMPTY));
            if expected.is_some_and(|expected| !expected.fits(frame)) {
                return None;
            }
            if known.is_some() {
                continue;
            }
            self.frames[at] = Some(frame);
            reached.push(at);
            let instruction = decode(self.words[at]);
            let next = frame.after(instruction)?;
            if let Instruction::Branch(distance) | Instruction::Jump(Some(distance)) = instruction {
                waiting.extend(at.checked_add_signed(distance).map(|target| (target, next)));
            }
            match instruction {
                Instruction::Call(_) => after_calls.push((at + 1, next)),
                _ if falls_through(instruction) => waiting.push((at + 1, next)),
                _ => {}
            }
        }
        Some(after_calls)
    }

    /// Whether the straight code from `at` saves the link register, or returns without loading it.
    fn begins_function(&self, at: usize) -> bool {
        let verdict = self.words[at..].iter().take(64).find_map(|&word| match decode(word) {
            Instruction::Transfer { loads, registers: [Some(LR), _] | [_, Some(LR)], .. } => {
                Some(!loads)
            }
            Instruction::Call(_) | Instruction::Jump(_) | Instruction::Trap => Some(false),
            Instruction::Return => Some(true),
            _ => None,
        });
        verdict == Some(true)
    }
}

fn falls_through(instruction: Instruction) -> bool {
    !matches!(instruction, Instruction::Jump(_) | Instruction::Return | Instruction::Trap)
}

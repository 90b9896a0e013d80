//! Follows the stack through machine code.
//!
//! The frame is known at every `ret` and at the target of every call. From there it spreads along
//! the control flow, forwards and backwards. Only the edge from a call to the next instruction is
//! in doubt, since the callee may never return: such edges are taken last.

use std::collections::VecDeque;

use cairn_ebpf::unwind::Register;

use super::frame::Frame;
use super::instruction::{CALLEE_SAVED, Effect, Flow, Instruction, bit};

/// How many instructions may come before the first one of a prologue.
const PROLOGUE_REACH: usize = 12;

/// Each of a run of instructions with the frame that it starts in, where that can be told.
pub fn frames(code: Vec<Instruction>) -> impl Iterator<Item = (Instruction, Option<Frame>)> {
    let mut graph = Graph::new(code);
    graph.seed();
    graph.spread();
    graph.guess_entries();
    graph.guess_tail_calls();
    graph.code.into_iter().zip(graph.frames)
}

/// Instructions by position, with the frame that each one starts in.
struct Graph {
    code: Vec<Instruction>,
    frames: Vec<Option<Frame>>,
    /// Each jump within the code as `(target, source)`, sorted.
    jumps: Vec<(usize, usize)>,
    /// Instructions whose frames have not yet spread.
    fresh: Vec<usize>,
    /// Calls whose next instruction has a frame.
    returned: VecDeque<usize>,
    /// Calls that have a frame.
    called: VecDeque<usize>,
}

impl Graph {
    fn new(code: Vec<Instruction>) -> Self {
        let mut graph = Self {
            frames: vec![None; code.len()],
            code,
            jumps: Vec::new(),
            fresh: Vec::new(),
            returned: VecDeque::new(),
            called: VecDeque::new(),
        };
        graph.jumps = (0..graph.code.len())
            .filter_map(|source| Some((graph.jump_target(source)?, source)))
            .collect();
        graph.jumps.sort_unstable();
        graph
    }

    fn position(&self, address: u64) -> Option<usize> {
        self.code.binary_search_by_key(&address, |instruction| instruction.address).ok()
    }

    fn jump_target(&self, at: usize) -> Option<usize> {
        match self.code[at].flow {
            Flow::Jump(target) | Flow::Branch(target) => self.position(target),
            _ => None,
        }
    }

    fn set(&mut self, at: usize, frame: Option<Frame>) {
        if let Some(slot @ None) = self.frames.get_mut(at)
            && frame.is_some()
        {
            *slot = frame;
            self.fresh.push(at);
        }
    }

    fn seed(&mut self) {
        for at in 0..self.code.len() {
            let previous = at.checked_sub(1).map(|at| self.code[at].effect);
            let ends_epilogue = match previous {
                Some(Effect::Pop(Some(register))) => bit(register) & CALLEE_SAVED != 0,
                effect => effect == Some(Effect::Leave),
            };
            match self.code[at].flow {
                // The head of a PLT hands two words to the dynamic linker.
                Flow::JumpToImport if previous == Some(Effect::Push(None)) => {
                    self.set(at, Some(Frame::with_words(2)));
                }
                Flow::Return | Flow::JumpToImport => self.set(at, Some(Frame::EMPTY)),
                Flow::Jump(_) | Flow::JumpComputed
                    if ends_epilogue && self.jump_target(at).is_none() =>
                {
                    self.set(at, Some(Frame::EMPTY));
                }
                Flow::Call(Some(target)) => {
                    if let Some(target) = self.position(target) {
                        self.set(target, Some(Frame::EMPTY));
                    }
                }
                _ => {}
            }
        }
    }

    fn spread(&mut self) {
        loop {
            if let Some(at) = self.fresh.pop() {
                self.spread_from(at);
            } else if let Some(call) = self.returned.pop_front() {
                let effect = self.code[call].effect;
                let frame = self.frames[call + 1].and_then(|frame| frame.before(effect));
                self.set(call, frame.filter(|frame| frame.may_call()));
            } else if let Some(call) = self.called.pop_front() {
                if !self.opens_frame(call + 1) && !self.pads_function(call + 1) {
                    let effect = self.code[call].effect;
                    self.set(call + 1, self.frames[call].and_then(|at| at.after(effect)));
                }
            } else {
                return;
            }
        }
    }

    fn spread_from(&mut self, at: usize) {
        let Some(frame) = self.frames[at] else { return };
        let instruction = self.code[at];
        if matches!(instruction.flow, Flow::Call(_)) {
            self.called.push_back(at);
        } else if instruction.flow.falls_through() {
            self.set(at + 1, frame.after(instruction.effect));
        }
        if let Some(target) = self.jump_target(at) {
            self.set(target, Some(frame));
        }

        if let Some(before) = at.checked_sub(1) {
            let previous = self.code[before];
            if matches!(previous.flow, Flow::Call(_)) {
                self.returned.push_back(before);
            } else if previous.flow.falls_through() {
                self.set(before, frame.before(previous.effect));
            }
        }
        let mut jump = self.jumps.partition_point(|&(target, _)| target < at);
        while let Some(&(target, source)) = self.jumps.get(jump)
            && target == at
        {
            self.set(source, Some(frame));
            jump += 1;
        }
    }

    /// Finds the functions that never return and are called only through pointers or from afar.
    fn guess_entries(&mut self) {
        for at in 0..self.code.len() {
            let follows_code = at.checked_sub(1).is_some_and(|before| {
                matches!(self.code[before].flow, Flow::Next | Flow::Branch(_))
            });
            if self.frames[at].is_none() && !follows_code && self.opens_frame(at) {
                self.set(at, Some(Frame::EMPTY));
                self.spread();
            }
        }
    }

    /// Finds the functions that do no more than jump to another.
    fn guess_tail_calls(&mut self) {
        for at in 0..self.code.len() {
            if matches!(self.code[at].flow, Flow::Jump(_) | Flow::JumpComputed)
                && self.jump_target(at).is_none()
            {
                self.set(at, Some(Frame::EMPTY));
                self.spread();
            }
        }
    }

    /// Whether there is padding at `at` that does not align a loop.
    fn pads_function(&self, at: usize) -> bool {
        let padding = self.code.iter().skip(at);
        let len = padding.take_while(|it| it.flow == Flow::Padding).count();
        let is_loop = self.jumps.binary_search_by_key(&(at + len), |jump| jump.0);
        len > 0 && is_loop.is_err()
    }

    /// Whether the code at `at` reads like the start of a function.
    fn opens_frame(&self, at: usize) -> bool {
        let mut straight = (self.code.iter().skip(at).take(PROLOGUE_REACH))
            .take_while(|instruction| matches!(instruction.flow, Flow::Next | Flow::Padding));
        let opens = straight.find_map(|instruction| match instruction.effect {
            Effect::Push(register) => Some(register.is_some_and(|it| bit(it) & CALLEE_SAVED != 0)),
            Effect::Assign { to: Register::SP, from, add } => Some(from == Register::SP && add < 0),
            Effect::Assign { to, .. } => (bit(to) & CALLEE_SAVED != 0).then_some(false),
            Effect::Write(registers) => {
                (registers & (CALLEE_SAVED | bit(Register::SP)) != 0).then_some(false)
            }
            Effect::Pop(_) | Effect::Leave => Some(false),
        });
        opens == Some(true)
    }
}

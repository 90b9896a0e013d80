//! What is known of a frame at one instruction.

use cairn_ebpf::unwind::aarch64::{Cfa, Rule, Saved};

use super::instruction::{FP, Instruction, LR, SP};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Frame {
    /// How far `sp` is below the frame's address, and how far `fp` is.
    sp_depth: Option<i32>,
    fp_depth: Option<i32>,
    lr: Saved,
    fp: Saved,
    is_outermost: bool,
}

impl Frame {
    pub const EMPTY: Self = Self {
        sp_depth: Some(0),
        fp_depth: None,
        lr: Saved::Unchanged,
        fp: Saved::Unchanged,
        is_outermost: false,
    };

    pub const OUTERMOST: Self = Self { is_outermost: true, ..Self::EMPTY };

    pub fn rule(self) -> Rule {
        let cfa = self.sp_depth.map(Cfa::Sp).or(self.fp_depth.map(Cfa::Fp));
        // A function cannot use `x20` before it has a frame to save it in.
        let x20 = if self.sp_depth == Some(0) { Saved::Unchanged } else { Saved::Lost };
        match cfa {
            _ if self.is_outermost => Rule::Outermost,
            Some(cfa) if self.lr != Saved::Lost => {
                Rule::Frame { cfa, lr: self.lr, fp: self.fp, x20 }
            }
            _ => Rule::FramePointer,
        }
    }

    /// Whether one instruction could be reached in both frames.
    pub fn fits(self, other: Self) -> bool {
        let depths = self.sp_depth.zip(other.sp_depth);
        self.is_outermost || other.is_outermost || depths.is_none_or(|(own, other)| own == other)
    }

    /// `None` if no function would run `instruction` in this frame.
    pub fn after(mut self, instruction: Instruction) -> Option<Self> {
        match instruction {
            _ if self.is_outermost => {}
            Instruction::ClearLinkRegister if self == Self::EMPTY => self.is_outermost = true,
            Instruction::ClearLinkRegister => self.overwrite(LR, None),
            Instruction::Add { to, from, amount } => {
                let depth = match from {
                    SP => self.sp_depth,
                    FP => self.fp_depth,
                    _ => None,
                };
                self.overwrite(to, depth.and_then(|depth| depth.checked_sub(amount)));
            }
            Instruction::Overwrite(register) => self.overwrite(register, None),
            Instruction::Transfer { loads, registers, offset, change } => {
                for (register, offset) in registers.into_iter().zip([offset, offset + 8]) {
                    let slot = self.sp_depth.and_then(|depth| offset.checked_sub(depth));
                    self.transfer(loads, register, slot)?;
                }
                self.sp_depth = self.sp_depth.and_then(|depth| depth.checked_sub(change));
            }
            Instruction::Call(_) if self.lr == Saved::Unchanged => return None,
            Instruction::Return if !self.fits(Self::EMPTY) => return None,
            _ => {}
        }
        self.sp_depth.is_none_or(|depth| depth >= 0).then_some(self)
    }

    fn transfer(&mut self, loads: bool, register: Option<u32>, slot: Option<i32>) -> Option<()> {
        let (saved, register) = match register {
            Some(FP) => (&mut self.fp, FP),
            Some(LR) => (&mut self.lr, LR),
            _ => return Some(()),
        };
        match (loads, *saved, slot) {
            // Nothing that a function keeps is above its frame.
            (true, Saved::Unchanged, Some(0..)) if register == LR => return None,
            (false, Saved::Unchanged, Some(slot @ ..0)) => *saved = Saved::AtCfa(slot),
            (true, Saved::AtCfa(at), slot) if slot.is_none_or(|slot| slot == at) => {
                *saved = Saved::Unchanged;
                self.fp_depth.take_if(|_| register == FP);
            }
            (true, ..) => self.overwrite(register, None),
            _ => {}
        }
        Some(())
    }

    /// `depth` is that of the register's new value, if it points into the frame.
    fn overwrite(&mut self, register: u32, depth: Option<i32>) {
        let lose = |saved: &mut Saved| {
            if *saved == Saved::Unchanged {
                *saved = Saved::Lost;
            }
        };
        match register {
            SP => self.sp_depth = depth,
            FP => {
                self.fp_depth = depth;
                lose(&mut self.fp);
            }
            LR => lose(&mut self.lr),
            _ => {}
        }
    }
}

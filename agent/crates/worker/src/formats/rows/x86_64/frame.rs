//! The shape of a frame, and how one instruction changes it.

use cairn_ebpf::unwind::{Cfa, Register, ReturnAddress, Rule, Saved};

use super::instruction::{Effect, bit};

const SP: Register = Register::SP;
const BP: Register = Register::BP;

/// The first half of `leave`. The second is `pop rbp`.
const RESET_STACK: Effect = Effect::Assign { to: SP, from: BP, add: 0 };

/// A frame whose CFA is `base + offset`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Frame {
    base: Register,
    offset: i32,
    bp: Saved,
    bx: Saved,
}

impl Frame {
    /// At a function's first instruction, and at its `ret`.
    pub const EMPTY: Self = Self::with_words(0);

    /// A frame with `words` pushed below the return address, and no register saved.
    pub const fn with_words(words: i32) -> Self {
        Self { base: SP, offset: 8 + 8 * words, bp: Saved::Unchanged, bx: Saved::Unchanged }
    }

    pub fn rule(self) -> Rule {
        Rule::Frame {
            cfa: Cfa::Offset { base: self.base, offset: self.offset },
            return_address: ReturnAddress::OnStack,
            bp: self.bp,
            bx: self.bx,
        }
    }

    /// Whether the ABI, which wants the stack aligned, lets this frame make a call.
    pub fn may_call(self) -> bool {
        self.base != SP || self.offset % 16 == 0
    }

    /// The frame that `effect` turns into this one.
    pub fn before(mut self, effect: Effect) -> Option<Self> {
        match effect {
            Effect::Leave => return self.before(Effect::Pop(Some(BP)))?.before(RESET_STACK),
            Effect::Assign { to, from, add } if to == self.base => {
                self.lose(bit(to));
                (self.base, self.offset) = (from, self.offset.checked_add(add)?);
            }
            Effect::Pop(register) if self.base == SP && register != Some(SP) => {
                self.offset = self.offset.checked_add(8)?;
                self.change(register, Saved::Unchanged, self.top());
            }
            Effect::Push(register) if self.base == SP => {
                self.change(register, self.top(), Saved::Unchanged);
                self.offset -= 8;
            }
            // With the depth unknown, this may or may not be the push that saved the register.
            Effect::Push(Some(Register::BX)) => self.bx = Saved::Lost,
            _ => self.overwrite(effect)?,
        }
        self.checked()
    }

    /// The frame that `effect` turns this one into.
    pub fn after(mut self, effect: Effect) -> Option<Self> {
        let linked = self.offset == 16 && self.bp == Saved::AtCfa(-16);
        match effect {
            Effect::Leave => return self.after(RESET_STACK)?.after(Effect::Pop(Some(BP))),
            Effect::Assign { to: BP, from: SP, add: 0 } if linked && self.base == SP => {
                self.base = BP
            }
            Effect::Pop(Some(BP)) if linked && self.base == BP => {
                (self.base, self.offset, self.bp) = (SP, 8, Saved::Unchanged);
            }
            Effect::Assign { to, from, add } if to == self.base && from == to => {
                self.lose(bit(to));
                self.offset = self.offset.checked_sub(add)?;
            }
            Effect::Push(register) if self.base == SP => {
                self.offset = self.offset.checked_add(8)?;
                self.change(register, Saved::Unchanged, self.top());
            }
            Effect::Pop(register) if self.base == SP => {
                self.overwrite(effect)?;
                self.change(register, self.top(), Saved::Unchanged);
                self.offset -= 8;
            }
            _ => self.overwrite(effect)?,
        }
        self.checked()
    }

    /// The word at `rsp`, in a frame that is based on it.
    fn top(self) -> Saved {
        i16::try_from(-self.offset).map_or(Saved::Lost, Saved::AtCfa)
    }

    fn change(&mut self, register: Option<Register>, from: Saved, to: Saved) {
        match register {
            Some(BP) if self.bp == from && from != Saved::Lost => self.bp = to,
            Some(Register::BX) if self.bx == from && from != Saved::Lost => self.bx = to,
            _ => {}
        }
    }

    /// Allows for an effect that is not followed. Fails if it changes the base.
    fn overwrite(&mut self, effect: Effect) -> Option<()> {
        let written = match effect {
            Effect::Assign { to, .. } | Effect::Pop(Some(to)) => bit(to),
            Effect::Write(registers) => registers,
            Effect::Push(_) | Effect::Pop(None) | Effect::Leave => 0,
        };
        self.lose(written);
        (written & bit(self.base) == 0).then_some(())
    }

    fn lose(&mut self, written: u16) {
        for register in [BP, Register::BX] {
            if written & bit(register) != 0 {
                self.change(Some(register), Saved::Unchanged, Saved::Lost);
            }
        }
    }

    /// Nothing is kept below `rsp`.
    fn checked(mut self) -> Option<Self> {
        if self.base != SP {
            return Some(self);
        }
        let depth = (self.offset >= 8).then_some(self.offset)?;
        for saved in [&mut self.bp, &mut self.bx] {
            if matches!(*saved, Saved::AtCfa(slot) if i32::from(slot) < -depth) {
                *saved = Saved::Lost;
            }
        }
        Some(self)
    }
}

use bytemuck::{Pod, Zeroable};

use super::Register;

/// How to get from a frame to its caller.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Rule {
    /// The file has a rule here that none of the others can express.
    Unsupported,
    /// The file has no rule here, and the code shows no sign of keeping a frame pointer.
    Missing,
    /// The file could not be read, so its rules are not known.
    Unreadable,
    /// There is no caller: this is where the thread began.
    Outermost,
    /// `ip = *(rbp + 8)`, `rsp = rbp + 16`, `rbp = *rbp`, if `rbp` is just above `rsp`. The rule for
    /// code that has no other.
    FramePointer,
    /// Every register is in the `ucontext_t` at `rsp`. The rule for a signal's return trampoline.
    Signal,
    /// `rsp = cfa`, and the other registers as given.
    Frame { cfa: Cfa, return_address: ReturnAddress, bp: Saved, bx: Saved },
}

/// The canonical frame address: the stack pointer before the call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Cfa {
    /// `base + offset`
    Offset { base: Register, offset: i32 },
    /// `*(base + 8 * index + offset) + addend`
    Stored { base: Register, index: Option<Register>, offset: i32, addend: i16 },
    /// `rsp + 8`, or `rsp + 16` where `ip % 16 >= pushed_at`: a PLT stub pushes one word.
    Plt { pushed_at: u8 },
    /// The goroutine's stack pointer, which Go's `asmcgocall` notes at `rsp + note`, plus `offset`.
    Goroutine { note: u8, offset: i32 },
}

/// Where a frame keeps its return address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ReturnAddress {
    /// `*(cfa - 8)`
    OnStack,
    /// The same, in code that makes no call. A return address that points just behind such code is
    /// the start of the next function, and was put there by hand as the base of a coroutine's stack.
    OfLeaf,
    /// In a register, as in `vfork`.
    In(Register),
}

/// Where a frame keeps its caller's value of a register.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Saved {
    /// Still in the register.
    Unchanged,
    /// Nowhere that a rule can express.
    Lost,
    /// `*(cfa + offset)`
    AtCfa(i16),
    /// `*(rbp + offset)`, in a frame that realigned its stack.
    AtBp(i16),
}

/// A [`Rule`] as a map holds it. Every bit pattern is some rule.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct PackedRule {
    kind: u8,
    base: u8,
    index: u8,
    return_register: u8,
    offset: i32,
    addend: i16,
    bp_offset: i16,
    bx_offset: i16,
    bp_kind: u8,
    bx_kind: u8,
}

const UNSUPPORTED: u8 = 0;
const UNREADABLE: u8 = 1;
const OUTERMOST: u8 = 2;
const FRAME_POINTER: u8 = 3;
const SIGNAL: u8 = 4;
const CFA_OFFSET: u8 = 5;
const CFA_STORED: u8 = 6;
const CFA_PLT: u8 = 7;
const CFA_GOROUTINE: u8 = 8;
const MISSING: u8 = 9;
const NO_REGISTER: u8 = u8::MAX;
const OF_LEAF: u8 = NO_REGISTER - 1;

impl Rule {
    #[inline(always)]
    pub fn pack(self) -> PackedRule {
        let bare = |kind| PackedRule { kind, ..PackedRule::zeroed() };
        match self {
            Self::Unsupported => bare(UNSUPPORTED),
            Self::Missing => bare(MISSING),
            Self::Unreadable => bare(UNREADABLE),
            Self::Outermost => bare(OUTERMOST),
            Self::FramePointer => bare(FRAME_POINTER),
            Self::Signal => bare(SIGNAL),
            Self::Frame { cfa, return_address, bp, bx } => {
                let mut packed = match cfa {
                    Cfa::Offset { base, offset } => {
                        PackedRule { base: base.dwarf(), offset, ..bare(CFA_OFFSET) }
                    }
                    Cfa::Stored { base, index, offset, addend } => PackedRule {
                        base: base.dwarf(),
                        index: index.map_or(NO_REGISTER, Register::dwarf),
                        offset,
                        addend,
                        ..bare(CFA_STORED)
                    },
                    Cfa::Plt { pushed_at } => PackedRule { index: pushed_at, ..bare(CFA_PLT) },
                    Cfa::Goroutine { note, offset } => {
                        PackedRule { index: note, offset, ..bare(CFA_GOROUTINE) }
                    }
                };
                packed.return_register = match return_address {
                    ReturnAddress::OnStack => NO_REGISTER,
                    ReturnAddress::OfLeaf => OF_LEAF,
                    ReturnAddress::In(register) => register.dwarf(),
                };
                (packed.bp_kind, packed.bp_offset) = bp.pack();
                (packed.bx_kind, packed.bx_offset) = bx.pack();
                packed
            }
        }
    }
}

impl PackedRule {
    #[inline(always)]
    pub fn is_unreadable(&self) -> bool {
        self.kind == UNREADABLE
    }

    #[inline(always)]
    pub(super) fn makes_no_call(&self) -> bool {
        self.kind == SIGNAL || self.return_register == OF_LEAF
    }

    #[inline(always)]
    pub fn is_frame_pointer(&self) -> bool {
        self.kind == FRAME_POINTER
    }

    #[inline(always)]
    pub fn unpack(&self) -> Rule {
        match self.kind {
            CFA_OFFSET..=CFA_GOROUTINE => Rule::Frame {
                cfa: self.cfa(),
                return_address: self.return_address(),
                bp: self.bp(),
                bx: self.bx(),
            },
            MISSING => Rule::Missing,
            UNREADABLE => Rule::Unreadable,
            OUTERMOST => Rule::Outermost,
            FRAME_POINTER => Rule::FramePointer,
            SIGNAL => Rule::Signal,
            _ => Rule::Unsupported,
        }
    }

    // The step unpacks each part of a frame's rule just as it matches on it. In a whole `Rule`, the
    // fields that a variant lacks hold whatever the compiler had at hand, which may be a pointer,
    // and the verifier refuses arithmetic on those.

    #[inline(always)]
    pub(super) fn cfa(&self) -> Cfa {
        let (base, offset) = (Register::from_low_bits(self.base), self.offset);
        match self.kind {
            CFA_OFFSET => Cfa::Offset { base, offset },
            CFA_STORED => {
                let index =
                    (self.index != NO_REGISTER).then_some(Register::from_low_bits(self.index));
                Cfa::Stored { base, index, offset, addend: self.addend }
            }
            CFA_PLT => Cfa::Plt { pushed_at: self.index },
            _ => Cfa::Goroutine { note: self.index, offset },
        }
    }

    #[inline(always)]
    pub(super) fn return_address(&self) -> ReturnAddress {
        match self.return_register {
            NO_REGISTER => ReturnAddress::OnStack,
            OF_LEAF => ReturnAddress::OfLeaf,
            bits => ReturnAddress::In(Register::from_low_bits(bits)),
        }
    }

    #[inline(always)]
    pub(super) fn bp(&self) -> Saved {
        Saved::unpack(self.bp_kind, self.bp_offset)
    }

    #[inline(always)]
    pub(super) fn bx(&self) -> Saved {
        Saved::unpack(self.bx_kind, self.bx_offset)
    }
}

impl Saved {
    fn pack(self) -> (u8, i16) {
        match self {
            Self::Unchanged => (0, 0),
            Self::AtCfa(offset) => (1, offset),
            Self::AtBp(offset) => (2, offset),
            Self::Lost => (3, 0),
        }
    }

    #[inline(always)]
    fn unpack(kind: u8, offset: i16) -> Self {
        match kind {
            0 => Self::Unchanged,
            1 => Self::AtCfa(offset),
            2 => Self::AtBp(offset),
            _ => Self::Lost,
        }
    }
}

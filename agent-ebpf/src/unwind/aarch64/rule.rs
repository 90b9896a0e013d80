use bytemuck::{Pod, Zeroable};

/// How to get from a frame to its caller.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Rule {
    /// The file has a rule here that none of the others can express.
    Unsupported,
    /// The file could not be read, so its rules are not known.
    Unreadable,
    /// There is no caller: this is where the thread began.
    Outermost,
    /// `ip = *(fp + 8)`, `fp = *fp`, if `fp` is just above `sp`. The rule for code that has no other.
    FramePointer,
    /// The same wherever `fp` is, in Go's functions that go on with another stack.
    SwitchedStack,
    /// The registers are in the kernel's `rt_sigframe` at `sp`.
    Signal,
    /// `sp = cfa`, and the return address is the caller's `lr`.
    ///
    /// No rule needs `x20`, but a VM's code may keep a stack of its own there while it calls C.
    Frame { cfa: Cfa, lr: Saved, fp: Saved, x20: Saved },
}

/// The canonical frame address: the stack pointer at the call. Each has its distance from a base.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Cfa {
    Sp(i32),
    Fp(i32),
    /// The base is the goroutine's stack pointer, as Go's `asmcgocall` notes it on the system stack.
    Goroutine(i32),
}

/// Where a frame keeps its caller's value of a register.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Saved {
    /// Still in the register.
    Unchanged,
    /// Nowhere that a rule can express.
    Lost,
    /// `*(cfa + offset)`
    AtCfa(i32),
}

/// A [`Rule`] as a map holds it. Every bit pattern is some rule.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct PackedRule {
    kind: u8,
    lr_kind: u8,
    fp_kind: u8,
    /// In words from `lr_offset`, since a function saves its registers together.
    x20: i8,
    offset: i32,
    lr_offset: i32,
    fp_offset: i32,
}

const UNSUPPORTED: u8 = 0;
const UNREADABLE: u8 = 1;
const OUTERMOST: u8 = 2;
const FRAME_POINTER: u8 = 3;
const SIGNAL: u8 = 4;
const CFA_SP: u8 = 5;
const CFA_FP: u8 = 6;
const CFA_GOROUTINE: u8 = 7;
const SWITCHED_STACK: u8 = 8;

impl Rule {
    /// The rule at a function's first instruction, and throughout a leaf that has no frame.
    pub const LEAF: Self = Self::Frame {
        cfa: Cfa::Sp(0),
        lr: Saved::Unchanged,
        fp: Saved::Unchanged,
        x20: Saved::Unchanged,
    };

    #[inline(always)]
    pub fn pack(self) -> PackedRule {
        let bare = |kind| PackedRule { kind, ..PackedRule::zeroed() };
        match self {
            Self::Unsupported => bare(UNSUPPORTED),
            Self::Unreadable => bare(UNREADABLE),
            Self::Outermost => bare(OUTERMOST),
            Self::FramePointer => bare(FRAME_POINTER),
            Self::SwitchedStack => bare(SWITCHED_STACK),
            Self::Signal => bare(SIGNAL),
            Self::Frame { cfa, lr, fp, x20 } => {
                let (kind, offset) = match cfa {
                    Cfa::Sp(offset) => (CFA_SP, offset),
                    Cfa::Fp(offset) => (CFA_FP, offset),
                    Cfa::Goroutine(offset) => (CFA_GOROUTINE, offset),
                };
                let ((lr_kind, lr_offset), (fp_kind, fp_offset)) = (lr.pack(), fp.pack());
                let x20 = x20.pack_near(lr_offset);
                PackedRule { kind, lr_kind, fp_kind, x20, offset, lr_offset, fp_offset }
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
    pub fn is_signal(&self) -> bool {
        self.kind == SIGNAL
    }

    #[inline(always)]
    pub fn is_frame_pointer(&self) -> bool {
        self.kind == FRAME_POINTER
    }

    #[inline(always)]
    pub fn unpack(&self) -> Rule {
        let cfa = match self.kind {
            CFA_SP => Cfa::Sp(self.offset),
            CFA_FP => Cfa::Fp(self.offset),
            CFA_GOROUTINE => Cfa::Goroutine(self.offset),
            UNREADABLE => return Rule::Unreadable,
            OUTERMOST => return Rule::Outermost,
            FRAME_POINTER => return Rule::FramePointer,
            SWITCHED_STACK => return Rule::SwitchedStack,
            SIGNAL => return Rule::Signal,
            _ => return Rule::Unsupported,
        };
        Rule::Frame { cfa, lr: self.lr(), fp: self.fp(), x20: self.x20() }
    }

    #[inline(always)]
    pub(super) fn lr(&self) -> Saved {
        Saved::unpack(self.lr_kind, self.lr_offset)
    }

    #[inline(always)]
    pub(super) fn fp(&self) -> Saved {
        Saved::unpack(self.fp_kind, self.fp_offset)
    }

    #[inline(always)]
    pub(super) fn x20(&self) -> Saved {
        Saved::unpack_near(self.x20, self.lr().pack().1)
    }
}

impl Saved {
    #[inline(always)]
    fn pack(self) -> (u8, i32) {
        match self {
            Self::Unchanged => (0, 0),
            Self::AtCfa(offset) => (1, offset),
            Self::Lost => (2, 0),
        }
    }

    #[inline(always)]
    fn unpack(kind: u8, offset: i32) -> Self {
        match kind {
            0 => Self::Unchanged,
            1 => Self::AtCfa(offset),
            _ => Self::Lost,
        }
    }

    /// A slot that is too far from `base` is lost.
    fn pack_near(self, base: i32) -> i8 {
        match self {
            Self::Unchanged => 0,
            Self::AtCfa(offset) if offset != base && offset.wrapping_sub(base) % 8 == 0 => {
                (offset.wrapping_sub(base) / 8).try_into().unwrap_or(i8::MIN)
            }
            _ => i8::MIN,
        }
    }

    #[inline(always)]
    fn unpack_near(words: i8, base: i32) -> Self {
        match words {
            0 => Self::Unchanged,
            i8::MIN => Self::Lost,
            _ => Self::AtCfa(base.wrapping_add(8 * i32::from(words))),
        }
    }
}

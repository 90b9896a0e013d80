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
    Frame { cfa: Cfa, lr: Saved, fp: Saved },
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
    kind: u16,
    lr_kind: u8,
    fp_kind: u8,
    offset: i32,
    lr_offset: i32,
    fp_offset: i32,
}

const UNSUPPORTED: u16 = 0;
const UNREADABLE: u16 = 1;
const OUTERMOST: u16 = 2;
const FRAME_POINTER: u16 = 3;
const SIGNAL: u16 = 4;
const CFA_SP: u16 = 5;
const CFA_FP: u16 = 6;
const CFA_GOROUTINE: u16 = 7;
const SWITCHED_STACK: u16 = 8;

impl Rule {
    /// The rule at a function's first instruction, and throughout a leaf that has no frame.
    pub const LEAF: Self =
        Self::Frame { cfa: Cfa::Sp(0), lr: Saved::Unchanged, fp: Saved::Unchanged };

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
            Self::Frame { cfa, lr, fp } => {
                let (kind, offset) = match cfa {
                    Cfa::Sp(offset) => (CFA_SP, offset),
                    Cfa::Fp(offset) => (CFA_FP, offset),
                    Cfa::Goroutine(offset) => (CFA_GOROUTINE, offset),
                };
                let ((lr_kind, lr_offset), (fp_kind, fp_offset)) = (lr.pack(), fp.pack());
                PackedRule { kind, lr_kind, fp_kind, offset, lr_offset, fp_offset }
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
        Rule::Frame {
            cfa,
            lr: Saved::unpack(self.lr_kind, self.lr_offset),
            fp: Saved::unpack(self.fp_kind, self.fp_offset),
        }
    }
}

impl Saved {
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
}

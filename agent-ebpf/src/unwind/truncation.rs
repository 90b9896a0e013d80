/// Why a stack was cut short.
#[repr(u8)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Truncation {
    /// The stack has more frames than a profile may hold.
    Depth = 1,
    /// Code with no unwind rules has no usable frame pointer either.
    NoRules,
    /// The file describes the frame in a way that no rule can express.
    UnsupportedRule,
    /// The rule needs a register whose value in this frame is not known.
    LostRegister,
    /// The stack's memory is not resident, or a rule led outside it.
    UnreadableStack,
    /// The file that holds the code could not be opened or parsed.
    UnreadableFile,
    /// The code at an address was changing, or a record about it was lost.
    UnknownCode,
    /// A cold sample needed more of the stack than was copied.
    StackCopy,
    /// The budget for cold samples was spent.
    ColdBudget,
    /// The ring for cold samples was full.
    ColdRing,
    /// A cold sample could wait no longer for its files.
    Backlog,
    /// The process is a 32-bit one.
    Compat,
    /// The return address of the interrupted frame is zero, so its rule is probably wrong.
    NullReturn,
    /// A VM's frame was not as its layout says, as while it is being built or deoptimised.
    VmFrame,
    /// The older frames of a virtual thread are on the heap.
    VirtualThread,
}

impl Truncation {
    pub const ALL: [Self; 15] = [
        Self::Depth,
        Self::NoRules,
        Self::UnsupportedRule,
        Self::LostRegister,
        Self::UnreadableStack,
        Self::UnreadableFile,
        Self::UnknownCode,
        Self::StackCopy,
        Self::ColdBudget,
        Self::ColdRing,
        Self::Backlog,
        Self::Compat,
        Self::NullReturn,
        Self::VmFrame,
        Self::VirtualThread,
    ];

    /// The reason as it stands in `[truncated: REASON]` and in metrics.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Depth => "depth",
            Self::NoRules => "no_rules",
            Self::UnsupportedRule => "unsupported_rule",
            Self::LostRegister => "lost_register",
            Self::UnreadableStack => "unreadable_stack",
            Self::UnreadableFile => "unreadable_file",
            Self::UnknownCode => "unknown_code",
            Self::StackCopy => "stack_copy",
            Self::ColdBudget => "cold_budget",
            Self::ColdRing => "cold_ring",
            Self::Backlog => "backlog",
            Self::Compat => "32_bit",
            Self::NullReturn => "null_return",
            Self::VmFrame => "vm_frame",
            Self::VirtualThread => "virtual_thread",
        }
    }

    /// The inverse of `as u8`.
    pub fn from_code(code: u8) -> Option<Self> {
        Self::ALL.into_iter().find(|&reason| reason as u8 == code)
    }
}

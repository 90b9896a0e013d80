//! What probes need to know of an instruction, on either architecture.

pub struct Instruction {
    pub bytes: u64,
    pub flow: Flow,
    /// Whether the kernel emulates it under a probe. It must single-step any other, at several
    /// times the cost.
    pub is_emulated: bool,
    /// Whether it leaves the first three arguments and the stack pointer as they are.
    pub keeps_arguments: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flow {
    Next,
    Call,
    Return,
    /// To that address, or to the next instruction.
    Branch(u64),
    Jump(u64),
    /// To the address that is stored at this one.
    JumpThrough(u64),
    /// A jump to somewhere unknown, or a trap.
    Stop,
}

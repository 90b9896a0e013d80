//! Decodes machine code into what it does to control flow and to the registers of a frame.

use cairn_ebpf::unwind::Register;
use iced_x86::{
    Decoder, DecoderOptions, FlowControl, InstructionInfoFactory, InstructionInfoOptions, Mnemonic,
    OpAccess, OpKind,
};

/// Functions are aligned to at most this many bytes.
const MAX_PADDING: usize = 64;

#[derive(Clone, Copy, Debug)]
pub struct Instruction {
    pub address: u64,
    pub end: u64,
    pub flow: Flow,
    pub effect: Effect,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flow {
    Next,
    /// A no-op, which may stand between functions.
    Padding,
    /// A call, with its target if that is fixed.
    Call(Option<u64>),
    Branch(u64),
    Jump(u64),
    /// A jump through a fixed pointer, which leads to another function.
    JumpToImport,
    /// A jump through a `switch` table, or a tail call through a pointer.
    JumpComputed,
    Return,
    /// A trap, or bytes that are not an instruction.
    Stop,
}

impl Flow {
    pub fn falls_through(self) -> bool {
        matches!(self, Self::Next | Self::Padding | Self::Call(_) | Self::Branch(_))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    /// `to = from + add`
    Assign {
        to: Register,
        from: Register,
        add: i32,
    },
    Push(Option<Register>),
    Pop(Option<Register>),
    Leave,
    /// Any other change, with one bit for each register that it writes.
    Write(u16),
}

impl Effect {
    /// Whether it sets `rsp` to something other than a fixed distance from where it was.
    pub fn replaces_stack_pointer(self) -> bool {
        match self {
            Self::Assign { to, from, .. } => to == Register::SP && from != to,
            Self::Write(registers) => registers & bit(Register::SP) != 0,
            Self::Push(_) | Self::Pop(_) | Self::Leave => false,
        }
    }
}

/// `rbx`, `rbp` and `r12` to `r15`.
pub const CALLEE_SAVED: u16 = 0xf048;

pub fn bit(register: Register) -> u16 {
    1 << register.dwarf()
}

/// Whether `code` is nothing but what linkers put between functions.
pub fn is_padding(mut code: &[u8]) -> bool {
    /// The forms of `nop` that assemblers align with, without their prefixes, and `int3`.
    const FILLERS: [&[u8]; 7] = [
        b"\x90",
        b"\xcc",
        b"\x0f\x1f\x00",
        b"\x0f\x1f\x40\x00",
        b"\x0f\x1f\x44\x00\x00",
        b"\x0f\x1f\x80\x00\x00\x00\x00",
        b"\x0f\x1f\x84\x00\x00\x00\x00\x00",
    ];
    while (1..MAX_PADDING).contains(&code.len()) {
        let prefixes = code.iter().take_while(|byte| matches!(byte, 0x66 | 0x2e)).count();
        match FILLERS.iter().find_map(|filler| code[prefixes..].strip_prefix(*filler)) {
            Some(rest) => code = rest,
            None => return false,
        }
    }
    code.is_empty()
}

pub fn decode(code: &[u8], address: u64) -> impl Iterator<Item = Instruction> {
    let mut decoder = Decoder::with_ip(64, code, address, DecoderOptions::NONE);
    let mut factory = InstructionInfoFactory::new();
    std::iter::from_fn(move || {
        let start = decoder.position();
        // Zeros fill the space between sections. An odd one must not swallow the next opcode.
        let zeros = code.get(start..)?.iter().take_while(|&&byte| byte == 0);
        let zeros = zeros.count();
        let address = address + start as u64;
        if zeros > 1 {
            decoder.set_position(start + zeros).ok()?;
            decoder.set_ip(address + zeros as u64);
            return Some(Instruction {
                address,
                end: decoder.ip(),
                flow: Flow::Stop,
                effect: Effect::Write(0),
            });
        }
        let raw = decoder.can_decode().then(|| decoder.decode())?;
        let flow = flow(&raw);
        let effect = match flow {
            Flow::Next => tracked_effect(&raw).unwrap_or_else(|| writes(&raw, &mut factory)),
            Flow::Call(_) => Effect::Write(!(CALLEE_SAVED | bit(Register::SP))),
            _ => Effect::Write(0),
        };
        Some(Instruction { address, end: raw.next_ip(), flow, effect })
    })
}

fn flow(raw: &iced_x86::Instruction) -> Flow {
    match (raw.mnemonic(), raw.flow_control()) {
        (Mnemonic::Nop, _) => Flow::Padding,
        (Mnemonic::Hlt, _) => Flow::Stop,
        (Mnemonic::Ret, _) => Flow::Return,
        (Mnemonic::Syscall, _) => Flow::Next,
        (_, FlowControl::Next | FlowControl::XbeginXabortXend) => Flow::Next,
        (_, FlowControl::Call) => Flow::Call(Some(raw.near_branch_target())),
        (_, FlowControl::IndirectCall) => Flow::Call(None),
        (_, FlowControl::ConditionalBranch) => Flow::Branch(raw.near_branch_target()),
        (_, FlowControl::UnconditionalBranch) => Flow::Jump(raw.near_branch_target()),
        (_, FlowControl::IndirectBranch) if raw.is_ip_rel_memory_operand() => Flow::JumpToImport,
        (_, FlowControl::IndirectBranch) => Flow::JumpComputed,
        _ => Flow::Stop,
    }
}

fn tracked_effect(raw: &iced_x86::Instruction) -> Option<Effect> {
    let operand = |number| match raw.op_kind(number) {
        OpKind::Register => general(raw.op_register(number)),
        _ => None,
    };
    let immediate = || i32::try_from(raw.try_immediate(1).ok()?.cast_signed()).ok();
    let (from, add) = match raw.mnemonic() {
        Mnemonic::Push | Mnemonic::Pushfq if raw.stack_pointer_increment() == -8 => {
            return Some(Effect::Push(operand(0)));
        }
        Mnemonic::Pop | Mnemonic::Popfq if raw.stack_pointer_increment() == 8 => {
            return Some(Effect::Pop(operand(0)));
        }
        Mnemonic::Leave => return Some(Effect::Leave),
        Mnemonic::Mov => (operand(1)?, 0),
        Mnemonic::Add => (operand(0)?, immediate()?),
        Mnemonic::Sub => (operand(0)?, immediate()?.checked_neg()?),
        Mnemonic::Lea if raw.memory_index() == iced_x86::Register::None => {
            (general(raw.memory_base())?, raw.memory_displacement32().cast_signed())
        }
        _ => return None,
    };
    let to = operand(0)?;
    Some(Effect::Assign { to, from, add })
}

fn writes(raw: &iced_x86::Instruction, factory: &mut InstructionInfoFactory) -> Effect {
    let info = factory.info_options(raw, InstructionInfoOptions::NO_MEMORY_USAGE);
    let written = info
        .used_registers()
        .iter()
        .filter(|used| !matches!(used.access(), OpAccess::Read | OpAccess::CondRead))
        .filter_map(|used| general(used.register().full_register()));
    Effect::Write(written.fold(0, |all, register| all | bit(register)))
}

fn general(register: iced_x86::Register) -> Option<Register> {
    /// By the number that encodes the register in an instruction.
    const DWARF: [u16; 16] = [0, 2, 1, 3, 7, 6, 4, 5, 8, 9, 10, 11, 12, 13, 14, 15];
    let number = register.is_gpr64().then(|| register.number())?;
    Register::from_dwarf(*DWARF.get(number)?)
}

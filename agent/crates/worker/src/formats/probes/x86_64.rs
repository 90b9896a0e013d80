//! What probes need to know of an x86-64 instruction.

use iced_x86::{Code, Decoder, FlowControl, InstructionInfoFactory, Mnemonic, OpAccess, Register};

use super::instruction::{Flow, Instruction};

const ARGUMENTS: [Register; 4] = [Register::RDI, Register::RSI, Register::RDX, Register::RSP];

pub fn decode(bytes: &[u8], address: u64) -> Option<Instruction> {
    let decoded = Decoder::with_ip(64, bytes, address, 0).decode();
    // Zeros decode too, but no compiler emits that instruction.
    if decoded.is_invalid() || bytes.starts_with(&[0, 0]) {
        return None;
    }
    let flow = match decoded.flow_control() {
        FlowControl::Next | FlowControl::XbeginXabortXend => Flow::Next,
        FlowControl::Call | FlowControl::IndirectCall => Flow::Call,
        FlowControl::Return => Flow::Return,
        FlowControl::ConditionalBranch => Flow::Branch(decoded.near_branch_target()),
        FlowControl::UnconditionalBranch => Flow::Jump(decoded.near_branch_target()),
        FlowControl::IndirectBranch if decoded.is_ip_rel_memory_operand() => {
            Flow::JumpThrough(decoded.ip_rel_memory_address())
        }
        _ => Flow::Stop,
    };
    let is_emulated = matches!(flow, Flow::Branch(_) | Flow::Jump(_))
        || matches!(decoded.code(), Code::Push_r64 | Code::Call_rel32_64)
        || decoded.mnemonic() == Mnemonic::Nop && decoded.len() == 1;
    let mut factory = InstructionInfoFactory::new();
    let keeps_arguments = factory.info(&decoded).used_registers().iter().all(|used| {
        matches!(used.access(), OpAccess::Read | OpAccess::CondRead | OpAccess::NoMemAccess)
            || !ARGUMENTS.contains(&used.register().full_register())
    });
    Some(Instruction { bytes: decoded.len() as u64, flow, is_emulated, keeps_arguments })
}

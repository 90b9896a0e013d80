//! Rules for x86-64, from DWARF, from Go's tables and from the code itself.

mod dwarf;
mod frame;
mod go;
mod graph;
mod infer;
mod instruction;

pub use dwarf::translate;
pub use go::describe_go;
pub use infer::infer;
pub use instruction::is_padding;

pub const MACHINE: object::elf::Machine = object::elf::EM_X86_64;

/// The length of the `rt_sigreturn` call that `code` starts with, if it does.
fn signal_return(code: &[u8]) -> Option<u64> {
    const MOV_RAX: &[u8] = b"\x48\xc7\xc0\x0f\0\0\0\x0f\x05";
    const MOV_EAX: &[u8] = b"\xb8\x0f\0\0\0\x0f\x05";
    [MOV_RAX, MOV_EAX].into_iter().find(|call| code.starts_with(call)).map(|call| call.len() as u64)
}

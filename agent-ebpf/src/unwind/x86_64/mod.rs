//! Registers, rules and the step for x86-64.

mod calls;
mod registers;
mod rule;
mod step;
#[cfg(test)]
mod tests;

pub use calls::{call_target, ends_in_call};
pub use registers::{Register, Registers};
pub use rule::{Cfa, PackedRule, ReturnAddress, Rule, Saved};
pub use step::{drop_jit_padding, saved_registers_rule, step, trampoline_rule};

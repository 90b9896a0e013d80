//! Registers, rules and the step for x86-64.

mod registers;
mod rule;
mod step;
#[cfg(test)]
mod tests;

pub use registers::{Register, Registers};
pub use rule::{Cfa, PackedRule, ReturnAddress, Rule, Saved};
pub use step::{step, trampoline_rule};

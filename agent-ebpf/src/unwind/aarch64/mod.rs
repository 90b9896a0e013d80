//! Registers, rules and the step for arm64.

mod registers;
mod rule;
mod step;
#[cfg(test)]
mod tests;

pub use registers::Registers;
pub use rule::{Cfa, PackedRule, Rule, Saved};
pub use step::{step, trampoline_rule};

//! The agent's half of unwinding.

pub mod chunk;

//! Turns profiles into bytes. Nothing here reads a clock or a file.

pub mod folded;
pub mod pprof;
pub mod svg;
#[cfg(test)]
mod tests;

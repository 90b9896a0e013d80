//! Parsers for the files that workloads map. They do no I/O and trust nothing that they read.

pub mod go;
pub mod rows;

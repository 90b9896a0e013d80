//! Turns addresses into names.

pub mod kernel;

//! What Cairn's BPF programs and its agent share: the layout of every map and record, and the
//! unwind step.
//!
//! This crate is a part of the `cairn` binary. It is not an interface for other programs.

#![cfg_attr(not(test), no_std)]
#![doc(hidden)]

pub mod unwind;

//! `cairn top`.

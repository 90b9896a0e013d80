//! `cairn diff`.

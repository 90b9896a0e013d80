//! `cairn check`.

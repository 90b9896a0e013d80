//! One module for each command. They drive the stages, and no stage knows of them.

pub mod check;
pub mod diff;
pub mod files;
pub mod maps;
pub mod record;
pub mod report;
pub mod target;
pub mod top;

//! One module for each command. They drive the stages, and no stage knows of them.

pub mod check;
pub mod daemon;
pub mod diff;
pub mod maps;
pub mod record;
pub mod subject;
pub mod top;

//! Installs what the tasks need, where it is missing.

pub mod apt;
mod conda;
pub mod go;
pub mod rust;

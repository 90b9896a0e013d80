//! Installs what the tasks need, where it is missing.

pub mod apt;
pub mod conda;
pub mod cross;
pub mod go;
pub mod npm;
pub mod publishers;
pub mod released;
pub mod runtimes;
pub mod rust;

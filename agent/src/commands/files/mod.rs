//! The profiles that commands read and write.

mod destinations;
mod format;
mod input;
mod output;
#[cfg(test)]
mod tests;

pub use destinations::Destinations;
pub use format::Format;
pub use input::Input;
pub use output::{Output, endless_patience};

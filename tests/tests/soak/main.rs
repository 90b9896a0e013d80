//! What takes too long for the suite. Run by `cargo xtask soak`.

mod recovery;
mod storm;

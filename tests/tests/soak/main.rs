//! What takes too long for the suite. Run by `cargo xtask soak`.

mod applications;
mod delivery;
mod recovery;
mod storm;

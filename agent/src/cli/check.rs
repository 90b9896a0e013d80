//! The flags of `cairn check`.

use clap::Args;

use super::run::Run;

#[derive(Debug, Args)]
pub struct Check {
    /// Print the findings as JSON
    #[arg(long)]
    pub json: bool,
    #[command(flatten)]
    pub daemon: Run,
}

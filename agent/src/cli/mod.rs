//! The command line.

mod args;
mod log;

use std::io::{self, Write};
use std::process::ExitCode;

use crate::record;
use args::Command;

/// Runs the command that the process's arguments name. Call it on the main thread, before any
/// other thread exists.
pub fn main() -> ExitCode {
    execute(Command::from_process()).unwrap_or_else(|error| {
        // There is nowhere left to report that stderr is closed.
        let _ = writeln!(io::stderr(), "cairn: {error:#}");
        ExitCode::FAILURE
    })
}

fn execute(command: Command) -> anyhow::Result<ExitCode> {
    match command {
        Command::Run(flags) => {
            let config = flags.resolve()?;
            log::init(config.log)?;
            anyhow::bail!("the daemon is not built yet")
        }
        Command::Record(flags) => {
            let (config, request) = flags.resolve()?;
            log::init(config.log)?;
            record::record(&config, &request)
        }
    }
}

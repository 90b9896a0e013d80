//! The command line.

mod command;
mod common;
mod log;
mod maps;
mod record;
mod run;
mod sampling;
mod targets;
#[cfg(test)]
mod tests;

use std::env;
use std::io::{self, Write};
use std::process::ExitCode;

use crate::{daemon, worker};
use command::Command;

/// Runs the command that the process's arguments name. Call it on the main thread, before any
/// other thread exists.
pub fn main() -> ExitCode {
    if env::args_os().nth(1).is_some_and(|word| word == worker::SUBCOMMAND) {
        return worker::main();
    }
    abort_on_panic();
    execute(Command::from_process()).unwrap_or_else(|error| {
        // There is nowhere left to report that stderr is closed.
        let _ = writeln!(io::stderr(), "cairn: {error:#}");
        ExitCode::FAILURE
    })
}

/// The stages wait for one another, so one that has died would leave the rest running to no end.
/// Exiting takes everything out of the kernel, and lets a supervisor start afresh.
fn abort_on_panic() {
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        std::process::abort();
    }));
}

fn execute(command: Command) -> anyhow::Result<ExitCode> {
    match command {
        Command::Run(flags) => {
            let config = flags.resolve()?;
            log::init(config.log)?;
            daemon::run(&config, flags.into_source()).map(|()| ExitCode::SUCCESS)
        }
        Command::Maps(flags) => {
            let (config, request) = flags.resolve()?;
            log::init(config.log)?;
            crate::maps::maps(&config, &request)
        }
        Command::Record(flags) => {
            let (config, request) = flags.resolve()?;
            log::init(config.log)?;
            crate::record::record(&config, &request)
        }
    }
}

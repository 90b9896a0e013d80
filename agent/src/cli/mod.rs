//! The command line.

mod check;
mod command;
mod common;
mod diff;
mod log;
mod manual;
mod maps;
mod record;
mod report;
mod run;
mod sampling;
mod targets;
#[cfg(test)]
mod tests;
mod top;

use std::env;
use std::process::ExitCode;

use cairn_worker as worker;
use cairn_worker::heap;
use clap::CommandFactory;

use crate::commands::target::Target;
use crate::commands::top::Transcript;
use crate::profiler::{kernel, runtimes};
use crate::{capabilities, commands, daemon, log_queue};
use command::Command;

/// Runs the command that the process's arguments name. Call it on the main thread, before any
/// other thread exists.
pub fn main() -> ExitCode {
    heap::configure();
    if env::args_os().nth(1).is_some_and(|word| word == worker::SUBCOMMAND) {
        return worker::main(runtimes::detect);
    }
    abort_on_panic();
    let command = Command::from_process();
    let common = command.common().cloned();
    let status = execute(command).unwrap_or_else(|error| {
        log::fatal(&error, || common.map(|flags| flags.log()).unwrap_or_default());
        ExitCode::FAILURE
    });
    kernel::settle_probes();
    log_queue::finish();
    status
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

/// A command that Cairn launches must get the privileges that it would have had without Cairn.
fn drop_capabilities(target: &Target) -> anyhow::Result<()> {
    if matches!(target, Target::Command(..)) { Ok(()) } else { drop_unused_capabilities() }
}

fn drop_unused_capabilities() -> anyhow::Result<()> {
    // This takes a capability that is about to go. The profiler tries again, and reports a failure.
    _ = kernel::preflight::allow_locked_memory();
    capabilities::drop_unused()
}

fn execute(command: Command) -> anyhow::Result<ExitCode> {
    match command {
        Command::Run(flags) => {
            let config = flags.resolve()?;
            let once_bound = || {
                drop_unused_capabilities()?;
                Ok(log::init(config.log)?)
            };
            daemon::run(&config, flags.into_source(), once_bound).map(|()| ExitCode::SUCCESS)
        }
        Command::Maps(flags) => {
            let (config, request) = flags.resolve()?;
            drop_capabilities(&request.target)?;
            log::init(config.log)?;
            commands::maps::maps(&config, &request)
        }
        Command::Record(flags) => {
            let (config, request) = flags.resolve()?;
            drop_capabilities(&request.target)?;
            log::init(config.log)?;
            commands::record::record(&config, &request)
        }
        Command::Top(flags) => {
            let (config, request) = flags.resolve()?;
            drop_capabilities(&request.target)?;
            let transcript = Transcript::default();
            let writer = transcript.clone();
            log::init_with(config.log, move || writer.clone())?;
            commands::top::top(&config, &request, &transcript)
        }
        Command::Report(flags) => {
            commands::report::report(&flags.request()).map(|()| ExitCode::SUCCESS)
        }
        Command::Diff(flags) => commands::diff::diff(&flags.request()),
        Command::Check(flags) => {
            let config = flags.daemon.resolve();
            log::init(
                config.as_ref().map_or_else(|_| flags.daemon.common.log(), |config| config.log),
            )?;
            commands::check::check(config, flags.json)
        }
        Command::Completions(flags) => flags.print(Command::command()).map(|()| ExitCode::SUCCESS),
        Command::Man(flags) => flags.write(Command::command()).map(|()| ExitCode::SUCCESS),
    }
}

//! The processes that touch workloads' files, so that the agent never has to.
//!
//! The *opener* may open any file, and parses none: it makes the calls that a hung file system never
//! returns from. The *parser* can open nothing, and reads the files that the opener sends it.

#![doc(hidden)]

mod aliases;
mod archive;
pub mod channel;
pub mod chunk;
mod confine;
mod dwarf;
pub mod formats;
pub mod fuzz;
pub mod heap;
mod image;
mod itanium;
mod naming;
mod opener;
mod parser;
mod path_calls;
mod plt;
pub mod procfs;
pub mod protocol;
mod resolver;
mod symbolizer;
mod system_calls;
#[cfg(test)]
mod tests;
mod text;

use std::io;
use std::os::fd::AsFd;
use std::process::ExitCode;

use channel::Channel;
pub use confine::keep_capabilities;
pub use image::{Detect, FunctionAround};

/// The first argument that makes the `cairn` binary a worker.
pub const SUBCOMMAND: &str = "worker";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// Only with `may_write` can it create and remove other users' files, and use their sockets.
    Opener {
        may_write: bool,
    },
    Parser {
        memory_bytes: u64,
    },
}

impl Role {
    /// What follows [`SUBCOMMAND`] on the command line.
    pub fn arguments(self) -> Vec<String> {
        match self {
            Self::Opener { may_write } => vec!["opener".to_owned(), may_write.to_string()],
            Self::Parser { memory_bytes } => vec!["parser".to_owned(), memory_bytes.to_string()],
        }
    }

    fn from_command_line() -> Option<Self> {
        let mut arguments = std::env::args_os().skip(2);
        match arguments.next()?.to_str()? {
            "opener" => Some(Self::Opener { may_write: arguments.next()?.to_str()?.parse().ok()? }),
            "parser" => {
                Some(Self::Parser { memory_bytes: arguments.next()?.to_str()?.parse().ok()? })
            }
            _ => None,
        }
    }
}

/// Serves the agent on the socket that is standard input. Call it before any file is opened.
pub fn main(detect: Detect) -> ExitCode {
    let Some(role) = Role::from_command_line() else {
        eprintln!("cairn: `cairn worker` is for Cairn's own use; see `cairn --help`");
        return ExitCode::from(2);
    };
    match serve(role, detect) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("cairn: the worker stopped: {error}");
            ExitCode::FAILURE
        }
    }
}

fn serve(role: Role, detect: Detect) -> io::Result<()> {
    let confined = confine::enter(role);
    let channel = Channel::from(io::stdin().as_fd().try_clone_to_owned()?);
    heap::release_code();
    let parser = confined.and_then(|()| {
        let Role::Parser { .. } = role else { return Ok(None) };
        let memory = parser::Memory::new()?;
        system_calls::restrict().map_err(io::Error::other).map(|()| Some(memory))
    });
    let ready: protocol::Ready = parser.as_ref().map(drop).map_err(io::Error::to_string);
    channel.send(&ready, &[])?;
    match parser? {
        Some(memory) => parser::serve(&channel, detect, memory),
        None => opener::serve(&channel),
    }
}

//! The processes that touch workloads' files, so that the agent never has to.
//!
//! The *opener* keeps the agent's privileges and reads nothing: it makes the calls that a hung file
//! system never returns from. The *parser* has no privileges, and reads what the opener hands it.

mod aliases;
pub(crate) mod channel;
mod confine;
mod image;
mod namer;
mod opener;
mod parser;
mod plt;
pub(crate) mod protocol;
mod resolver;
#[cfg(test)]
mod tests;
mod text;

use std::io;
use std::os::fd::AsFd;
use std::process::ExitCode;

use channel::Channel;

/// The first argument that makes the `cairn` binary a worker.
pub const SUBCOMMAND: &str = "worker";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    Opener,
    Parser { memory_bytes: u64 },
}

impl Role {
    /// What follows [`SUBCOMMAND`] on the command line.
    pub(crate) fn arguments(self) -> Vec<String> {
        match self {
            Self::Opener => vec!["opener".to_owned()],
            Self::Parser { memory_bytes } => vec!["parser".to_owned(), memory_bytes.to_string()],
        }
    }

    fn from_command_line() -> Option<Self> {
        let mut arguments = std::env::args_os().skip(2);
        match arguments.next()?.to_str()? {
            "opener" => Some(Self::Opener),
            "parser" => {
                Some(Self::Parser { memory_bytes: arguments.next()?.to_str()?.parse().ok()? })
            }
            _ => None,
        }
    }
}

/// Serves the agent on the socket that is standard input. Call it before any file is opened.
pub fn main() -> ExitCode {
    let Some(role) = Role::from_command_line() else {
        eprintln!("cairn: `cairn worker` is for Cairn's own use; see `cairn --help`");
        return ExitCode::from(2);
    };
    match serve(role) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("cairn: the worker stopped: {error}");
            ExitCode::FAILURE
        }
    }
}

fn serve(role: Role) -> io::Result<()> {
    confine::enter(role)?;
    let channel = Channel::from(io::stdin().as_fd().try_clone_to_owned()?);
    channel.send(&protocol::Ready, &[])?;
    match role {
        Role::Opener => opener::serve(&channel),
        Role::Parser { .. } => parser::serve(&channel),
    }
}

/// Makes the test binary answer to [`SUBCOMMAND`] as `cairn` does, before the harness starts.
#[cfg(test)]
#[used]
#[unsafe(link_section = ".init_array")]
static SERVE_IN_TESTS: extern "C" fn() = {
    extern "C" fn serve_if_asked() {
        if std::env::args_os().nth(1).is_some_and(|a| a == SUBCOMMAND) {
            std::process::exit(i32::from(main() != ExitCode::SUCCESS));
        }
    }
    serve_if_asked
};

/// Does what a parser does with a file, but for what blazesym would.
#[cfg(any(test, fuzzing))]
pub fn fuzz(bytes: &[u8]) {
    use crate::formats::rows::RowSource;
    use crate::units::FileOffset;
    use crate::unwind::chunk::ChunkIndex;

    let offsets = (0..8).map(|eighth| FileOffset(bytes.len() as u64 * eighth / 8));
    crate::runtimes::Runtime::detect(bytes, |at| Some(at..FileOffset(at.0.saturating_add(64))));
    if let Ok(rows) = RowSource::parse(bytes) {
        for offset in offsets.clone() {
            rows.chunk(bytes, ChunkIndex::containing(offset));
            rows.function_start(bytes, offset);
        }
    }
    if let Ok(elf) = image::Elf::parse(bytes) {
        let (plt, aliases) = (plt::Plt::default(), aliases::Aliases::new(&elf));
        for at in offsets.filter_map(|offset| image::linked_address(&elf, offset)) {
            plt.target(&elf, at);
            aliases.covering(&elf, at);
        }
    }
}

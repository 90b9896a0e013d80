//! `cairn completions` and `cairn man`, made from the definition of the command line.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, anyhow};
use cairn_profile::text::cause;
use clap::{Args, Command};
use clap_complete::Shell;
use clap_mangen::Man;

use crate::console;

#[derive(Debug, Args)]
pub struct Completions {
    /// The shell to complete in
    shell: Shell,
}

#[derive(Debug, Args)]
pub struct Manual {
    /// The command whose page to print [default: the overview]
    command: Option<String>,
    /// Write every page to this directory
    #[arg(long, value_name = "DIR", conflicts_with = "command")]
    output_dir: Option<PathBuf>,
}

impl Completions {
    pub fn print(&self, mut cairn: Command) -> anyhow::Result<()> {
        // The generator panics if it cannot write.
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut cairn, "cairn", &mut script);
        console::print(script).map(drop).context("cannot write the completions")
    }
}

impl Manual {
    pub fn write(&self, cairn: Command) -> anyhow::Result<()> {
        let mut overview = cairn.disable_help_subcommand(true).propagate_version(true);
        if let Some(directory) = &self.output_dir {
            let written = fs::create_dir_all(directory);
            return written.and_then(|()| clap_mangen::generate_to(overview, directory)).map_err(
                |error| {
                    let (directory, cause) = (directory.display(), cause(&error));
                    anyhow!("cannot write to {directory}: {cause}; choose a writable directory")
                },
            );
        }
        overview.build();
        let command = match &self.command {
            None => &overview,
            Some(name) => (overview.find_subcommand(name)).with_context(|| {
                format!("there is no command {name:?}; `cairn --help` lists them")
            })?,
        };
        let mut page = Vec::new();
        Man::new(command.clone()).render(&mut page)?;
        console::print(page).map(drop).context("cannot write the page")
    }
}

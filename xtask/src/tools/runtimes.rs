//! conda-forge's builds of each runtime, which the tests run beside the system's.

use std::path::PathBuf;

use anyhow::Result;

use super::conda;
use crate::vm::debian;

pub struct Runtime {
    /// Lists the programs for the tests.
    pub variable: &'static str,
    folder: &'static str,
    /// With micromamba's flags.
    package: &'static str,
    program: &'static str,
    /// Oldest first.
    versions: &'static [&'static str],
    /// Those of them that every run of the tests has.
    usual: &'static [&'static str],
}

#[derive(Clone, Copy, PartialEq)]
pub enum Versions {
    Usual,
    All,
}

pub const ALL: [Runtime; 8] = [DOTNET, DOTNET_SDK, ERLANG, JAVA, NODE, PERL, PHP, RUBY];

const DOTNET: Runtime = Runtime {
    variable: "CAIRN_TEST_DOTNETS",
    folder: "dotnet",
    package: "dotnet-runtime",
    program: "lib/dotnet/dotnet",
    versions: &["6", "7", "8", "9", "10"],
    usual: &["8", "10"],
};
/// For its compiler.
const DOTNET_SDK: Runtime = Runtime {
    variable: "CAIRN_TEST_DOTNET_SDK",
    folder: "dotnet-sdk",
    package: "dotnet-sdk",
    versions: &["8"],
    usual: &["8"],
    ..DOTNET
};
const ERLANG: Runtime = Runtime {
    variable: "CAIRN_TEST_ERLANGS",
    folder: "erlang",
    package: "erlang",
    program: "bin/erl",
    versions: &["26", "27", "28"],
    usual: &["28"],
};
/// Those with long-term support. Their dependencies are for graphics.
const JAVA: Runtime = Runtime {
    variable: "CAIRN_TEST_JAVAS",
    folder: "jdk",
    package: "--no-deps openjdk",
    program: "bin/java",
    versions: &["8", "11", "17", "21", "25"],
    usual: &["25"],
};
const NODE: Runtime = Runtime {
    variable: "CAIRN_TEST_NODES",
    folder: "node",
    package: "nodejs",
    program: "bin/node",
    versions: &["18", "20", "22", "24", "26"],
    usual: &["26"],
};
pub const PERL: Runtime = Runtime {
    variable: "CAIRN_TEST_PERLS",
    folder: "perl",
    package: "perl",
    program: "bin/perl",
    versions: &["5.32", "5.44"],
    usual: &["5.44"],
};
pub const PHP: Runtime = Runtime {
    variable: "CAIRN_TEST_PHPS",
    folder: "php",
    package: "php",
    program: "bin/php",
    versions: &["7.4", "8.0", "8.1", "8.5"],
    usual: &["8.5"],
};
const RUBY: Runtime = Runtime {
    variable: "CAIRN_TEST_RUBIES",
    folder: "ruby",
    package: "ruby",
    program: "bin/ruby",
    versions: &["3.2", "3.3", "3.4", "4.0"],
    usual: &["4.0"],
};

/// Debian's, for the system's Erlang.
pub fn elixir() -> Result<PathBuf> {
    let root = debian::cached("elixir", |into| debian::unpack_with_libraries(&["elixir"], into))?;
    Ok(root.join("usr/lib/elixir/bin/elixir"))
}

impl Runtime {
    /// The folder that it is installed in. `None` without micromamba.
    pub fn install(&self, version: &str) -> Result<Option<PathBuf>> {
        conda::install(
            &format!("{}-{version}", self.folder),
            &format!("{}={version}", self.package),
            self.program,
        )
    }

    /// Each where its links lead, which is where its other tools are.
    pub fn programs(&self, wanted: Versions) -> Result<Vec<PathBuf>> {
        let mut programs = Vec::new();
        for version in if wanted == Versions::All { self.versions } else { self.usual } {
            if let Some(prefix) = self.install(version)? {
                programs.push(prefix.join(self.program).canonicalize()?);
            }
        }
        Ok(programs)
    }
}

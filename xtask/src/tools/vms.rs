//! The JDKs and the releases of Node.js that the tests run, beside the system's.

use std::path::PathBuf;

use anyhow::Result;

use super::conda;

/// Those with long-term support.
const JDKS: [u8; 5] = [8, 11, 17, 21, 25];
const NODES: [u8; 5] = [18, 20, 22, 24, 26];

/// The `java` of each of conda-forge's builds, oldest first. None without micromamba.
pub fn javas() -> Result<Vec<PathBuf>> {
    programs(JDKS.map(|version| {
        let program = if version == 8 { "bin/java" } else { "lib/jvm/bin/java" };
        // Its dependencies are for graphics.
        (format!("jdk-{version}"), format!("--no-deps openjdk={version}"), program)
    }))
}

pub fn nodes() -> Result<Vec<PathBuf>> {
    programs(
        NODES.map(|version| (format!("node-{version}"), format!("nodejs={version}"), "bin/node")),
    )
}

/// Each is a cache folder, its packages, and a program in it.
fn programs(wanted: [(String, String, &str); 5]) -> Result<Vec<PathBuf>> {
    let install = |(folder, packages, program): &(String, String, &str)| {
        Ok(conda::install(folder, packages, program)?.map(|prefix| prefix.join(program)))
    };
    wanted.iter().map(install).filter_map(Result::transpose).collect()
}

//! Checks that a runtime is named only in its own folders, so that adding one touches little else.

use std::process::Command;

use anyhow::{Result, ensure};

use crate::command::Checked;
use crate::paths;

/// By the names of their folders.
const RUNTIMES: [&str; 8] = ["beam", "dotnet", "hotspot", "perl", "php", "python", "ruby", "v8"];

/// Those that also write perf maps, each in a dialect of its own.
const WITH_JIT_FILES: [&str; 3] = ["dotnet", "hotspot", "v8"];

/// Files and folders that may name any runtime.
const ANYWHERE_IN: [&str; 7] = [
    "README.md",
    "docs/",
    "tests/",
    "xtask/",
    "agent-ebpf/objects/",
    "agent/src/config/",
    "deploy/cairn.example.yaml",
];

pub fn check() -> Result<()> {
    for runtime in RUNTIMES {
        let files = Command::new("git")
            .args(["grep", "--untracked", "--ignore-case", "--files-with-matches"])
            // Other words have these names within them.
            .arg(if ["beam", "perl"].contains(&runtime) {
                format!(r"\b{runtime}")
            } else {
                runtime.to_owned()
            })
            .current_dir(paths::workspace())
            .read()?;
        let strays = Vec::from_iter(files.lines().filter(|file| !may_name(runtime, file)));
        ensure!(
            strays.is_empty(),
            "only its own folders and the two lists of runtimes may name {runtime}, but so do:\n{}",
            strays.join("\n")
        );
    }
    Ok(())
}

fn may_name(runtime: &str, file: &str) -> bool {
    let is_list = file == "agent/src/profiler/runtimes/mod.rs"
        || (file.starts_with("agent-ebpf/") && file.ends_with("/runtimes/mod.rs"));
    is_list
        || file.contains(&format!("/runtimes/{runtime}/"))
        || WITH_JIT_FILES.contains(&runtime) && file.contains("/runtimes/jit/")
        || file.contains("/tests/")
        || file.ends_with("/tests.rs")
        || ANYWHERE_IN.iter().any(|start| file.starts_with(start))
}

#[cfg(test)]
mod tests {
    use super::may_name;

    #[test]
    fn shared_code_and_other_runtimes_may_not_name_a_runtime() {
        for (file, may) in [
            ("agent/src/profiler/runtimes/mod.rs", true),
            ("agent/src/profiler/runtimes/python/code.rs", true),
            ("agent-ebpf/src/runtimes/mod.rs", true),
            ("agent/src/profiler/join/tests.rs", true),
            ("agent/src/profiler/runtimes/jit/mod.rs", false),
            ("agent/src/commands/check/runtimes.rs", false),
            ("agent-ebpf/src/programs/sampler.rs", false),
        ] {
            assert_eq!(may_name("python", file), may, "{file}");
        }
    }
}

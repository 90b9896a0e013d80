//! What each runtime with a JIT must be started with, and whether a profile lacks it.

use std::collections::BTreeMap;

use cairn_profile::FrameKind;
use cairn_profile::units::Pid;

/// A process's command line and environment, since each of these runtimes takes flags from both.
pub fn flags_of(pid: Pid) -> String {
    let read = |file| std::fs::read(format!("/proc/{pid}/{file}")).unwrap_or_default();
    String::from_utf8_lossy(&[read("cmdline"), read("environ")].concat()).into()
}

pub struct Needs {
    pub runtime: &'static str,
    executable: &'static str,
    /// How the name of a library that holds it begins.
    library: &'static str,
    pub names: Need,
    pub stacks: Option<Need>,
}

pub struct Need {
    /// One of these is among the flags or variables of a process that has it. `-` stands for `_` too.
    pub signs: &'static [&'static str],
    pub remedy: &'static str,
}

const NEEDS: [Needs; 3] = [
    Needs {
        runtime: "Node.js",
        executable: "node",
        library: "libnode.so",
        names: Need {
            signs: &["--perf-basic-prof", "--perf-prof"],
            remedy: "start it with --perf-basic-prof-only-functions",
        },
        stacks: None,
    },
    Needs {
        runtime: "Java",
        executable: "java",
        library: "libjvm.so",
        names: Need { signs: &[], remedy: "set runtimes.java_attach" },
        stacks: Some(Need {
            signs: &["+PreserveFramePointer"],
            remedy: "start it with -XX:+PreserveFramePointer",
        }),
    },
    Needs {
        runtime: ".NET",
        executable: "dotnet",
        library: "libcoreclr.so",
        names: Need {
            signs: &["PerfMapEnabled="],
            remedy: "start it with DOTNET_PerfMapEnabled=1",
        },
        stacks: None,
    },
];

impl Needs {
    /// Of the runtime in this file.
    pub fn of(path: &str) -> Option<&'static Self> {
        let name = path.rsplit('/').next()?;
        NEEDS.iter().find(|needs| name == needs.executable || name.starts_with(needs.library))
    }
}

/// Finds out from stacks what their runtimes seem to lack.
#[derive(Default)]
pub struct Symptoms {
    runtimes: BTreeMap<&'static str, &'static Needs>,
    /// The samples with generated code, and of those the ones with no name for it, and cut short.
    generated: u64,
    unnamed: u64,
    cut: u64,
}

impl Symptoms {
    /// Each frame is its kind, whether it is named, and its file.
    pub fn add<'a>(
        &mut self,
        frames: impl Iterator<Item = (FrameKind, bool, Option<&'a str>)>,
        is_cut: bool,
        samples: u64,
    ) {
        let (mut is_generated, mut is_named) = (false, false);
        for (kind, named, file) in frames {
            self.runtimes.extend(file.and_then(Needs::of).map(|needs| (needs.runtime, needs)));
            is_generated |= kind == FrameKind::Generated;
            is_named |= kind == FrameKind::Generated && named;
        }
        if is_generated {
            self.generated += samples;
            self.unnamed += samples * u64::from(!is_named);
            self.cut += samples * u64::from(is_cut);
        }
    }

    /// A sentence for each fault that most of the samples in generated code have.
    pub fn hints(&self) -> Vec<String> {
        let mut hints = Vec::new();
        for Needs { runtime, names, stacks, .. } in self.runtimes.values() {
            for (samples, fault, need) in [
                (self.unnamed, "have no names", Some(names)),
                (self.cut, "cut their stacks short", stacks.as_ref()),
            ] {
                if let Some(Need { remedy, .. }) = need.filter(|_| 2 * samples > self.generated) {
                    hints.push(format!("The functions that {runtime} compiles {fault}: {remedy}."));
                }
            }
        }
        hints
    }
}

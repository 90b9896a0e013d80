//! What each runtime with a JIT must be started with, and whether a profile lacks it.

use std::collections::BTreeMap;

use super::formats::is_jitdump;
use crate::profiler::runtimes::Settings;
use crate::profiler::runtimes::runtime::Diagnosis;
use cairn_profile::units::Pid;
use cairn_profile::{FrameKind, Sample};
use std::fs;

/// A process's command line and environment, since each of these runtimes takes flags from both.
pub fn flags_of(pid: Pid) -> String {
    let read = |file| fs::read(format!("/proc/{pid}/{file}")).unwrap_or_default();
    String::from_utf8_lossy(&[read("cmdline"), read("environ")].concat()).into()
}

/// With fewer in generated code, a VM may just not have been read yet.
const MIN_SAMPLES: u64 = 20;

struct Needs {
    runtime: &'static str,
    executable: &'static str,
    /// How the name of a library that holds it begins.
    library: &'static str,
    names: Need,
    stacks: Option<Need>,
    /// Whether Cairn reads its VM, and so needs nothing.
    is_read: fn(&Settings) -> bool,
}

struct Need {
    /// One of these is among the flags or variables of a process that has it. `-` stands for `_` too.
    signs: &'static [&'static str],
    remedy: &'static str,
}

const NEEDS: [Needs; 3] = [
    Needs {
        runtime: "Node.js",
        executable: "node",
        library: "libnode.so",
        names: Need {
            signs: &["--perf-basic-prof", "--perf-prof"],
            remedy: "start it with --perf-basic-prof",
        },
        stacks: None,
        is_read: |settings| settings.node,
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
        is_read: |settings| settings.java,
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
        is_read: |settings| settings.dotnet,
    },
];

impl Needs {
    /// Of the runtime in this file.
    fn of(path: &str) -> Option<&'static Self> {
        let name = path.rsplit('/').next()?;
        NEEDS.iter().find(|needs| name == needs.executable || name.starts_with(needs.library))
    }
}

pub fn diagnose(pid: Pid, file: &str, settings: &Settings) -> Option<Diagnosis> {
    let Needs { runtime, names, stacks, .. } =
        Needs::of(file).filter(|it| !(it.is_read)(settings))?;
    let flags = flags_of(pid).replace('_', "-");
    let lacks = |need: &Need| !need.signs.iter().any(|sign| flags.contains(sign));
    let is_asked = *runtime == "Java" && settings.java_attach;
    let (fault, need) = match stacks {
        Some(stacks) if lacks(stacks) => ("without frame pointers, so its stacks are cut", stacks),
        _ if is_asked || !lacks(names) || is_describing_code(pid) => return None,
        _ => ("with nothing that names its functions", names),
    };
    Some(Diagnosis { runs: format!("{runtime} {fault}"), remedy: need.remedy.to_owned() })
}

/// A process can overwrite its flags, as Node.js does for `process.title`.
fn is_describing_code(pid: Pid) -> bool {
    const EARLY_FILES: usize = 64;
    let descriptors = fs::read_dir(format!("/proc/{pid}/fd")).into_iter().flatten().flatten();
    let mut paths = descriptors.take(EARLY_FILES).filter_map(|it| fs::read_link(it.path()).ok());
    paths.any(|path| is_jitdump(&path) || path.to_string_lossy().starts_with("/tmp/perf-"))
}

/// A sentence for each fault that most of the samples in generated code have.
pub fn hints(samples: &[Sample]) -> Vec<String> {
    let (mut generated, mut unnamed, mut cut) = (0, 0, 0);
    // Where a VM is read, only the first few samples have code that it has generated.
    let is_read = |sample: &&Sample| {
        sample.stack.functions_leaf_first().any(|it| it.kind == FrameKind::Interpreted)
    };
    let pid = |sample: &Sample| sample.attributes.process.pid;
    let read = foldhash::HashSet::from_iter(samples.iter().filter(is_read).map(pid));
    for sample in samples.iter().filter(|sample| !read.contains(&pid(sample))) {
        let functions = sample.stack.functions_leaf_first();
        let is_named =
            functions.filter(|it| it.kind == FrameKind::Generated).map(|it| it.named).max();
        generated += sample.count * u64::from(is_named.is_some());
        unnamed += sample.count * u64::from(is_named == Some(false));
        cut += sample.count * u64::from(is_named.and(sample.attributes.truncation).is_some());
    }
    let locations =
        samples.iter().filter(|_| generated >= MIN_SAMPLES).flat_map(|it| it.stack.leaf_first());
    let modules = foldhash::HashSet::from_iter(locations.filter_map(|it| it.module.as_ref()));
    let runtimes = modules.into_iter().filter_map(|module| Needs::of(&module.path));

    let mut hints = Vec::new();
    for (runtime, needs) in BTreeMap::from_iter(runtimes.map(|needs| (needs.runtime, needs))) {
        for (samples, fault, need) in [
            (unnamed, "have no names", Some(&needs.names)),
            (cut, "cut their stacks short", needs.stacks.as_ref()),
        ] {
            if let Some(Need { remedy, .. }) = need.filter(|_| 2 * samples > generated) {
                hints.push(format!("The functions that {runtime} compiles {fault}: {remedy}."));
            }
        }
    }
    hints
}

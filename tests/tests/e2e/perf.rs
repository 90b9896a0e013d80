//! Cairn beside `perf record`, on real programs: at once, at different frequencies.
//!
//! The two spell many names differently (aliases, demangling), so a function of perf's is paired
//! with the name that Cairn gives to the addresses at which perf saw it.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};

use anyhow::{Context, Result, ensure};
use cairn_tests::elf::hex;
use cairn_tests::pace::eventually;
use cairn_tests::profile::{Profile, Sample};
use cairn_tests::record::Recorder;
use cairn_tests::sandbox::Sandbox;
use cairn_tests::shares::{LEAST_PER_FUNCTION, MOST_STANDARD_ERRORS, standard_errors};

const LEAST_SAMPLES: usize = 10_000;

/// Where one sample was taken.
#[derive(Clone)]
struct Leaf {
    file: String,
    offset: u64,
    function: String,
}

fn start_both(sandbox: &Sandbox, command: &[&str]) -> Result<Recorder> {
    let perf = ["perf", "record", "--quiet", "--no-buildid-cache", "--call-graph=fp"];
    let event = ["--event=cpu-clock/max-stack=1/", "--freq=1201", "--"];
    sandbox.start_recording(&[&perf[..], &event, command].concat())
}

fn file_name(path: &str, offset: u64) -> String {
    let in_kernel = offset >> 63 == 1;
    let name = path.rsplit('/').next().filter(|_| !in_kernel);
    name.unwrap_or("kernel").to_owned()
}

/// With call chains, perf prints offsets in files and not addresses.
fn perfs_leaves(sandbox: &Sandbox) -> Result<Vec<Leaf>> {
    let flags = ["--fields=ip,sym,dso", "--max-stack=1", "--no-inline", "--no-demangle"];
    let script = sandbox.run(&[&["perf", "script", "--input=perf.data"], &flags[..]].concat())?;
    let leaf = |line: &str| {
        let (offset, rest) = line.trim().split_once(' ')?;
        let (function, path) = rest.strip_suffix(')')?.rsplit_once(" (")?;
        let offset = hex(offset).ok()?;
        Some(Leaf { file: file_name(path, offset), offset, function: function.into() })
    };
    let lines = script.lines().filter(|line| !line.trim().is_empty());
    lines.map(|line| leaf(line).with_context(|| format!("perf printed {line:?}"))).collect()
}

/// The kernel closes a task's events before it frees the task's memory.
fn is_hidden_from_perf(sample: &Sample) -> bool {
    sample.has_chain(&["do_exit", "exit_mm"])
}

fn cairns_leaves(profile: &Profile) -> Vec<Leaf> {
    let mut leaves = Vec::new();
    for sample in profile
        .samples
        .iter()
        .filter(|sample| !sample.label("process").starts_with("perf"))
        .filter(|sample| !is_hidden_from_perf(sample))
    {
        if let Some(frame) = sample.frames.iter().find(|frame| !frame.inlined) {
            let file = file_name(frame.path(), frame.offset);
            let leaf = Leaf { file, offset: frame.offset, function: frame.function.clone() };
            leaves.extend(vec![leaf; sample.count as usize]);
        }
    }
    leaves
}

/// Offsets by file and function, the commonest function first.
fn by_function<'a>(leaves: impl Iterator<Item = &'a Leaf>) -> Vec<((&'a str, &'a str), Vec<u64>)> {
    let mut functions = HashMap::<_, Vec<u64>>::new();
    for leaf in leaves {
        functions.entry((&*leaf.file, &*leaf.function)).or_default().push(leaf.offset);
    }
    let mut functions = Vec::from_iter(functions);
    functions.sort_by_key(|(name, offsets)| (Reverse(offsets.len()), *name));
    functions
}

fn compare(sandbox: &Sandbox, recorder: Recorder) -> Result<()> {
    let cairn = cairns_leaves(&recorder.finish()?.profile);
    let perf = perfs_leaves(sandbox)?;
    println!("\nperf took {} samples and Cairn {}", perf.len(), cairn.len());
    ensure!(perf.len().min(cairn.len()) >= LEAST_SAMPLES, "too few samples");
    println!("  perf   Cairn  errors  {:40}  Cairn's name", "perf's name");

    let (mut compared, mut apart) = (0, 0);
    let named = perf.iter().filter(|leaf| leaf.function != "[unknown]");
    for ((file, function), offsets) in by_function(named) {
        if offsets.len() < LEAST_PER_FUNCTION {
            break;
        }
        let seen = HashSet::<_>::from_iter(&offsets);
        let in_file = || cairn.iter().filter(|leaf| leaf.file == file);
        let names = by_function(in_file().filter(|leaf| seen.contains(&leaf.offset)));
        let name = names.first().map_or("(no sample)", |((_, name), _)| name);
        let own = in_file().filter(|leaf| leaf.function == name).count();

        let errors = standard_errors((offsets.len(), perf.len()), (own, cairn.len()));
        let percent = |count: usize, all: &[Leaf]| 100.0 * count as f64 / all.len() as f64;
        let (theirs, ours) = (percent(offsets.len(), &perf), percent(own, &cairn));
        println!("{theirs:5.2}%  {ours:5.2}%  {errors:+6.1}  {function:40.40}  {name:.60}");
        compared += 1;
        apart += usize::from(errors.abs() > MOST_STANDARD_ERRORS);
    }
    ensure!(compared > 0, "no function has {LEAST_PER_FUNCTION} samples");
    ensure!(apart == 0, "{apart} of {compared} functions differ");
    Ok(())
}

#[test]
#[ignore = "takes a minute of CPU time; run `cargo xtask compare`"]
fn agrees_on_a_cargo_build() -> Result<()> {
    let sandbox = Sandbox::new()?;
    let manifest = concat!(env!("CARGO_MANIFEST_DIR"), "/../xtask/Cargo.toml");
    let build = [env!("CARGO"), "build", "--offline", "--locked", "--release", "--jobs=1"];
    let folders = ["--manifest-path", manifest, "--target-dir", "target"];
    compare(&sandbox, start_both(&sandbox, &[&build[..], &folders].concat())?)
}

#[test]
#[ignore = "takes a minute of CPU time; run `cargo xtask compare`"]
fn agrees_on_redis_under_its_benchmark() -> Result<()> {
    let sandbox = Sandbox::new()?;
    let server = ["redis-server", "--port", "0", "--unixsocket", "socket", "--save", ""];
    let recorder = start_both(&sandbox, &server)?;
    eventually(|| sandbox.run(&["redis-cli", "-s", "socket", "ping"]))?;
    let load = ["-n", "1500000", "-P", "16", "-r", "100000", "-t", "set,get,incr,hset,zadd"];
    sandbox.run(&[&["redis-benchmark", "-q", "-s", "socket"], &load[..]].concat())?;
    sandbox.run(&["redis-cli", "-s", "socket", "shutdown"])?;
    compare(&sandbox, recorder)
}

//! Cairn beside perf, at once, on real programs of the runtimes whose makers profile with perf.
//!
//! perf's names come from the map that the runtime writes for it, which Cairn is told not to read.

use std::collections::BTreeMap;
use std::fs;

use anyhow::{Context, Result};
use cairn_tests::dotnet;
use cairn_tests::elf::hex;
use cairn_tests::profile::{Profile, Sample};
use cairn_tests::sandbox::Sandbox;
use cairn_tests::shares::{Counts, ensure_agreement};
use cairn_tests::versions;
use cairn_tests::workload::SOURCES;

use crate::erlang;
use crate::scripts::is_interpreted;
use crate::vms::is_whole_and_named;

/// How much of the stack perf copies for each sample.
const STACK_WORDS: usize = 4;
const PERF_RECORD_SAMPLE: u32 = 9;

/// The address of each sample in a `perf.data`, and the top of its stack, which perf does not print.
fn samples(file: &[u8]) -> Result<Vec<(u64, Vec<u64>)>> {
    let words = Vec::from_iter(file.as_chunks().0.iter().map(|&it| u64::from_le_bytes(it)));
    let (start, length) = (words[5] as usize / 8, words[6] as usize / 8);
    let (mut records, mut samples) = (&words[start..start + length], Vec::new());
    while let Some(header) = records.first() {
        let (record, rest) = records.split_at((header >> 48) as usize / 8);
        if *header as u32 == PERF_RECORD_SAMPLE {
            // The copy's true size and the source of the data follow the copy.
            let top: &[u64; STACK_WORDS + 2] = record.last_chunk().context("no stack")?;
            samples.push((record[1], top[..STACK_WORDS].to_vec()));
        }
        records = rest;
    }
    Ok(samples)
}

/// Erlang's modules share code that the map calls `$global::NAME`. Cairn counts it for its callers.
fn is_shared(name: &str) -> bool {
    name.starts_with("$global::")
}

/// Returns Cairn's profile, and perf's samples by the name that the map has for their innermost frame.
fn record_both(
    sandbox: &Sandbox,
    command: &[&str],
    key: fn(&str) -> Option<String>,
) -> Result<(Profile, Counts)> {
    let config = sandbox.write("cairn.yaml", "runtimes: {jit: false}")?;
    let cairn = ["--config", &config, "-F", "2999", "--"];
    let perf = ["perf", "record", "--quiet", "--no-buildid", "--event=cpu-clock:u", "--freq=2503"];
    let copy = format!("--call-graph=dwarf,{}", 8 * STACK_WORDS);
    let keep_map = r#""$@" & wait $!; mv /tmp/perf-$!.map names"#;
    let shell = [&copy, "--", "sh", "-ec", keep_map, "sh"];
    let recorder = sandbox.start_recorder(&[&cairn[..], &perf, &shell, command].concat())?;
    let profile = recorder.finish()?.profile;

    let (names, mut functions) = (sandbox.read(&sandbox.path("names"))?, BTreeMap::new());
    for line in names.lines() {
        if let [start, bytes, name] = Vec::from_iter(line.splitn(3, ' '))[..] {
            let number = |text: &str| hex(text.trim_start_matches("0x"));
            functions.insert(number(start)?, (number(start)? + number(bytes)?, name));
        }
    }
    let name_at = |address: u64| {
        let (_, &(end, name)) = functions.range(..=address).next_back()?;
        (address < end).then_some(name)
    };
    let mut theirs = Counts::new();
    for (address, stack) in samples(&fs::read(sandbox.outside(&sandbox.path("perf.data")))?)? {
        let name = match name_at(address) {
            Some(name) if is_shared(name) => {
                stack.into_iter().filter_map(name_at).find(|name| !is_shared(name))
            }
            name => name,
        };
        if let Some(key) = name.and_then(key) {
            *theirs.entry(key).or_default() += 1;
        }
    }
    Ok((profile, theirs))
}

/// The samples that have interrupted a function in generated code.
fn in_generated_code(profile: &Profile) -> Counts {
    let mut counts = Counts::new();
    for sample in &profile.samples {
        if let Some(leaf) = sample.frames.first().filter(|it| is_interpreted(it)) {
            *counts.entry(leaf.function.clone()).or_default() += sample.count as usize;
        }
    }
    counts
}

/// The map has `void [Assembly] Shop.Cart`1[System.__Canon]::Add(!0)[OptimizedTier1]`.
fn method_of_dotnet(line: &str) -> Option<String> {
    let (before, after) = line.split_once("::").filter(|_| !line.starts_with("stub<"))?;
    let mut depth = 0;
    let without_brackets = String::from_iter(before.chars().filter(|&letter| {
        depth += i32::from(letter == '[') - i32::from(letter == ']');
        depth == 0 && letter != ']'
    }));
    let class = without_brackets.rsplit(' ').next()?;
    Some(format!("{class}.{}", after.split('(').next()?))
}

#[test]
#[ignore = "takes a minute of CPU time; run `cargo xtask compare`"]
fn agrees_on_the_compiler_of_c_sharp() -> Result<()> {
    let sandbox = Sandbox::new()?;
    let sdk = versions::others(dotnet::SDK).pop().context("no SDK of .NET")?;
    // The SDK comes with no large program's source.
    let source = sandbox.read(&format!("{SOURCES}/Spinner.cs"))?;
    for copy in 0..400 {
        let source = source.replace("namespace Shop;", &format!("namespace Shop{copy};"));
        sandbox.write(&format!("{copy}.cs"), source)?;
    }
    let flags = ["-target:library", "-parallel-", "-out:shops.dll", "-recurse:*.cs"];
    let compiler = dotnet::compiler(&sdk, &sdk);
    let command = [&["env", "DOTNET_PerfMapEnabled=3"], &compiler[..], &flags].concat();
    let (profile, theirs) = record_both(&sandbox, &command, method_of_dotnet)?;
    let profile = profile.of_process("dotnet");
    profile.ensure_share("whole and named", 98, is_whole_and_named)?;
    ensure_agreement("perf", &theirs, &in_generated_code(&profile))
}

/// The map has `$lists:reverse/1`.
fn function_of_erlang(line: &str) -> Option<String> {
    let name = line.strip_prefix('$').filter(|name| !name.contains("::"))?;
    Some(name.trim_end_matches("-CodeInfoPrologue").replace('\'', ""))
}

#[test]
#[ignore = "takes a minute of CPU time; run `cargo xtask compare`"]
fn agrees_on_the_compiler_of_erlang_as_it_builds_the_standard_library() -> Result<()> {
    let sandbox = Sandbox::new()?;
    let erl = versions::others(erlang::OTHERS).pop().context("no Erlang")?;
    let script = r#"Library = code:lib_dir(stdlib),
        Options = [binary, {i, Library ++ "/include"}, {i, code:lib_dir(kernel) ++ "/include"}],
        [{ok, _, _} = compile:file(File, Options) || File <- filelib:wildcard(Library ++ "/src/[a-g]*.erl")],
        halt()."#;
    let mut command = vec![erl.as_str(), "+JPperf", "map", "-eval", script];
    command.extend(erlang::FLAGS.split(' '));
    let (profile, theirs) = record_both(&sandbox, &command, function_of_erlang)?;
    let profile = profile.of_process("beam.smp");
    // An Erlang process's stack begins at its own first function.
    let is_whole = |it: &Sample| !it.root().starts_with("[truncated") && !it.has("[unknown]");
    profile.ensure_share("whole and named", 98, is_whole)?;

    ensure_agreement("perf", &theirs, &in_generated_code(&profile))
}

//! Cairn beside perf, at once, on real programs of the runtimes whose makers profile with perf.
//!
//! perf's names come from the map that the runtime writes for it, which Cairn is told not to read.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use cairn_tests::dotnet;
use cairn_tests::elf::hex;
use cairn_tests::profile::{Profile, Sample};
use cairn_tests::sandbox::Sandbox;
use cairn_tests::shares::{
    Counts, LEAST_PER_FUNCTION, MOST_STANDARD_ERRORS, ensure_agreement, standard_errors,
};
use cairn_tests::versions;
use cairn_tests::workload::SOURCES;

use crate::erlang;
use crate::scripts::is_interpreted;
use crate::vms::is_whole_and_named;

/// Returns Cairn's profile, and perf's samples by the name that the map has for their innermost frame.
fn record_both(
    sandbox: &Sandbox,
    command: &[&str],
    key: fn(&str) -> Option<String>,
) -> Result<(Profile, Counts)> {
    let config = sandbox.write("cairn.yaml", "runtimes: {jit: false}")?;
    let cairn = ["--config", &config, "-F", "2999", "--"];
    let perf = ["perf", "record", "--quiet", "--no-buildid", "--event=cpu-clock:u", "--freq=2503"];
    let keep_map = r#""$@" & wait $!; mv /tmp/perf-$!.map names"#;
    let shell = ["--", "sh", "-ec", keep_map, "sh"];
    let recorder = sandbox.start_recorder(&[&cairn[..], &perf, &shell, command].concat())?;
    let profile = recorder.finish()?.profile;

    let (names, mut functions) = (sandbox.read(&sandbox.path("names"))?, BTreeMap::new());
    for line in names.lines() {
        if let [start, bytes, name] = Vec::from_iter(line.splitn(3, ' '))[..] {
            let number = |text: &str| hex(text.trim_start_matches("0x"));
            functions.insert(number(start)?, (number(start)? + number(bytes)?, name));
        }
    }
    let mut theirs = Counts::new();
    for address in sandbox.run(&["perf", "script", "--input=perf.data", "--fields=ip"])?.lines() {
        let address = hex(address.trim())?;
        let function = functions.range(..=address).next_back().filter(|(_, it)| address < it.0);
        if let Some(key) = function.and_then(|(_, (_, name))| key(name)) {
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

const SHARED: &str = "shared code";

/// The map has `$lists:reverse/1`, and `$global::NAME` for code that all modules share.
fn function_of_erlang(line: &str) -> Option<String> {
    let name = line.strip_prefix('$')?;
    if name.contains("::") {
        return Some(SHARED.to_owned());
    }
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
    let (profile, mut theirs) = record_both(&sandbox, &command, function_of_erlang)?;
    let profile = profile.of_process("beam.smp");
    // An Erlang process's stack begins at its own first function.
    let is_whole = |it: &Sample| !it.root().starts_with("[truncated") && !it.has("[unknown]");
    profile.ensure_share("whole and named", 98, is_whole)?;

    // Cairn counts the shared code for its callers, and perf does not know those. So a function may have
    // more samples in Cairn, as long as the shared code accounts for them.
    let ours = in_generated_code(&profile);
    let (all_theirs, all_ours): (usize, usize) = (theirs.values().sum(), ours.values().sum());
    let shared = theirs.remove(SHARED).unwrap_or(0);
    println!("\nperf took {all_theirs} samples, {shared} in shared code, and Cairn {all_ours}");
    theirs.retain(|_, count| *count >= LEAST_PER_FUNCTION);
    let mut surplus = 0;
    for (name, &count) in &theirs {
        let own = ours.get(name).copied().unwrap_or(0);
        let errors = standard_errors((count, all_theirs), (own, all_ours));
        println!("{count:6} {own:6} {errors:+6.1}  {name}");
        ensure!(errors >= -MOST_STANDARD_ERRORS, "{name} has too few samples");
        if errors > MOST_STANDARD_ERRORS {
            surplus += (own * all_theirs / all_ours).saturating_sub(count);
        }
    }
    ensure!(
        theirs.len() >= 5 && surplus <= shared,
        "{} functions have {surplus} more",
        theirs.len()
    );
    Ok(())
}

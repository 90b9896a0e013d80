//! Cairn beside `node --cpu-prof`, at once, on a real program.

use std::collections::{HashMap, HashSet};
use std::env;

use anyhow::{Context, Result};
use cairn_tests::profile::Frame;
use cairn_tests::sandbox::Sandbox;
use cairn_tests::shares::{Counts, ensure_agreement_among};
use cairn_tests::versions;
use serde_json::Value;

use crate::node::{OTHERS, is_function, is_in_javascript};

const PHASE: &str = "checkSourceFile";
const V8_MAX_FRAMES: usize = 255;

#[test]
#[ignore = "takes a minute of CPU time; run `cargo xtask compare`"]
fn agrees_on_the_typescript_compiler_as_it_builds_a_library() -> Result<()> {
    let (sandbox, node) = (Sandbox::new()?, versions::others(OTHERS).pop().context("no Node.js")?);
    let (tsc, library) = (env::var("CAIRN_TEST_TSC")?, env::var("CAIRN_TEST_TS_LIBRARY")?);
    let node = [&node, "--cpu-prof", "--cpu-prof-name=a.json", &tsc];
    let flags =
        ["--strict", "--target", "es2022", "--module", "nodenext", "--outDir", "out", &library];
    // It misses the types of Node.js, and says so.
    let command = [&["sh", "-c", "\"$@\"; test -d out", "sh"], &node[..], &flags].concat();
    let profile = sandbox.record(&command)?.profile.only(is_in_javascript);
    profile.ensure_share("whole and named", 98, crate::vms::is_whole_and_named)?;

    // V8 samples less often while its compilers keep all CPUs busy, as they do at first.
    let (mut theirs, all_theirs) =
        totals(&serde_json::from_str(&sandbox.read(&sandbox.path("a.json"))?)?)?;
    theirs.retain(|_, count| (all_theirs / 5..all_theirs * 4 / 5).contains(count));
    // V8 counts a collection for no function.
    let is_collecting = |it: &Frame| it.function.contains("Heap::CollectGarbage");
    let profile = profile.only(|it| it.has(PHASE) && !it.frames.iter().any(is_collecting));
    let mut ours = Counts::new();
    for sample in &profile.samples {
        let mut depth = 0;
        let seen = sample.frames.iter().filter(|it| is_function(it)).take_while(|it| {
            depth += usize::from(!it.inlined);
            depth <= V8_MAX_FRAMES
        });
        for function in HashSet::<_>::from_iter(seen.map(|it| &it.function)) {
            *ours.entry(function.clone()).or_default() += sample.count as usize;
        }
    }
    ensure_agreement_among("V8", (&theirs, all_theirs), (&ours, profile.count() as usize))
}

/// Each function's samples with its callees', and the number of all, in one phase.
///
/// Its own samples would not do: V8 gives many of those in a builtin to a caller further out.
fn totals(profile: &Value) -> Result<(Counts, usize)> {
    let nodes = profile["nodes"].as_array().context("no nodes")?;
    let mut parents = HashMap::new();
    for node in nodes {
        parents.extend(
            node["children"].as_array().into_iter().flatten().map(|id| (id.as_u64(), node)),
        );
    }
    let (mut totals, mut all) = (Counts::new(), 0);
    for node in nodes {
        let stack =
            std::iter::successors(Some(node), |node| parents.get(&node["id"].as_u64()).copied());
        let frames = stack.map(|node| &node["callFrame"]).filter(|frame| frame["url"] != "");
        let mut names =
            HashSet::<_>::from_iter(frames.filter_map(|frame| frame["functionName"].as_str()));
        let count = node["hitCount"].as_u64().unwrap_or(0) as usize;
        if !names.contains(PHASE) {
            continue;
        }
        all += count;
        names.remove("");
        names.into_iter().for_each(|name| *totals.entry(name.to_owned()).or_default() += count);
    }
    Ok((totals, all))
}

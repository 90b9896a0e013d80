//! Cairn beside async-profiler, at once, on a real program.

use std::env;
use std::path::Path;

use anyhow::{Context, Result};
use cairn_tests::sandbox::Sandbox;
use cairn_tests::shares::{Counts, ensure_agreement, innermost};
use cairn_tests::versions;

use crate::java::{OTHERS, is_in_java, is_method};

#[test]
#[ignore = "takes a minute of CPU time; run `cargo xtask compare`"]
fn agrees_on_javac_as_it_compiles_the_class_library() -> Result<()> {
    let (sandbox, java) = (Sandbox::new()?, versions::others(OTHERS).pop().context("no JDK")?);
    let beside = |name| Path::new(&java).with_file_name(name).display().to_string();
    sandbox.run(&[&beside("jar"), "xf", &beside("../lib/src.zip"), "java.base"])?;
    sandbox.run(&["sh", "-c", "find java.base -name '*.java' >sources"])?;
    sandbox.run(&[&beside("jar"), "xf", &env::var("CAIRN_TEST_ASYNC_PROFILER")?])?;
    let library = sandbox.path("linux-x64/libasyncProfiler.so");
    let profile = sandbox.record(&[
        &beside("javac"),
        // Otherwise neither profiler can tell which inlined call is running.
        "-J-XX:+UnlockDiagnosticVMOptions",
        "-J-XX:+DebugNonSafepoints",
        &format!(
            "-J-agentpath:{library}=start,event=cpu,interval=830us,dot,ann,collapsed,file=theirs"
        ),
        "-nowarn",
        "--patch-module=java.base=java.base",
        "-d",
        "classes",
        "@sources",
    ])?;
    let profile = profile.profile.only(is_in_java);
    profile.ensure_share("whole and named", 98, crate::vms::is_whole_and_named)?;

    let mut theirs = Counts::new();
    for line in sandbox.read(&sandbox.path("theirs"))?.lines() {
        let (stack, count) = line.rsplit_once(' ').context("no count")?;
        // A method has a suffix for how it was compiled.
        let method = |frame: &str| {
            frame.split_once("_[").filter(|it| it.1 != "k]").map(|it| it.0.to_owned())
        };
        if let Some(method) = stack.rsplit(';').find_map(method) {
            *theirs.entry(method).or_default() += count.parse::<usize>()?;
        }
    }
    ensure_agreement(
        "async-profiler",
        &theirs,
        &innermost(&profile, |it| is_method(it).then(|| it.function.clone())),
    )
}

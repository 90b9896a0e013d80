//! A frame's name comes from one function, and from its own workload's files.

use std::fs;

use anyhow::{Result, ensure};
use cairn_tests::colours::actor;
use cairn_tests::pace::{lengthened, scaled};
use cairn_tests::profile::Profile;
use cairn_tests::sandbox::Sandbox;
use cairn_tests::workload::SOURCES;

/// One wrong name among so many fails a test.
const SAMPLES: u64 = 20_000;

fn record_densely(sandbox: &Sandbox, script: &str) -> Result<Profile> {
    Ok(sandbox.record_at(7919, &["sh", "-ec", script])?.profile)
}

#[test]
fn folded_functions_keep_their_own_lines_and_inlined_calls() -> Result<()> {
    let sandbox = Sandbox::new()?;
    let path = format!("{SOURCES}/twins.c");
    let source = fs::read_to_string(&path)?;
    let script = format!(
        r#"for language in c c++; do
            compile="gcc -x $language -O2 -g -ffunction-sections -c {path}"
            $compile -o first.o; $compile -DSECOND -o second.o
            for linker in lld gold mold; do
                link="gcc -fuse-ld=$linker -Wl,--icf=all"
                $link first.o second.o -o twins-$language-$linker-1
                $link second.o first.o -o twins-$language-$linker-2
            done
        done"#
    );
    sandbox.run(&["sh", "-ec", &script])?;
    // Under emulation, a program's start takes as long as 100 ms of its work.
    let milliseconds = lengthened(300, 7);
    let script = format!("for twins in twins-*; do ./$twins {milliseconds}; done");
    let profile = record_densely(&sandbox, &script)?;
    let mut checked = 0;
    for sample in profile.samples.iter().filter(|sample| sample.folded().contains(";turn_")) {
        let frames = sample.frames.iter().skip_while(|frame| !frame.function.starts_with("turn_"));
        let frames = Vec::from_iter(frames.take(2));
        let word = frames[0].function.trim_start_matches("turn_").trim_end_matches("()");
        for frame in frames {
            let line =
                source.lines().nth((frame.line as usize).wrapping_sub(1)).unwrap_or_default();
            let name = frame.function.trim_end_matches("()");
            ensure!(name.ends_with(word) && line.contains(&format!("{name}(void)")), "{sample:?}");
        }
        checked += sample.count;
    }
    ensure!(checked > scaled(SAMPLES), "{checked} samples");
    ensure!(checked * 10 > profile.count() * 9, "{checked} samples of:\n{profile}");
    Ok(())
}

/// Three roots share one stripped file. Two have a debug file for it, of which one is forged.
#[test]
fn a_workloads_debug_file_names_only_its_own_processes() -> Result<()> {
    let sandbox = Sandbox::new()?;
    let full = actor("red").flags(&["-g", "-static", "-Wl,--build-id=0xabcdef"]).build()?;
    let script = format!(
        "strip -o app {full}; objcopy --only-keep-debug {full} true.debug
        sed s/red_work/bad_work/g true.debug >forged.debug
        for root in true forged none; do mkdir -p $root/usr/lib/debug/.build-id/ab; ln app $root/$root; done
        for root in true forged; do mv $root.debug $root/usr/lib/debug/.build-id/ab/cdef.debug; done"
    );
    sandbox.run(&["sh", "-ec", &script])?;
    let mut total = 0;
    for (order, enter) in
        [("forged none true", "unshare --mount chroot"), ("none forged true", "chroot")]
    {
        let script = format!("for root in {order} {order}; do {enter} $root /$root spin 300; done");
        let profile = record_densely(&sandbox, &script)?;
        for (process, name) in [("true", "red_work"), ("forged", "bad_work"), ("none", "")] {
            let own = profile.of_process(process);
            let mut leaves =
                own.frames().filter(|it| !it.is_kernel() && it.function.ends_with("_work"));
            ensure!(leaves.all(|frame| frame.function == name), "{process} in {order}");
            own.ensure_share("named by its own file", 90, |it| name.is_empty() || it.has(name))?;
            total += own.count();
        }
    }
    ensure!(total > scaled(SAMPLES), "{total} samples");
    Ok(())
}

#[test]
fn folded_instances_of_a_template_keep_the_lines_of_what_they_inline() -> Result<()> {
    let sandbox = Sandbox::new()?;
    for name in ["Left", "Right"] {
        let step = "static long step(long x) { return x * 2862933555777941757 + (x >> 9); }";
        sandbox.write(&format!("{name}.h"), format!("struct {name} {{ {step} }};"))?;
    }
    let source = r#"#include "Left.h"
        #include "Right.h"
        template <class T> [[gnu::noinline]] long run(long x, long n) {
            while (n--) x = T::step(x);
            return x;
        }
        volatile long turns = 100000000, sink;
        int main() { sink = run<Left>(1, turns) + run<Right>(2, turns); }"#;
    sandbox.write("twins.cc", source)?;
    let build =
        "g++ -O2 -fwrapv -g -ffunction-sections -fuse-ld=lld -Wl,--icf=all twins.cc -o twins";
    sandbox.run(&["sh", "-ec", build])?;
    let profile = sandbox.record(&["./twins"])?.profile;
    let steps = Vec::from_iter(
        profile.frames().filter_map(|it| Some((it.function.split_once("::step")?.0, it))),
    );
    ensure!(!steps.is_empty(), "{profile}");
    for (owner, frame) in steps {
        ensure!(frame.source.ends_with(&format!("{owner}.h")), "{owner} is in {}", frame.source);
    }
    Ok(())
}

//! V8's frames, from a Node.js that has no flags for a profiler.

use anyhow::{Context, Result, ensure};
use cairn_tests::pace::{high_frequency, rates_hold, step_time};
use cairn_tests::profile::{Frame, Profile, Sample};
use cairn_tests::sandbox::Sandbox;
use cairn_tests::versions::{with_each, with_some};
use cairn_tests::workload::{SOURCES, Workload};

use crate::vms::{Place, ensure_equal};

const NODE: &str = "node";
pub const OTHERS: &str = "CAIRN_TEST_NODES";

/// With each, whether it inlines. Before Node.js 24, Maglev is left out.
const TIERS: [(&str, bool); 4] = [
    ("--max-lazy --no-sparkplug --no-opt --no-maglev", false),
    ("--sparkplug --always-sparkplug --no-opt --no-maglev", false),
    ("--no-concurrent-recompilation --no-maglev", true),
    ("--no-concurrent-recompilation --maglev --no-turbofan", true),
];

pub fn script() -> String {
    format!("{SOURCES}/spinner.js")
}

/// Leaves out the start and the end, at which the script gives the process other names.
fn record(node: &[&str], step: &[&str]) -> Result<Profile> {
    let recording = Sandbox::new()?.record(&[node, &[&script()], step].concat())?;
    ensure!(recording.metrics.accounts()?.dropped == 0);
    Ok(recording.profile.of_process("busy"))
}

pub fn is_function(frame: &Frame) -> bool {
    frame.mapping.is_none() && (frame.source.ends_with(".js") || frame.source.starts_with("node:"))
}

/// Those in V8's own threads are not.
pub fn is_in_javascript(sample: &Sample) -> bool {
    !sample.reaches_its_threads_start() || sample.frames.iter().any(is_function)
}

fn ensure_as_error_stack(node: &str, (tier, inlines): (&str, bool)) -> Result<()> {
    let (script, time) = (script(), step_time(900).to_string());
    let flags = Vec::from_iter(tier.split(' '));
    let recording = Sandbox::new()?
        .record(&[&[node], &flags[..], &[&script, "chain", &time, "500"]].concat())?;
    // The first is what the leaf has called for this.
    let expected = Vec::from_iter(Place::reported(&recording.stdout).into_iter().skip(1));
    ensure!(expected.len() > 507, "{expected:?}");
    let profile = recording.profile.of_process("busy").only(is_in_javascript);
    let is_inlined = |sample: &Sample| sample.frames.iter().any(|it| is_function(it) && it.inlined);
    ensure!(!inlines || profile.count_of(is_inlined) > 0, "{tier}:\n{profile}");
    ensure_equal(tier, &profile, is_function, &expected)
}

#[test]
fn stacks_are_those_of_an_error_under_each_compiler() -> Result<()> {
    with_each(NODE, OTHERS, |node| {
        let version = Sandbox::new()?.run(&[node, "-p", "parseInt(process.versions.node)"])?;
        let has_maglev = version.trim().parse::<u32>()? >= 24;
        TIERS[..if has_maglev { 4 } else { 3 }].iter().try_for_each(|&(tier, inlines)| {
            let tier = if has_maglev { tier } else { tier.trim_end_matches(" --no-maglev") };
            ensure_as_error_stack(node, (tier, inlines))
        })
    })
}

#[test]
fn javascript_and_an_addon_call_each_other_in_their_true_order() -> Result<()> {
    let addon = Workload::new("spinner_addon.c")
        .named("addon.node")
        .flags(&["-shared", "-fPIC", &format!("-DMILLISECONDS={}", step_time(300))])
        .build()?;
    with_some(NODE, OTHERS, |node| {
        let profile = record(&[node], &["addon", &step_time(1200).to_string(), &addon])?;
        let profile = profile.only(is_in_javascript);
        let in_c = |it: &Sample| it.passes(&["addon", "through_c", "spin_in_c"]);
        let back = |it: &Sample| {
            it.passes(&["addon", "through_c", "napi_call_function", "calledBack", "spin"])
        };
        ensure!(profile.count_of(in_c) > 0 && profile.count_of(back) > 0, "{profile}");
        profile.ensure_share("either", 90, |it| it.root() == "_start" && (in_c(it) || back(it)))
    })
}

#[test]
fn workers_have_their_own_frames() -> Result<()> {
    with_some(NODE, OTHERS, |node| {
        let profile = record(&[node], &["workers", &step_time(1500).to_string()])?;
        profile.only(is_in_javascript).ensure_share("in a worker", 85, |it| {
            it.is_of_started_thread() && it.passes(&["inWorker", "spin"])
        })
    })
}

#[test]
fn webassembly_and_regular_expressions_are_marked_and_have_their_callers() -> Result<()> {
    with_each(NODE, OTHERS, |node| {
        let profile = record(&[node], &["wasm", &step_time(1200).to_string()])?;
        let is_marked = |it: &Sample| {
            it.reaches_its_threads_start()
                && ["[wasm]", "[regexp]"].iter().any(|mark| it.passes(&["wasm", mark]))
        };
        profile.only(is_in_javascript).ensure_share("marked", 85, is_marked)
    })
}

#[test]
fn collected_and_moved_functions_lend_no_names() -> Result<()> {
    with_some(NODE, OTHERS, |node| {
        let is_long = node == NODE && rates_hold();
        let time = if is_long { 7000 } else { step_time(1500) }.to_string();
        let command = [node, "--expose-gc", "--stress-compaction", &script(), "collect", &time];
        let recording = Sandbox::new()?.record_at(high_frequency(), &command)?;
        let (profile, cold) =
            (recording.profile, recording.metrics.count("cairn_cold_samples_total")?);
        ensure!(!is_long || profile.count() > 50_000, "{} samples", profile.count());
        profile
            .ensure_callers_match("call", "gen")
            .with_context(|| format!("{}cold: {cold}", recording.stderr))
    })
}

#[test]
fn a_function_that_the_collector_is_moving_keeps_its_place_in_the_stack() -> Result<()> {
    const LINKS: usize = 40;
    with_some(NODE, OTHERS, |node| {
        let step = ["compact", &step_time(1000).to_string(), &LINKS.to_string()];
        let profile = record(&[node, "--expose-gc", "--stress-compaction"], &step)?;
        let is_link = |it: &Frame| is_function(it) && it.function.starts_with("link");
        let is_placed = |it: &&Frame| is_link(it) || it.function == "[unknown]";
        ensure!(profile.count_of(|it| it.has("[unknown]")) > 0, "nothing was moved:\n{profile}");
        let below =
            profile.only(|it| it.reaches_its_threads_start() && it.frames.iter().any(is_link));
        let short = below.only(|it| it.frames.iter().filter(is_placed).count() < LINKS);
        ensure!(short.count() == 0, "{short}");
        Ok(())
    })
}

#[test]
fn a_function_without_a_frame_is_not_taken_for_an_earlier_one_at_its_address() -> Result<()> {
    with_some(NODE, OTHERS, |node| {
        let time = step_time(2000).to_string();
        let command = [node, "--expose-gc", &script(), "frameless", &time];
        let mut profile = Sandbox::new()?.record_at(high_frequency(), &command)?.profile;
        let is_in_callee = |it: &Sample| it.frames.get(1).is_some_and(|it| it.function == "via");
        // In Debian's stripped library, a builtin has only its offset.
        let is_builtin = |name: &str| name.starts_with("Builtin") || name.contains("+0x");
        let in_callee = profile.only(|it| is_in_callee(it) && !is_builtin(&it.frames[0].function));
        in_callee.ensure_share("named", 70, |it| it.frames[0].function.starts_with("gen"))?;
        profile.samples.iter_mut().for_each(|it| it.frames.retain(|it| it.function != "via"));
        profile.ensure_callers_match("call", "gen")
    })
}

/// Compiled code calls a copy of the builtins, which is a mapping of its own.
#[test]
fn a_process_that_is_first_seen_in_a_builtin_is_named_at_once() -> Result<()> {
    let script = "const list = Array.from({ length: 3000 }, (_, n) => n);
        function turn() { list.reverse(); }
        for (let n = 0; n < 30000; n++) turn();
        console.log('paused');
        for (;;) turn();";
    with_some(NODE, OTHERS, |node| {
        let (sandbox, duration) = (Sandbox::new()?, format!("{}ms", step_time(700)));
        let mut process = sandbox.spawn(&[node, "-e", script])?;
        process.await_pause()?;
        (0..2).try_for_each(|_| {
            let recorder = sandbox.start_recorder(&["-p", process.pid(), "-d", &duration])?;
            recorder.finish()?.profile.ensure_share("named", 30, |it| it.has("turn"))
        })
    })
}

#[test]
fn a_copy_under_another_name_that_lives_for_two_seconds_in_a_container_is_named() -> Result<()> {
    let script = format!(
        "mount -t tmpfs none /mnt; cp $(command -v node) /mnt/server; cp {} /mnt
        exec setpriv --reuid=1234 --regid=1234 --clear-groups /mnt/server /mnt/spinner.js chain {} 5",
        script(),
        step_time(1800)
    );
    let words = ["unshare", "--pid", "--fork", "--mount-proc", "sh", "-ec", &script];
    let profile = Sandbox::new()?.record(&words)?.profile;
    profile.ensure_share("named", 70, |it| it.has("outer") && !it.has("[unknown]"))
}

#[test]
fn time_off_the_cpu_has_javascript_frames() -> Result<()> {
    let command = [NODE, &script(), "doze", &step_time(800).to_string()];
    let profile = Sandbox::new()?.record_event("off-cpu", &command)?.profile.of_process("busy");
    let is_asleep = |it: &Sample| it.passes(&["_start", "doze", "schedule"]);
    profile.only(is_in_javascript).ensure_share("asleep", 80, is_asleep)
}

#[test]
fn no_frame_appears_twice_beside_a_perf_map() -> Result<()> {
    let script = format!(
        "exec 9<{}; mount -t tmpfs none /tmp; cd /tmp; cat <&9 >a.js
        exec node --perf-basic-prof --interpreted-frames-native-stack a.js chain {} 0",
        script(),
        // Until Cairn has read the VM, which can take 200 ms, the map alone names the frames.
        step_time(2400)
    );
    let profile = Sandbox::new()?.record(&["unshare", "--mount", "sh", "-ec", &script])?.profile;
    let profile = profile.of_process("busy").only(is_in_javascript);
    let counts = |sample: &Sample| {
        let count = |name| sample.frames.iter().filter(|it| it.function == name).count();
        ["chain", "outer", "spin"].map(count)
    };
    ensure!(profile.count_of(|it| counts(it).iter().any(|&count| count > 1)) == 0, "{profile}");
    profile.ensure_share("once", 90, |it| counts(it) == [1; 3])
}

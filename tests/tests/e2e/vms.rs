//! What the tests of Java and of Node.js share, and the VMs that Cairn does not read.

use anyhow::{Result, ensure};
use cairn_tests::daemon::Daemon;
use cairn_tests::pace::{eventually, step_time};
use cairn_tests::profile::{Frame, Profile, Sample};
use cairn_tests::record::cairn;
use cairn_tests::sandbox::Sandbox;
use cairn_tests::workload::Workload;

use crate::{java, node};

/// A frame, as a runtime itself reports it.
#[derive(Debug)]
pub struct Place {
    pub function: String,
    pub source: String,
    pub line: i64,
}

impl Place {
    /// From the lines that a workload prints of its own backtrace.
    pub fn reported(stdout: &str) -> Vec<Self> {
        let place = |line: &str| match Vec::from_iter(line.split('\t'))[..] {
            ["at", function, source, line] => Some(Self {
                function: function.into(),
                source: source.into(),
                line: line.parse().ok()?,
            }),
            _ => None,
        };
        stdout.lines().filter_map(place).collect()
    }
}

pub fn is_whole_and_named(sample: &Sample) -> bool {
    sample.reaches_its_threads_start() && !sample.has("[unknown]")
}

/// Requires the runtime's own frames to be these, leaf first, in all whole stacks that have the leaf.
pub fn ensure_equal(
    what: &str,
    profile: &Profile,
    is_own: fn(&Frame) -> bool,
    expected: &[Place],
) -> Result<()> {
    let leaf = &expected[0].function;
    let difference = |sample: &Sample| {
        let own = sample.frames.iter().filter(|frame| is_own(frame));
        let own = Vec::from_iter(own.skip_while(|frame| &frame.function != leaf));
        let differs = |&(depth, (frame, place)): &(usize, (&&Frame, &Place))| {
            // Compiled code need not have a line for each instruction.
            let has_line = frame.line == place.line || (depth, frame.line) == (0, 0);
            (&frame.function, &frame.source) != (&place.function, &place.source) || !has_line
        };
        let first = own.iter().zip(expected).enumerate().find(differs);
        let length = (own.len() != expected.len()).then(|| format!("{} frames", own.len()));
        first.map(|found| format!("{found:?}")).or(length)
    };
    let is_whole = |it: &Sample| it.has(leaf) && it.reaches_its_threads_start();
    let different = profile
        .samples
        .iter()
        .filter(|it| is_whole(it) && !it.has("[unknown]"))
        .find_map(difference);
    ensure!(different.is_none(), "{what}: {different:?}");
    profile.ensure_share(what, 85, |it| is_whole(it) && difference(it).is_none())
}

fn false_vm(name: &str, flags: &[&str]) -> Result<String> {
    let time = format!("-DMILLISECONDS={}", step_time(400));
    Workload::new("false_vm.c").named(name).flags(&["-rdynamic", &time]).flags(flags).build()
}

#[test]
fn an_unknown_vm_has_native_frames_a_counter_and_a_line_in_the_summary() -> Result<()> {
    for (flag, name) in [
        ("-DOPENJ9", "OpenJ9"),
        ("-DFUTURE_V8", "Node.js with V8 99.1"),
        ("-DOLD_PERL", "Perl 5.26"),
        ("-DFUTURE_PHP", "PHP with the API of 20991231"),
        ("-DFUTURE_RUBY", "Ruby 9.1.0"),
        ("-DFUTURE_DOTNET", ".NET 99"),
        ("-DFUTURE_OTP", "Erlang/OTP 99"),
        ("-DHOTSPOT", "HotSpot without JavaFrameAnchor::_last_Java_fp"),
    ] {
        let recording = Sandbox::new()?.record(&[false_vm("vm", &[flag])?])?;
        recording.profile.ensure_share(name, 90, |sample| sample.has_chain(&["main", "run"]))?;
        let fallbacks = r#"cairn_interpreter_fallbacks_total{reason="unsupported"}"#;
        ensure!(recording.metrics.count(fallbacks)? == 1, "{name}");
        let summary = recording.stderr;
        ensure!(summary.contains(&format!("\nCairn cannot read {name},")), "{summary}");
    }
    Ok(())
}

#[test]
fn it_is_pointed_out_on_the_page_and_in_check() -> Result<()> {
    for (file, flag, name) in [
        ("libj9vm29.so", "-DOPENJ9", "OpenJ9"),
        ("libnode.so.999", "-DFUTURE_V8", "Node.js"),
        ("perl5.26.1", "-DOLD_PERL", "Perl"),
        ("php9.9", "-DFUTURE_PHP", "PHP"),
        ("libruby.so.9.1", "-DFUTURE_RUBY", "Ruby"),
    ] {
        let sandbox = Sandbox::new()?;
        let daemon = Daemon::start(&sandbox, &[])?;
        let mut vm = sandbox.spawn(&[&false_vm(file, &[flag])?, "pause"])?;
        vm.await_pause()?;
        eventually(|| {
            let view = daemon.text("/page/view.json")?;
            ensure!(view.contains(&format!("Cairn cannot read {name}")), "no hint of {name}");
            Ok(())
        })?;
        let mut check = sandbox.spawn(&[&cairn()?, "check"])?;
        check.wait()?;
        let report = check.stdout()?;
        ensure!(report.contains(&format!("process {} runs {name}", vm.pid())), "{report}");
    }
    Ok(())
}

#[test]
fn each_can_be_turned_off_by_itself() -> Result<()> {
    let time = step_time(400).to_string();
    let java = java::spinner(&["java"], &["intrinsics", &time])?.join(" ");
    let script = format!("{java}; node {} chain {time} 0", node::script());
    for (key, is_java) in [("node", true), ("java", false)] {
        let sandbox = Sandbox::new()?;
        let config = sandbox.write("off.yaml", format!("runtimes: {{{key}: false}}"))?;
        let arguments = ["--config", &config, "--", "sh", "-c", &script];
        let profile = sandbox.start_recorder(&arguments)?.finish()?.profile;
        let found = [java::is_method, node::is_function].map(|is_own| profile.frames().any(is_own));
        ensure!(found == [is_java, !is_java], "without {key}:\n{profile}");
    }
    Ok(())
}

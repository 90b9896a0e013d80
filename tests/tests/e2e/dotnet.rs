//! The frames of .NET, from runtimes that have no flags for a profiler.

use anyhow::{Result, ensure};
use cairn_tests::profile::{Frame, Sample};
use cairn_tests::sandbox::Sandbox;
use cairn_tests::versions;
use cairn_tests::workload::SOURCES;

use crate::scripts::ensure_no_name_is_lent;
use crate::vms::{Place, ensure_equal};

/// Compiles the workload for the oldest runtime, and gives the test a shell command for each one.
fn with_each(test: impl Fn(&Sandbox, &[String]) -> Result<()>) -> Result<()> {
    let runtimes = versions::others("CAIRN_TEST_DOTNETS");
    let (Some(oldest), Some(sdk)) =
        (runtimes.first(), versions::others("CAIRN_TEST_DOTNET_SDK").pop())
    else {
        return Ok(());
    };
    let sandbox = Sandbox::new()?;
    let script = r#"references=$(printf ' -r:%s' "${1%/*}"/shared/*/*/System.*.dll | sed 's/ -r:[^ ]*Native[^ ]*//g')
        "$0" "${0%/*}"/sdk/*/Roslyn/bincore/csc.dll -o+ -debug:portable -warnaserror $references "$2""#;
    let globalization = "DOTNET_SYSTEM_GLOBALIZATION_INVARIANT=1";
    let source = format!("{SOURCES}/Spinner.cs");
    sandbox.run(&["env", globalization, "sh", "-ec", script, &sdk, oldest, &source])?;
    let framework = r#""framework": {"name": "Microsoft.NETCore.App", "version": "6.0.0"}"#;
    let options = format!(r#"{{"runtimeOptions": {{{framework}, "rollForward": "Major"}}}}"#);
    sandbox.write("Spinner.runtimeconfig.json", options)?;
    let program = sandbox.path("Spinner.exe");
    test(
        &sandbox,
        &Vec::from_iter(
            runtimes.iter().map(|it| format!("exec env {globalization} {it} {program}")),
        ),
    )
}

fn is_method(frame: &Frame) -> bool {
    frame.function.starts_with("Shop.") || frame.function.starts_with("System.")
}

fn is_in_main(sample: &Sample) -> bool {
    !sample.reaches_its_threads_start() || sample.has("Shop.Spinner.Main")
}

#[test]
fn stacks_are_those_of_its_own_stack_trace() -> Result<()> {
    with_each(|sandbox, commands| {
        commands.iter().try_for_each(|command| {
            let recording = sandbox.record(&["sh", "-c", &format!("{command} chain 600 500")])?;
            let expected = Place::reported(&recording.stdout);
            ensure!(expected.len() == 509, "{expected:?}");
            let profile = recording.profile.of_process("busy");
            let is_precompiled =
                |it: &Frame| is_method(it) && it.file_name() == "System.Private.CoreLib.dll";
            ensure!(profile.frames().any(is_precompiled), "{command}:\n{profile}");
            ensure_equal(command, &profile.only(is_in_main), is_method, &expected)
        })
    })
}

#[test]
fn dynamic_methods_and_unloaded_assemblies_lend_no_names() -> Result<()> {
    with_each(|_, commands| {
        // Those with long-term support.
        commands
            .iter()
            .filter(|it| it.contains("dotnet-8/") || it.contains("dotnet-10/"))
            .try_for_each(|command| {
                ensure_no_name_is_lent(
                    &format!("{command} collect $0"),
                    "Shop.Spinner.Call",
                    "Shop.Spinner.Gen",
                )
            })
    })
}

#[test]
fn time_off_the_cpu_has_its_frames_unless_it_is_turned_off() -> Result<()> {
    with_each(|sandbox, commands| {
        let command = format!("{} doze 800", commands[commands.len() - 1]);
        let profile =
            sandbox.record_event("off-cpu", &["sh", "-c", &command])?.profile.of_process("busy");
        profile
            .only(is_in_main)
            .ensure_share("asleep", 80, |it| it.passes(&["Shop.Spinner.Doze", "schedule"]))?;

        let config = sandbox.write("off.yaml", "runtimes: {dotnet: false}")?;
        let arguments = ["--config", &config, "-e", "off-cpu", "--", "sh", "-c", &command];
        let profile = sandbox.start_recorder(&arguments)?.finish()?.profile;
        ensure!(
            profile.count() > 0 && !profile.frames().any(|it| it.function.starts_with("Shop.")),
            "{profile}"
        );
        Ok(())
    })
}

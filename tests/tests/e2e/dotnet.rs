//! The frames of .NET, from runtimes that have no flags for a profiler.

use anyhow::{Context, Result, ensure};
use cairn_tests::dotnet::{NO_ICU, SDK, compiler, write_settings};
use cairn_tests::profile::{Frame, Sample};
use cairn_tests::sandbox::Sandbox;
use cairn_tests::versions;
use cairn_tests::workload::SOURCES;

use crate::scripts::ensure_no_name_is_lent;
use crate::vms::{Place, ensure_equal};

const CORE_LIBRARY: &str = "System.Private.CoreLib.dll";

/// Compiles the workload for the oldest runtime, and gives the test a shell command for each one.
fn with_each(test: impl Fn(&Sandbox, &[String]) -> Result<()>) -> Result<()> {
    let runtimes = versions::others("CAIRN_TEST_DOTNETS");
    let (Some(oldest), Some(sdk)) = (runtimes.first(), versions::others(SDK).pop()) else {
        return Ok(());
    };
    let sandbox = Sandbox::new()?;
    sandbox.run(&[&compiler(&sdk, oldest)[..], &[&format!("{SOURCES}/Spinner.cs")]].concat())?;
    write_settings(&sandbox, "Spinner")?;
    let program = sandbox.path("Spinner.exe");
    test(
        &sandbox,
        &Vec::from_iter(runtimes.iter().map(|it| format!("exec env {NO_ICU} {it} {program}"))),
    )
}

fn is_method(frame: &Frame) -> bool {
    frame.function.starts_with("Shop.") || frame.function.starts_with("System.")
}

fn is_in_main(sample: &Sample) -> bool {
    !sample.reaches_its_threads_start() || sample.has("Shop.Spinner.Main")
}

/// `library` is the file that has the precompiled code of the class library.
fn ensure_as_stack_trace(
    sandbox: &Sandbox,
    command: &str,
    library: &str,
    has_lines: bool,
) -> Result<()> {
    let recording = sandbox.record(&["sh", "-c", &format!("{command} chain 600 500")])?;
    let mut expected = Place::reported(&recording.stdout);
    ensure!(expected.len() == 509, "{expected:?}");
    for place in expected.iter_mut().filter(|_| !has_lines) {
        (place.source, place.line) = (String::new(), 0);
    }
    let profile = recording.profile.of_process("busy");
    let is_precompiled = |it: &Frame| is_method(it) && it.file_name() == library;
    ensure!(profile.frames().any(is_precompiled), "{command}:\n{profile}");
    ensure_equal(command, &profile.only(is_in_main), is_method, &expected)
}

/// Neither that method nor the stub that leads to it has a frame pointer.
fn ensure_an_interfaces_method_has_its_caller(sandbox: &Sandbox, command: &str) -> Result<()> {
    let profile = sandbox.record(&["sh", "-c", &format!("{command} dispatch 300")])?.profile;
    let profile = profile.of_process("busy").only(is_in_main);
    let in_method = profile.only(|it| it.has("Shop.Spinner+Price`1.Of"));
    let in_loop = |it: &Sample| it.has("Shop.Spinner.Dispatch");
    ensure!(in_method.count() > 0 && in_method.samples.iter().all(in_loop), "{in_method}");
    profile.ensure_share("in the loop", 85, |it| in_loop(it) && !it.has("[unknown]"))
}

#[test]
fn stacks_are_those_of_its_own_stack_trace() -> Result<()> {
    with_each(|sandbox, commands| {
        commands.iter().try_for_each(|command| {
            ensure_as_stack_trace(sandbox, command, CORE_LIBRARY, true)?;
            // A documented limit.
            if command.contains("dotnet-6/") {
                return Ok(());
            }
            ensure_an_interfaces_method_has_its_caller(sandbox, command)
        })
    })
}

#[test]
fn so_they_are_in_a_self_contained_application_and_in_a_single_file() -> Result<()> {
    let Some(sdk) = versions::others(SDK).pop() else { return Ok(()) };
    let (sandbox, root) = (Sandbox::new()?, sdk.strip_suffix("/dotnet").context("no SDK")?);
    let prepare = r#"mkdir folder
        cp "$0"/shared/Microsoft.NETCore.App/*/*.so "$0"/shared/Microsoft.NETCore.App/*/*.dll folder
        cp "$0"/host/fxr/*/libhostfxr.so folder
        cp "$0"/sdk/*/Microsoft.NET.HostModel.dll ."#;
    sandbox.run(&["sh", "-ec", prepare, root])?;
    let (spinner, packer) = (format!("{SOURCES}/Spinner.cs"), format!("{SOURCES}/Packer.cs"));
    for arguments in
        [["-out:folder/Spinner.dll", &spinner], ["-r:Microsoft.NET.HostModel.dll", &packer]]
    {
        sandbox.run(&[&compiler(&sdk, &sdk)[..], &arguments].concat())?;
    }
    write_settings(&sandbox, "Packer")?;
    let framework = r#"{"name": "Microsoft.NETCore.App", "version": "8.0.0"}"#;
    let settings = format!(r#"{{"runtimeOptions": {{"includedFrameworks": [{framework}]}}}}"#);
    sandbox.write("folder/Spinner.runtimeconfig.json", settings)?;
    let pack = r#""$0"/dotnet exec Packer.exe "$0"/packs/*.App.Host.*/*/runtimes/*/native folder"#;
    sandbox.run(&["env", NO_ICU, "sh", "-ec", pack, root])?;

    ensure_as_stack_trace(
        &sandbox,
        &format!("exec env {NO_ICU} folder/Spinner"),
        CORE_LIBRARY,
        true,
    )?;
    ensure_as_stack_trace(&sandbox, &format!("exec env {NO_ICU} single/Spinner"), "Spinner", false)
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

//! Builds programs for .NET with the bare compiler, since `dotnet build` would download packages.

use anyhow::Result;

use crate::sandbox::Sandbox;

/// The variable that names the SDK's program `dotnet`.
pub const SDK: &str = "CAIRN_TEST_DOTNET_SDK";
pub const NO_ICU: &str = "DOTNET_SYSTEM_GLOBALIZATION_INVARIANT=1";

/// The start of a command that compiles for a runtime. Each is given by its program `dotnet`.
pub fn compiler<'a>(sdk: &'a str, runtime: &'a str) -> [&'a str; 7] {
    let script = r#"references=$(printf ' -r:%s' "${1%/*}"/shared/Microsoft.NETCore.App/*/[Sn]*.dll | sed 's/ -r:[^ ]*Native[^ ]*//g')
        shift; exec "$0" "${0%/*}"/sdk/*/Roslyn/bincore/csc.dll -o+ -debug:portable -warnaserror $references "$@""#;
    ["env", NO_ICU, "sh", "-ec", script, sdk, runtime]
}

/// Lets the program of this name run on any version.
pub fn write_settings(sandbox: &Sandbox, program: &str) -> Result<()> {
    let framework = r#""framework": {"name": "Microsoft.NETCore.App", "version": "6.0.0"}"#;
    let settings = format!(r#"{{"runtimeOptions": {{{framework}, "rollForward": "Major"}}}}"#);
    sandbox.write(&format!("{program}.runtimeconfig.json"), settings).map(drop)
}

//! Perl 5.

mod layouts;

use std::ops::Range;

use bytemuck::Zeroable;
use cairn_ebpf::runtimes::perl::{self, EVAL, ID, MAIN};
use cairn_ebpf::runtimes::{RuntimeId, State};
use cairn_profile::Line;
use cairn_profile::units::{Address, FileOffset, Pid};
use cairn_worker::FunctionAround;
use cairn_worker::protocol::Interpreter;
use object::ObjectSymbol;

use super::Settings;
use super::arguments::Options;
use super::function::{self, Function};
use super::runtime::{Diagnosis, Runtime, Symbolized};
use cairn_worker::formats::symbols::Symbols;
use cairn_worker::formats::thread_locals;
use layouts::VERSIONS;

pub struct Perl;

impl Runtime for Perl {
    fn is_enabled(&self, settings: &Settings) -> bool {
        settings.perl
    }

    fn id(&self) -> Option<RuntimeId> {
        Some(ID)
    }

    fn frame_type(&self) -> &'static str {
        "perl"
    }

    fn detect(&self, file: &[u8], _: FunctionAround<'_>) -> Option<Interpreter> {
        let symbols = Symbols::parse(file)?;
        let main = symbols.addresses("Perl_runops_standard")?;
        let minor = *symbols.contents(&symbols.exported("PL_version")?).first()?;
        let address = |name| symbols.exported(name).map_or(0, |symbol| symbol.address());
        let has_threads = address("PL_thr_key") != 0;
        let Some(&(_, layout)) = VERSIONS.iter().find(|(key, _)| *key == (minor, has_threads))
        else {
            return Some(Interpreter::without_loops(ID.0, Err(format!("Perl 5.{minor}"))));
        };
        // A build with several interpreters and no threads has neither.
        if !has_threads && address("PL_curcop") == 0 {
            let name = format!("Perl 5.{minor} in an unknown build");
            return Some(Interpreter::without_loops(ID.0, Err(name)));
        }
        let current = symbols.exported("PL_current_context");
        let current = current.and_then(|it| thread_locals::find(&symbols, it.address()));
        let size =
            symbols.exported("PL_interp_size").and_then(|it| symbols.contents(&it).first_chunk());
        let state = perl::Perl {
            current: current.map_or(Zeroable::zeroed(), |(variable, _)| variable),
            first: if has_threads { address("PL_curinterp") } else { 0 },
            globals: ["PL_curcop", "PL_curstackinfo", "PL_compiling"].map(address),
            interpreter_bytes: size.map_or(1, |&bytes| u16::from_ne_bytes(bytes).into()),
            layout,
        };
        let offsets = |code: Range<u64>| {
            let start = symbols.elf.layout.offset_of(code.start)?;
            Some(start..FileOffset(start.0.checked_add(code.end - code.start)?))
        };
        let loops = [Some(main.clone()), symbols.addresses("Perl_runops_debug")];
        let loops = loops.into_iter().flatten().map(offsets).collect::<Option<_>>()?;
        Some(function::interpreter(ID, loops, None, main.start, &state))
    }

    fn sampler_state(&self, layout: &[u8], first_loop: Address) -> Option<State> {
        let (mut perl, relocate) = function::loaded::<perl::Perl>(layout, first_loop)?;
        (perl.current.slot, perl.first) = (relocate(perl.current.slot), relocate(perl.first));
        perl.globals = perl.globals.map(relocate);
        Some(State::new(&perl))
    }

    fn symbolize(&self, description: &[u8], position: Option<u32>) -> Symbolized {
        let Some(function) = Function::decode(description, position) else {
            return Symbolized::Unreadable;
        };
        let name = match (function.kind, &function.scope, &function.name) {
            (EVAL, ..) => "(eval)".to_owned(),
            (MAIN, ..) => "(main)".to_owned(),
            (_, Some(package), Some(name)) => format!("{package}::{name}"),
            (_, None, Some(name)) => name.clone(),
            (_, _, None) => return Symbolized::Unreadable,
        };
        Symbolized::Function(Line { start_line: None, ..function.named(name) })
    }

    fn diagnose(&self, _: Pid, file: &str, settings: &Settings) -> Option<Diagnosis> {
        let version = file.strip_prefix("libperl.so.5.").or_else(|| file.strip_prefix("perl5."))?;
        let minor: u8 = version.split(['.', '-']).next()?.parse().ok()?;
        (settings.perl && VERSIONS.iter().all(|((known, _), _)| *known != minor)).then(|| {
            Diagnosis {
                runs: format!("Perl 5.{minor}, which has native frames only"),
                remedy: "use Perl 5.32 to 5.44".to_owned(),
            }
        })
    }

    fn options(&self) -> Option<Options> {
        Some(Options {
            program: "perl",
            with_value: &["-I"],
            naming: &[],
            with_code: &["-e", "-E"],
        })
    }

    #[cfg(any(test, fuzzing))]
    fn fuzz(&self, bytes: &[u8]) {
        self.symbolize(&function::padded(bytes), Some(40));
        self.sampler_state(bytes, Address(4096));
    }
}

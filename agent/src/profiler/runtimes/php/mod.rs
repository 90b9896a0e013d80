//! PHP, with or without threads.

mod globals;
mod layouts;

use cairn_ebpf::runtimes::php::{self, ID, USER_CODE};
use cairn_ebpf::runtimes::{RuntimeId, State};
use cairn_profile::units::FileOffset;
use cairn_profile::units::{Address, Pid};
use cairn_worker::FunctionAround;
use cairn_worker::protocol::{Interpreter, JitFrame};

use super::Settings;
use super::arguments::Options;
use super::function::{self, Function};
use super::loops::with_cold_parts;
use super::runtime::{Diagnosis, Runtime, Symbolized};
use cairn_worker::formats::symbols::Symbols;
use layouts::VERSIONS;

pub struct Php;

impl Runtime for Php {
    fn is_enabled(&self, settings: &Settings) -> bool {
        settings.php
    }

    fn id(&self) -> Option<RuntimeId> {
        Some(ID)
    }

    fn frame_type(&self) -> &'static str {
        "php"
    }

    fn detect(&self, file: &[u8], function_around: FunctionAround<'_>) -> Option<Interpreter> {
        let symbols = Symbols::parse(file)?;
        let main = symbols
            .addresses("execute_ex")
            .filter(|_| symbols.exported("zend_execute").is_some())?;
        let refuse = |name| Some(Interpreter::without_loops(ID.0, Err(name)));
        let Some(api) = api(&symbols) else { return refuse("a PHP of unknown version".to_owned()) };
        let Some(&((name, _), layout)) = VERSIONS.iter().find(|((_, known), _)| *known == api)
        else {
            return refuse(format!("PHP with the API of {api}"));
        };
        let Some(state) = globals::find(&symbols, layout) else {
            return refuse(format!("PHP {name} in an unknown build"));
        };
        let loops = with_cold_parts(&symbols.elf, main.clone(), function_around)?;
        let middle = FileOffset(loops.first()?.start.0.midpoint(loops.first()?.end.0));
        Some(function::interpreter(ID, loops, Some(JitFrame::OfLoop(middle)), main.start, &state))
    }

    fn sampler_state(&self, layout: &[u8], first_loop: Address) -> Option<State> {
        let (mut php, relocate) = function::loaded::<php::Php>(layout, first_loop)?;
        for address in [&mut php.globals.place, &mut php.globals_id.place, &mut php.storage.slot] {
            *address = relocate(*address);
        }
        php.candidates = php.candidates.min(globals::MAX_CANDIDATES);
        Some(State::new(&php))
    }

    fn symbolize(&self, description: &[u8], position: Option<u32>) -> Symbolized {
        let Some(function) = Function::decode(description, position) else {
            return Symbolized::Unreadable;
        };
        let name = match (&function.scope, &function.name) {
            (Some(class), Some(name)) => format!("{class}::{name}"),
            (None, Some(name)) => name.clone(),
            (_, None) if function.kind == USER_CODE => "{main}".to_owned(),
            (_, None) => return Symbolized::Unreadable,
        };
        Symbolized::Function(function.named(name))
    }

    fn diagnose(&self, _: Pid, file: &str, settings: &Settings) -> Option<Diagnosis> {
        let version = file.strip_prefix("php-fpm").or_else(|| file.strip_prefix("php"))?;
        let is_known = VERSIONS.iter().any(|((known, _), _)| *known == version);
        (settings.php && version.contains('.') && version.parse::<f32>().is_ok() && !is_known).then(
            || Diagnosis {
                runs: format!("PHP {version}, which has native frames only"),
                remedy: "use PHP 7.4 to 8.5".to_owned(),
            },
        )
    }

    fn options(&self) -> Option<Options> {
        Some(Options {
            program: "php",
            with_value: &["-d", "-c", "-S", "-t", "-z"],
            naming: &["-f"],
            with_code: &["-r", "-B", "-R", "-E"],
        })
    }

    #[cfg(any(test, fuzzing))]
    fn fuzz(&self, bytes: &[u8]) {
        self.symbolize(&function::padded(bytes), Some(40));
        self.sampler_state(bytes, Address(4096));
    }
}

/// The date by which extensions know a version, from a text such as `API20220829,NTS`.
fn api(symbols: &Symbols) -> Option<u32> {
    let (constants, _) = symbols.section(".rodata")?;
    memchr::memmem::find_iter(constants, b"API20").find_map(|at| {
        str::from_utf8(constants.get(at + 3..at + 12)?.strip_suffix(b",")?).ok()?.parse().ok()
    })
}

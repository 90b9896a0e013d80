//! Ruby's reference interpreter.

mod detect;
mod layouts;

use cairn_ebpf::runtimes::ruby::{self, ID, SINGLETON};
use cairn_ebpf::runtimes::{RuntimeId, State};
use cairn_profile::units::{Address, Pid};
use cairn_worker::FunctionAround;
use cairn_worker::protocol::Interpreter;

use super::Settings;
use super::arguments::Options;
use super::function::{self, Function};
use super::runtime::{Diagnosis, Runtime, Symbolized};
use cairn_worker::formats::symbols::Symbols;
use layouts::VERSIONS;

pub struct Ruby;

impl Runtime for Ruby {
    fn is_enabled(&self, settings: &Settings) -> bool {
        settings.ruby
    }

    fn id(&self) -> Option<RuntimeId> {
        Some(ID)
    }

    fn frame_type(&self) -> &'static str {
        "ruby"
    }

    fn detect(&self, file: &[u8], function_around: FunctionAround<'_>) -> Option<Interpreter> {
        detect::detect(&Symbols::parse(file)?, function_around)
    }

    fn sampler_state(&self, layout: &[u8], first_loop: Address) -> Option<State> {
        let (mut ruby, relocate) = function::loaded::<ruby::Ruby>(layout, first_loop)?;
        (ruby.context.slot, ruby.symbols) = (relocate(ruby.context.slot), relocate(ruby.symbols));
        ruby.candidates = ruby.candidates.min(detect::MAX_CANDIDATES);
        Some(State::new(&ruby))
    }

    fn symbolize(&self, description: &[u8], position: Option<u32>) -> Symbolized {
        let line = Function::decode(description, position).and_then(|function| {
            let name =
                qualified(function.name.as_deref()?, function.scope.as_deref(), function.kind);
            Some(function.named(name))
        });
        line.map_or(Symbolized::Unreadable, Symbolized::Function)
    }

    fn diagnose(&self, _: Pid, file: &str, settings: &Settings) -> Option<Diagnosis> {
        let (_, version) = file.strip_prefix("libruby")?.split_once(".so.")?;
        (settings.ruby && detect::layout(version).is_none()).then(|| Diagnosis {
            runs: format!("Ruby {version}, which has native frames only"),
            remedy: format!("use Ruby {} to {}", VERSIONS[0].0, VERSIONS[VERSIONS.len() - 1].0),
        })
    }

    fn options(&self) -> Option<Options> {
        Some(Options {
            program: "ruby",
            with_value: &["-I", "-r", "-C", "-E"],
            naming: &["-S"],
            with_code: &["-e"],
        })
    }

    #[cfg(any(test, fuzzing))]
    fn fuzz(&self, bytes: &[u8]) {
        self.symbolize(&function::padded(bytes), Some(40));
        self.sampler_state(bytes, Address(4096));
    }
}

/// As Ruby's own backtraces have it from 3.4 on: `block in sell` becomes `block in Shop#sell`.
fn qualified(label: &str, class: Option<&str>, kind: u32) -> String {
    let (within, method) = label.split_at(label.rfind(" in ").map_or(0, |at| at + 4));
    // Neither an anonymous class has a name, nor code such as `<main>` a class.
    let is_method = !(method.starts_with('<') && method.ends_with('>')) || method == "<=>";
    match class.filter(|class| !class.starts_with('#') && is_method) {
        Some(class) => {
            format!("{within}{class}{}{method}", if kind == SINGLETON { '.' } else { '#' })
        }
        None => label.to_owned(),
    }
}

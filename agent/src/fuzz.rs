//! The parsers that `cargo xtask fuzz` feeds. None may panic, whatever the bytes.

use crate::commands::{diff, report};
use crate::config;
use crate::output::discovery;
use crate::profiler::{context, join, kernel, runtimes, symbols, track};

pub type Parser = fn(&[u8]);

/// Each has a folder of inputs in `tests/fuzz/inputs`.
pub const PARSERS: [(&str, Parser); 11] = [
    ("assembly", cairn_worker::fuzz::assembly),
    ("cgroup", discovery::fuzz),
    ("code", cairn_worker::fuzz::code),
    ("config", |bytes| _ = config::interpret("cairn.yaml".as_ref(), bytes)),
    ("elf", |bytes| cairn_worker::fuzz::elf(bytes, runtimes::detect)),
    ("filter", kernel::fuzz_filter),
    ("go", cairn_worker::fuzz::go),
    ("kallsyms", symbols::kernel::fuzz),
    ("pprof", |bytes| {
        diff::fuzz(bytes);
        report::fuzz(bytes);
    }),
    ("runtimes", runtimes::fuzz),
    ("records", |bytes| {
        track::fuzz(bytes);
        context::fuzz(bytes);
        cairn_worker::fuzz::answers(bytes);
        join::RawSample::from_stack_ring(bytes);
        join::RawSample::from_cold_ring(bytes, &mut Default::default());
        join::Description::from_stack_ring(bytes);
    }),
];

#[cfg(test)]
mod tests {
    use std::fs;

    #[test]
    fn each_parser_gets_through_its_seeds_and_what_fuzzing_has_found() {
        for (name, parse) in super::PARSERS {
            let folder = format!("{}/../tests/fuzz/inputs/{name}", env!("CARGO_MANIFEST_DIR"));
            let inputs = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
            let parsed = inputs.map(|input| parse(&fs::read(input).unwrap())).count();
            assert!(parsed > 0, "{name} has no inputs");
        }
    }
}

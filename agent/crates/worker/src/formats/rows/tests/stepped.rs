//! Unwinds real programs at every instruction.

use std::collections::BTreeSet;
use std::fs;

use super::tracee::{Symbols, Tracee};
use super::*;
use crate::formats::fixtures::{Go, remove_section_headers};

/// The distinct stacks between the program's two SIGSTOPs.
fn stacks(program: &Program, symbols: &Symbols) -> BTreeSet<String> {
    let mut tracee = Tracee::start(&program.path);
    tracee.run_to_sigstop();
    let mut stacks = BTreeSet::new();
    while tracee.step() {
        let (stack, truncation) = tracee.unwind();
        let mark =
            truncation.map(|reason| format!("[{} from {:x?}];", reason.name(), stack.first()));
        stacks.insert(mark.unwrap_or_default() + &symbols.fold(&stack));
    }
    stacks
}

/// Asserts that some stack has these parts, in order.
fn assert_seen(stacks: &BTreeSet<String>, parts: &[&str]) {
    let has_parts = |stack: &String| {
        let after = |rest, part| str::split_once(rest, part).map(|(_, rest)| rest);
        parts.iter().copied().try_fold(stack.as_str(), after).is_some()
    };
    assert!(stacks.iter().any(has_parts), "no {parts:?} in {stacks:#?}");
}

fn assert_c_is_whole(program: &Program, symbols: &Symbols) {
    let stacks = stacks(program, symbols);
    let is_whole = |stack: &&String| stack.starts_with("_start;") && stack.contains(";main;");
    let broken: Vec<_> = stacks.iter().filter(|stack| !is_whole(stack)).collect();
    assert!(broken.is_empty(), "{broken:#?}");
    assert_seen(&stacks, &["main;work;", "compare;"]);
    assert_seen(&stacks, &["main;work;", "handler;"]);
    assert_seen(&stacks, &["main;work;", "[vdso];"]);
    assert_seen(&stacks, &["main;work;realigned;use;"]);
}

macro_rules! c_layouts {
    ($($name:ident: $command:literal,)*) => {$(
        #[test]
        fn $name() {
            let program = Program::c($command);
            assert_c_is_whole(&program, &Symbols::of(&program));
        }
    )*};
}

c_layouts! {
    pie: "gcc -pie -Wl,-z,lazy",
    fixed_address: "gcc -no-pie -fno-pie -fcf-protection -Wl,-z,ibtplt",
    static_glibc: "gcc -static",
    static_pie: "gcc -static-pie",
    gold: "gcc -fuse-ld=gold",
    lld: "gcc -fuse-ld=lld",
    mold: "gcc -fuse-ld=mold",
    dynamic_musl: "musl-gcc",
    static_musl: "musl-gcc -static",
    split_code: "gcc -no-pie -Wl,--section-start=.text=0x800000",
    no_eh_frame_hdr: "gcc -Wl,--no-eh-frame-hdr",
    debug_frame_only: "gcc -g -fno-asynchronous-unwind-tables",
}

#[test]
fn no_section_headers() {
    let program = Program::c("gcc -fuse-ld=lld");
    let symbols = Symbols::of(&program);
    let mut bytes = program.bytes();
    remove_section_headers(&mut bytes);
    // A file that this process had open for writing could be busy when it is run.
    let copy = program.path.with_extension("copy");
    fs::write(&copy, bytes).unwrap();
    crate::formats::fixtures::output(std::process::Command::new("cp").arg(copy).arg(&program.path));
    assert_c_is_whole(&program, &symbols);
}

/// Inference would also unwind these programs, but it gives no function starts.
#[test]
fn every_form_of_frame_section_is_read() {
    use object::{Object, ObjectSymbol};
    for command in [
        "gcc -Wl,--no-eh-frame-hdr",
        "gcc -g -fno-asynchronous-unwind-tables",
        "gcc -g -fno-asynchronous-unwind-tables -gz=zlib",
        "gcc -g -fno-asynchronous-unwind-tables -gz=zlib-gnu",
        "gcc -g -fno-asynchronous-unwind-tables -Wl,--compress-debug-sections=zstd",
    ] {
        let File { data, source, .. } = File::new(Program::c(command).bytes());
        let elf = object::File::parse(&data[..]).unwrap();
        let work = elf.symbol_by_name("work").unwrap();
        let last = source.layout.offset_of(work.address() + work.size() - 1);
        let start = source.function_start(&data, last.unwrap());
        assert_eq!(start, source.layout.offset_of(work.address()), "{command}");
    }
}

#[test]
fn the_dynamic_linker_is_whole_from_the_first_instruction() {
    for command in ["gcc", "musl-gcc"] {
        let program = Program::c(command);
        let mut tracee = Tracee::start(&program.path);
        let (entry, _) = tracee.unwind();
        for _ in 0..3000 {
            let (stack, truncation) = tracee.unwind();
            assert_eq!(truncation, None, "{command}: {stack:x?}");
            let distance = stack.last().unwrap().1.0.wrapping_sub(entry[0].1.0);
            assert!(distance < 80, "{command}: {stack:x?}");
            tracee.step();
        }
    }
}

fn assert_go_is_whole(go: Go, cgo: bool, flags: &[&str]) {
    let program = Program::go(go, cgo, flags);
    let stacks = stacks(&program, &Symbols::of(&program));
    let is_whole = |stack: &&String| {
        let roots =
            ["runtime.goexit;runtime.main;main.main;", "runtime.mcall;", "runtime.morestack;"];
        // `gogo` is between two goroutines for a few instructions.
        roots.iter().any(|root| stack.starts_with(root)) || stack.contains("];gogo;")
    };
    let broken: Vec<_> = stacks.iter().filter(|stack| !is_whole(stack)).collect();
    assert!(broken.is_empty(), "{broken:#?}");
    for stack in stacks.iter().filter(|it| it.ends_with("main.leaf;")) {
        assert!(stack.contains("main.main;main.work;"), "{stack}");
    }
    assert_seen(&stacks, &["main.main;main.work;main.leaf;"]);
    assert_seen(&stacks, &["main.work;time.Now;time.", ";[vdso];"]);
    assert_seen(&stacks, &["main.work;", "runtime.systemstack;runtime.callers.func1;"]);
    assert_seen(&stacks, &["main.work;main.raise;", "runtime.sigtramp;", "runtime.sighandler;"]);
    assert_seen(&stacks, &["runtime.morestack;runtime.newstack;"]);
    assert_seen(&stacks, &["runtime.mcall;runtime.gosched_m;"]);
    if cgo {
        let parts = [
            "main.work;main.foreign;",
            "runtime.asmcgocall;",
            "in_c",
            "crosscall2;runtime.cgocallback;",
            "main.leaf;",
        ];
        assert_seen(&stacks, &parts);
    }
}

#[test]
fn current_go() {
    assert_go_is_whole(Go::Current, false, &[]);
}

#[test]
fn current_go_with_cgo_and_pie() {
    assert_go_is_whole(Go::Current, true, &["-buildmode=pie"]);
}

#[test]
fn oldest_go() {
    assert_go_is_whole(Go::Oldest, false, &[]);
}

#[test]
fn oldest_go_with_cgo_and_pie() {
    assert_go_is_whole(Go::Oldest, true, &["-buildmode=pie"]);
}

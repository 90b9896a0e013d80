use std::fs::{self, File};
use std::process::Command;
use std::sync::LazyLock;

use object::{Object, ObjectSymbol};
use proptest::prelude::*;

use super::*;
use crate::chunk::ChunkIndex;
use crate::formats::fixtures::{
    Go, Program, damage_part, edits, output, remove_section_headers, section_range, seeded,
};
use crate::formats::rows::RowSource;

/// The addresses of the functions of `main` and of the collector, from the symbol table.
fn functions(data: &[u8]) -> Vec<(String, Range<u64>)> {
    (object::File::parse(data).unwrap().symbols())
        .filter(|symbol| symbol.kind() == object::SymbolKind::Text)
        .map(|it| (it.name().unwrap().to_owned(), it.address()..it.address() + it.size()))
        .filter(|(name, _)| name.starts_with("main.") || name.starts_with("runtime.gc"))
        .collect()
}

fn stripped(program: &Program) -> Vec<u8> {
    let path = program.path.with_extension("stripped");
    output(Command::new("strip").arg("-o").arg(&path).arg(&program.path));
    fs::read(path).unwrap()
}

fn lines_at(table: &GoTable, data: &[u8], address: u64) -> Option<Vec<Line>> {
    table.lines(data, table.layout.offset_of(address)?)
}

/// `addr2line` gives the enclosing function with the innermost file and line.
#[test]
fn names_agree_with_addr2line() {
    for go in [Go::Current, Go::Oldest] {
        let program = Program::go(go, false, &[]);
        let addresses: Vec<_> = (functions(&program.bytes()).into_iter())
            .flat_map(|(_, addresses)| addresses.step_by(7))
            .collect();
        assert!(addresses.len() > 500);
        let input = program.path.with_extension("addresses");
        let text: String = addresses.iter().map(|it| format!("{it:#x}\n")).collect();
        fs::write(&input, text).unwrap();
        let mut addr2line = go.command();
        addr2line.args(["tool", "addr2line"]).arg(&program.path);
        let expected = output(addr2line.stdin(File::open(input).unwrap()));
        let mut expected = expected.lines();

        let data = stripped(&program);
        let table = GoTable::parse(&data).unwrap();
        for address in addresses {
            let lines = lines_at(&table, &data, address).unwrap();
            let place = format!("{}:{}", lines[0].file.as_ref().unwrap(), lines[0].line.unwrap());
            assert_eq!(lines.last().unwrap().function, expected.next().unwrap());
            assert_eq!(place, expected.next().unwrap(), "{go:?} at {address:#x}");
        }
    }
}

fn assert_names_inlined_calls(go: Go) {
    let source = include_str!("../fixtures/main.go");
    let line_of = |text| source.lines().position(|it| it.contains(text)).unwrap() as u32 + 1;
    let expected = [
        ("main.inner", line_of("leaf(n) + 1")),
        ("main.outer", line_of("inner(n) + 2")),
        ("main.work", line_of("outer(3)")),
    ];
    let lld = "-ldflags=-extldflags=-fuse-ld=lld";
    for (cgo, flags) in [
        (false, &[][..]),
        (true, &[]),
        (true, &["-buildmode=pie"]),
        (true, &["-buildmode=pie", lld]),
    ] {
        let program = Program::go(go, cgo, flags);
        let functions = functions(&program.bytes());
        let (_, work) = functions.iter().find(|it| it.0 == "main.work").unwrap();
        let stripped = stripped(&program);
        let mut bare = stripped.clone();
        remove_section_headers(&mut bare);
        for data in [stripped, bare] {
            let table = GoTable::parse(&data).unwrap_or_else(|| panic!("no table with {flags:?}"));
            let found = work.clone().any(|address| {
                let lines = lines_at(&table, &data, address).unwrap();
                (lines.iter().map(|it| (&*it.function, it.line.unwrap()))).eq(expected)
            });
            assert!(found, "cgo: {cgo}, {flags:?}");
        }
    }
}

#[test]
fn inlined_calls_are_named_in_each_layout_of_current_go() {
    assert_names_inlined_calls(Go::Current);
}

#[test]
fn inlined_calls_are_named_in_each_layout_of_the_oldest_go() {
    assert_names_inlined_calls(Go::Oldest);
}

#[test]
fn only_go_code_has_go_names() {
    assert!(GoTable::parse(&Program::c("gcc").bytes()).is_none());
    let data = Program::go(Go::Current, true, &[]).bytes();
    let table = GoTable::parse(&data).unwrap();
    let elf = object::File::parse(&data[..]).unwrap();
    let name = |address| Some(lines_at(&table, &data, address)?.pop()?.function);
    let symbol = |name| elf.symbol_by_name(name).unwrap();

    assert_eq!(name(symbol("_start").address()), None);
    assert_eq!(name(symbol("x_cgo_init").address()), None);
    let leaf = symbol("main.leaf");
    assert_eq!(name(leaf.address() + leaf.size()), None);
    let trampoline = symbol("runtime.sigreturn__sigaction.abi0").address();
    assert_eq!(name(trampoline - 1).unwrap(), "runtime.sigreturn__sigaction");
}

static BINARY: LazyLock<Vec<u8>> =
    LazyLock::new(|| Program::go(Go::Current, false, &["-ldflags=-s -w"]).bytes());

proptest! {
    #![proptest_config(seeded(600))]

    #[test]
    fn damaged_tables_give_bounded_names_and_valid_chunks(part in 0..5_usize, edits in edits()) {
        let intact = GoTable::parse(&BINARY).unwrap();
        let Header { values, functions, .. } = intact.header;
        let table = section_range(&BINARY, ".gopclntab").start;
        let module = section_range(&BINARY, ".go.module").start;
        let records = functions + u32_at(&BINARY, functions + 4).unwrap() as usize;
        let (start, len) =
            [(table + 8, 64), (module + 16, 400), (values, 2000), (functions, 200), (records, 2000)][part];
        let data = damage_part(&BINARY, &(start..start + len), &edits);

        let text = intact.layout.offset_of(intact.text).unwrap();
        if let Some(table) = GoTable::parse(&data) {
            for offset in (text.0..text.0 + 4096).step_by(17) {
                let lines = table.lines(&data, FileOffset(offset));
                prop_assert!(lines.is_none_or(|lines| (1..=128).contains(&lines.len())));
            }
        }
        let chunk = RowSource::parse(&data).unwrap().chunk(&data, ChunkIndex::containing(text));
        prop_assert_ne!(chunk.rules(), [cairn_ebpf::unwind::Rule::Unreadable.pack()]);
    }
}

//! Rules against `readelf`'s reading of real libraries.

use std::fs;
use std::process::Command;

use cairn_ebpf::unwind::{Cfa, Register, ReturnAddress, Saved};

use super::*;
use crate::formats::fixtures::output;

const REGISTERS: [&str; 16] = [
    "rax", "rdx", "rcx", "rbx", "rsi", "rdi", "rbp", "rsp", "r8", "r9", "r10", "r11", "r12", "r13",
    "r14", "r15",
];

pub fn library(name: &str) -> String {
    let path = output(Command::new("gcc").arg(format!("-print-file-name={name}")));
    path.trim().to_owned()
}

/// A row as `readelf --debug-dump=frames-interp` prints it.
#[derive(Clone, Debug)]
pub struct Expected<'a> {
    function: u64,
    pub addresses: Range<u64>,
    pub cfa: &'a str,
    pub return_address: &'a str,
    /// Or arm64's frame pointer.
    pub bp: &'a str,
    /// Or arm64's `x20`.
    pub bx: &'a str,
}

pub fn dump(path: &str) -> String {
    let flags = ["--debug-dump=frames-interp", "--debug-dump=no-follow-links"];
    output(Command::new("readelf").args(flags).arg(path))
}

pub fn expected_rows(dump: &str) -> Vec<Expected<'_>> {
    let hex = |text| u64::from_str_radix(text, 16).unwrap();
    let mut initial = HashMap::new();
    let mut all = Vec::new();
    for entry in dump.split("\n\n") {
        let mut lines = entry.trim_start().lines();
        let title: Vec<_> = lines.next().unwrap_or("").split_whitespace().collect();
        let columns: Vec<_> = lines.next().unwrap_or("").split_whitespace().collect();
        let mut rows: Vec<_> = (lines.filter(|line| !line.contains("ZERO")))
            .map(|line| {
                let cells = line.split_whitespace().filter(|it| !it.starts_with('('));
                let cells: Vec<_> = cells.collect();
                let cell =
                    |name| columns.iter().position(|it| *it == name).map_or("u", |at| cells[at]);
                Expected {
                    function: 0,
                    addresses: hex(cells[0])..0,
                    cfa: cell("CFA"),
                    return_address: cell("ra"),
                    bp: cell(if columns.contains(&"x29") { "x29" } else { "rbp" }),
                    bx: cell(if columns.contains(&"x20") { "x20" } else { "rbx" }),
                }
            })
            .collect();
        match title[..] {
            [offset, _, _, "CIE", ..] => drop(initial.insert(offset, rows)),
            [_, _, _, "FDE", cie, range] => {
                let (start, end) = range["pc=".len()..].split_once("..").unwrap();
                if rows.is_empty() {
                    rows = initial[&cie["cie=".len()..]].clone();
                    rows[0].addresses.start = hex(start);
                }
                let mut end = hex(end);
                for mut row in rows.into_iter().rev() {
                    (row.function, row.addresses.end) = (hex(start), end);
                    end = end.min(row.addresses.start);
                    all.extend((!row.addresses.is_empty()).then_some(row));
                }
            }
            _ => {}
        }
    }
    all
}

fn cfa_text(cfa: Cfa) -> String {
    match cfa {
        Cfa::Offset { base, offset } => {
            format!("{}{offset:+}", REGISTERS[usize::from(base.dwarf())])
        }
        Cfa::Stored { .. } | Cfa::Plt { .. } | Cfa::Goroutine { .. } => "exp".to_owned(),
    }
}

fn saved_agrees(saved: Saved, expected: &str) -> bool {
    match saved {
        Saved::Unchanged => matches!(expected, "u" | "s"),
        Saved::AtCfa(offset) => expected == format!("c{offset:+}"),
        Saved::AtBp(_) => expected == "exp",
        Saved::Lost => expected.starts_with('r'),
    }
}

fn agrees(rule: Rule, row: &Expected) -> bool {
    match rule {
        Rule::Outermost => row.return_address == "u",
        Rule::Signal => row.cfa == "exp" && row.return_address == "exp",
        Rule::Frame { cfa, return_address, bp, bx } => {
            let return_address = match return_address {
                ReturnAddress::OnStack | ReturnAddress::OfLeaf => "c-8".to_owned(),
                ReturnAddress::In(register) => format!("r{}", register.dwarf()),
            };
            cfa_text(cfa) == row.cfa
                && return_address == row.return_address
                && saved_agrees(bp, row.bp)
                && saved_agrees(bx, row.bx)
        }
        _ => false,
    }
}

fn assert_agrees(path: &str, max_unsupported: usize) {
    let mut file = File::new(fs::read(path).unwrap());
    let dump = dump(path);
    let rows = expected_rows(&dump);
    assert!(rows.len() > 1000);
    let mut unsupported = Vec::new();
    for row in &rows {
        for address in [row.addresses.start, row.addresses.end - 1] {
            match file.rule_at(address) {
                Rule::Unsupported => unsupported.push(row.function),
                rule => assert!(agrees(rule, row), "{rule:?} for {row:x?}"),
            }
        }
        let offset = |address| file.source.layout.offset_of(address);
        let start =
            (file.source).function_start(&file.data, offset(row.addresses.end - 1).unwrap());
        assert_eq!(start, offset(row.function));
    }
    unsupported.dedup();
    assert!(unsupported.len() <= max_unsupported, "{unsupported:x?}");
}

/// The exceptions are `longjmp`, `setcontext` and their variants.
#[test]
fn libc_agrees() {
    assert_agrees(&library("libc.so.6"), 5);
}

#[test]
fn the_dynamic_linker_agrees() {
    assert_agrees("/lib64/ld-linux-x86-64.so.2", 1);
}

#[test]
fn libstdcxx_agrees() {
    assert_agrees(&library("libstdc++.so.6"), 0);
}

#[test]
fn libcrypto_agrees() {
    assert_agrees(&library("libcrypto.so.3"), 0);
}

/// The exceptions are in libgcc's unwinder, which returns into an exception's handler.
#[test]
fn cc1plus_agrees() {
    let path = output(Command::new("g++").arg("-print-prog-name=cc1plus"));
    assert_agrees(path.trim(), 4);
}

/// `readelf` prints any expression as `exp`, so these are checked by their shapes.
#[test]
fn the_expressions_of_openssl_are_translated() {
    let path = library("libcrypto.so.3");
    let mut file = File::new(fs::read(&path).unwrap());
    let found: Vec<_> = (expected_rows(&dump(&path)).iter())
        .filter_map(|row| match file.rule_at(row.addresses.start) {
            Rule::Frame { cfa, .. } if row.cfa == "exp" => Some(cfa),
            _ => None,
        })
        .collect();
    let stored = |index, offset| Cfa::Stored { base: Register::SP, index, offset, addend: 8 };
    assert!(found.contains(&stored(None, 40)));
    assert!(found.contains(&stored(Register::from_dwarf(9), 8)));
    assert!(found.contains(&Cfa::Plt { pushed_at: 11 }));
}

/// Hides the rules of real libraries, and compares what is inferred with them.
#[test]
fn inferred_rules_agree_with_the_compilers() {
    for name in ["libc.so.6", "libstdc++.so.6", "libcrypto.so.3"] {
        let path = library(name);
        let mut file = File::new(fs::read(&path).unwrap());
        file.source.eh_frame = None;
        let (mut right, mut wrong, mut all) = (0, 0, 0);
        for row in expected_rows(&dump(&path)) {
            let len = row.addresses.end - row.addresses.start;
            let Rule::Frame { cfa, bp, .. } = file.rule_at(row.addresses.start) else {
                all += len;
                continue;
            };
            // A frame can be described from either of two registers.
            if cfa_text(cfa)[..3] == row.cfa[..3] {
                all += len;
                // After `pop rbp` the compiler still points at the old copy.
                let bp_agrees = !matches!(bp, Saved::AtCfa(_)) || saved_agrees(bp, row.bp);
                if cfa_text(cfa) == row.cfa && bp_agrees {
                    right += len;
                } else {
                    wrong += len;
                }
            }
        }
        let shares = format!("{name}: {right} bytes right and {wrong} wrong of {all}");
        println!("{shares}");
        assert!(right * 100 > all * 92 && wrong * 100 < all, "{shares}");
    }
}

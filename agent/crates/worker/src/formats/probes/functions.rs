//! Finds the function, or the place within one, that a user has named.

use std::collections::BTreeMap;
use std::ops::Range;

use cairn_ebpf::probe::Role;

use super::code::{Code, Function};
use super::instruction::Flow;
use super::nearest::suggest;
use crate::formats::go::GoTable;
use crate::protocol::Site;
use crate::text;

/// The check of the stack's size at the start of a Go function takes at most so many instructions.
const GO_STACK_CHECK: usize = 6;

/// `spec` is `SYMBOL`, `SYMBOL+OFFSET` or an address as `objdump` shows it.
pub fn sites(code: &Code, spec: &str) -> Result<Vec<Site>, String> {
    let go = GoTable::find(&code.symbols.elf);
    let addresses = if let Some(address) = spec.strip_prefix("0x").and(number(spec)) {
        let function = code.functions().map(|it| it.addresses).find(|it| it.contains(&address));
        let function = function.or_else(|| code.extent(address));
        let function = function.ok_or(format!("no function is known to hold {address:#x}"))?;
        vec![instruction_at(code, &function, address - function.start)?]
    } else {
        let split = spec.rsplit_once('+').and_then(|(name, rest)| Some((name, number(rest)?)));
        let (name, offset) = split.unwrap_or((spec, 0));
        let place = |function: Range<u64>| match offset {
            0 if go.is_some() => Ok(after_stack_check(code, &function).unwrap_or(function.start)),
            _ => instruction_at(code, &function, offset),
        };
        named(code, go.as_ref(), name)?.into_iter().map(place).collect::<Result<_, _>>()?
    };
    let site = |at| code.site(at, Role::Hit).ok_or(format!("there is no code at {at:#x}"));
    addresses.into_iter().map(site).collect()
}

fn number(text: &str) -> Option<u64> {
    match text.strip_prefix("0x") {
        Some(digits) => u64::from_str_radix(digits, 16).ok(),
        None => text.parse().ok(),
    }
}

/// A demangled name without its parameters stands for all overloads and instances.
fn named(code: &Code, go: Option<&GoTable>, name: &str) -> Result<Vec<Range<u64>>, String> {
    let of_go = || {
        let functions = go.into_iter().flat_map(|it| it.functions(code.symbols.elf.data, 0..!0));
        functions.filter_map(|it| {
            Some(Function { name: it.name()?, addresses: it.addresses, is_resolver: false })
        })
    };
    let all = || code.functions().chain(of_go());
    let shown = |function: &Function| text::function(&String::from_utf8_lossy(function.name));
    // Demangling takes long, and a mangled name has each identifier as it is.
    let path = name.split(['(', '<']).next().unwrap_or(name);
    let identifier = path.rsplit([':', '~']).next().filter(|it| !it.starts_with("operator"));
    let finder = memchr::memmem::Finder::new(identifier.unwrap_or_default());
    // A demangler puts one space after each comma.
    let spaced = Vec::from_iter(name.split(',').map(str::trim)).join(", ");
    let is_it = |function: &Function| {
        function.name == name.as_bytes()
            || finder.find(function.name).is_some() && is_shown_as(&shown(function), &spaced)
    };
    let (resolvers, found): (Vec<_>, Vec<_>) = all().filter(is_it).partition(|it| it.is_resolver);
    if !resolvers.is_empty() {
        return Err(format!(
            "{name} only chooses a version for the processor; probe that version, such as \
             __{name}_avx2, whose symbol is in the debug file"
        ));
    }
    if found.is_empty() {
        let stripped = match code.symbols.has_section(".symtab") || go.is_some() {
            true => "",
            false => ", and it is stripped",
        };
        let others = suggest(name, all().map(|it| shown(&it)));
        return Err(format!("it has no function {name}{stripped}{others}"));
    }
    let by_start = BTreeMap::from_iter(found.into_iter().map(|it| (it.addresses.start, it)));
    Ok(by_start.into_values().map(|function| function.addresses).collect())
}

/// The cold part of a function is jumped to, and is not the function.
fn is_shown_as(shown: &str, name: &str) -> bool {
    let is_at = |at: usize| {
        let rest = &shown[at + name.len()..];
        // A template's name has its return type before it.
        let has_start = at == 0 || shown[..at].ends_with(' ') && !shown[..at].contains(['(', '<']);
        has_start && (rest.is_empty() || rest.starts_with(['(', '<', '[']))
    };
    !shown.contains(".cold") && shown.match_indices(name).any(|(at, _)| is_at(at))
}

fn instruction_at(code: &Code, function: &Range<u64>, offset: u64) -> Result<u64, String> {
    if offset != 0 && offset >= function.end - function.start {
        return Err(format!("the function has only {:#x} bytes", function.end - function.start));
    }
    let offsets = code.instructions(function.start).map(|(address, _)| address - function.start);
    match offsets.take_while(|&it| it <= offset).last() {
        Some(found) if found == offset => Ok(function.start + offset),
        Some(before) => Err(format!(
            "no instruction begins at +{offset:#x} in its function; one does at +{before:#x}"
        )),
        None => Err(format!("there is no code at {:#x}", function.start)),
    }
}

/// A Go function that has grown its stack, or was preempted, jumps back to its start. A probe there
/// would count that call twice.
fn after_stack_check(code: &Code, function: &Range<u64>) -> Option<u64> {
    let leads_back = |from| {
        let mut block = code.instructions(from).take_while(|&(at, _)| at < function.end);
        let end = block.find(|(_, it)| !matches!(it.flow, Flow::Next | Flow::Call));
        end.is_some_and(|(_, it)| it.flow == Flow::Jump(function.start))
    };
    let checks = (code.instructions(function.start).take(GO_STACK_CHECK)).map_while(
        |(address, it)| match it.flow {
            Flow::Next => Some(None),
            Flow::Branch(target) if leads_back(target) => Some(Some(address + it.bytes)),
            _ => None,
        },
    );
    checks.flatten().last()
}

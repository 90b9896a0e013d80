//! A method's class, name, source file and lines.

use cairn_profile::Line;
use cairn_worker::protocol::MAX_TEXT_BYTES;

use super::layout::Layout;
use crate::profiler::runtimes::vm::Memory;

/// Among the flags of a method's code.
const HAS_LINES: u8 = 1;
/// A method has at most this many bytes, and so as many lines.
const MAX_LINES: usize = 1 << 16;

/// `index` is a place in the method's bytecode.
pub fn line(layout: &Layout, memory: &mut Memory, method: u64, index: Option<u32>) -> Option<Line> {
    let at = &layout.jvm.methods;
    let code = memory.pointer(method, at.method_code)?;
    let pool = memory.pointer(code, at.code_pool)?;
    let name = memory.get(code, at.code_name_index)?;
    let name = constant(layout, memory, pool, name)?;
    let class = memory.pointer(pool, at.pool_class)?;
    let class_name = memory.pointer(class, at.class_name)?;
    let class_name = symbol(layout, memory, class_name)?;

    let mut lines = Vec::new();
    if memory.get::<u8>(code, layout.code_flags)? & HAS_LINES != 0 {
        let size: u16 = memory.get(code, at.code_size)?;
        let table = code.wrapping_add(u64::from(at.code_bytecode) + u64::from(size));
        lines.extend(layout.encoding.lines(memory.stream(table)).take(MAX_LINES));
    }
    let line_at = |index: u32| {
        let exact = lines.iter().find(|entry| entry.0 == index);
        let before = || lines.iter().filter(|entry| entry.0 < index).max_by_key(|entry| entry.0);
        exact.or_else(before).map(|entry| entry.1)
    };
    Some(Line {
        file: source_file(layout, memory, class),
        line: index.and_then(line_at),
        start_line: line_at(0),
        ..Line::function(format!("{}.{name}", stable_name(&class_name).replace('/', ".")))
    })
}

fn source_file(layout: &Layout, memory: &mut Memory, class: u64) -> Option<String> {
    let at = layout.source_file;
    let pool = memory.pointer(class, at.class_pool)?;
    let index = memory.get(if at.is_in_pool { pool } else { class }, at.index)?;
    constant(layout, memory, pool, index)
}

fn constant(layout: &Layout, memory: &mut Memory, pool: u64, index: u16) -> Option<String> {
    let entry = u64::from(layout.jvm.methods.pool_entries) + 8 * u64::from(index);
    let address = memory.pointer(pool, entry).filter(|_| index != 0)?;
    symbol(layout, memory, address)
}

fn symbol(layout: &Layout, memory: &mut Memory, symbol: u64) -> Option<String> {
    let at = &layout.jvm.methods;
    let length = usize::from(memory.get::<u16>(symbol, at.symbol_length)?);
    let text =
        memory.bytes(symbol.wrapping_add(at.symbol_text.into()), length.min(MAX_TEXT_BYTES))?;
    let ellipsis = if length > MAX_TEXT_BYTES { "…" } else { "" };
    let text = cesu8::from_java_cesu8(&text).unwrap_or_else(|_| String::from_utf8_lossy(&text));
    Some(format!("{text}{ellipsis}"))
}

/// Without what differs from run to run: a hidden class's address, and a lambda's serial number.
fn stable_name(class: &str) -> &str {
    const LAMBDA: &str = "$$Lambda";
    let class = match class.rsplit_once("+0x") {
        Some((name, address)) if address.bytes().all(|it| it.is_ascii_hexdigit()) => name,
        _ => class,
    };
    let numbered = class.trim_end_matches(|it: char| it.is_ascii_digit()).strip_suffix('$');
    numbered.filter(|name| name.ends_with(LAMBDA)).unwrap_or(class)
}

#[cfg(test)]
mod tests {
    #[test]
    fn generated_classes_have_the_same_name_in_each_run() {
        for (class, stable) in [
            ("app/Shop$$Lambda$14", "app/Shop$$Lambda"),
            ("app/Shop$$Lambda$14+0x0000000800c03000", "app/Shop$$Lambda"),
            ("app/Shop$$Lambda+0x00007f0c4c000a00", "app/Shop$$Lambda"),
            ("java/lang/invoke/LambdaForm$MH+0x00007f0c4c001000", "java/lang/invoke/LambdaForm$MH"),
            ("app/Shop$1", "app/Shop$1"),
            ("app/Sha256", "app/Sha256"),
        ] {
            assert_eq!(super::stable_name(class), stable);
        }
    }
}

//! Turns a file's strings into text that is fit to show.

use std::fmt::{self, Write};

use super::protocol::MAX_TEXT_BYTES;

const ELLIPSIS: char = '…';

/// Demangled, and without a symbol version.
pub fn function(symbol: &str) -> String {
    let symbol = match symbol.split_once('@') {
        Some((name, _version)) if !name.is_empty() => name,
        _ => symbol,
    };
    rust(symbol).or_else(|| cpp(symbol)).unwrap_or_else(|| bounded(symbol))
}

pub fn bounded(text: &str) -> String {
    Bounded::collect(|out| out.write_str(text)).unwrap_or_default()
}

fn rust(symbol: &str) -> Option<String> {
    // The demangler also takes symbols with no underscore in front, and `Read` is not one.
    let is_mangled = symbol.starts_with("_R") || symbol.starts_with("_ZN");
    let name = rustc_demangle::try_demangle(symbol).ok();
    let name = name.filter(|_| is_mangled)?;
    Bounded::collect(|out| write!(out, "{name:#}"))
}

fn cpp(symbol: &str) -> Option<String> {
    // Without the prefix, a C function called `f` would be the type `float`.
    if !symbol.starts_with("_Z") {
        return None;
    }
    let name = cpp_demangle::Symbol::new(symbol).ok()?;
    Bounded::collect(|out| name.structured_demangle(out, &Default::default()))
}

/// Stops its writer at the limit: a short mangled name can expand exponentially.
#[derive(Default)]
struct Bounded {
    text: String,
    is_full: bool,
}

impl Bounded {
    fn collect(write: impl FnOnce(&mut Self) -> fmt::Result) -> Option<String> {
        let mut out = Self::default();
        let result = write(&mut out);
        if out.is_full {
            out.text.push(ELLIPSIS);
        }
        ((result.is_ok() || out.is_full) && !out.text.is_empty()).then_some(out.text)
    }
}

impl Write for Bounded {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        let room = MAX_TEXT_BYTES - ELLIPSIS.len_utf8() - self.text.len();
        self.text.push_str(&text[..text.floor_char_boundary(room)]);
        self.is_full |= text.len() > room;
        if self.is_full { Err(fmt::Error) } else { Ok(()) }
    }
}

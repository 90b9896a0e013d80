//! Turns a file's strings into text that is fit to show.

use std::collections::HashMap;
use std::fmt::{self, Write};

use super::itanium;
use super::protocol::MAX_TEXT_BYTES;

const ELLIPSIS: char = '…';
const REMEMBERED_NAMES: usize = 128;

/// Remembers the last few names, since neighbouring addresses have the same functions.
#[derive(Default)]
pub struct Demangler(HashMap<String, String>);

impl Demangler {
    pub fn get(&mut self, symbol: &str) -> String {
        if self.0.len() >= REMEMBERED_NAMES {
            self.0.clear();
        }
        self.0.entry(symbol.to_owned()).or_insert_with(|| function(symbol)).clone()
    }
}

/// Demangled, and without a symbol version.
pub fn function(symbol: &str) -> String {
    let symbol = unversioned(symbol);
    let partly = || itanium::qualified_name(symbol, cpp);
    let mut name =
        rust(symbol).or_else(|| cpp(symbol)).or_else(partly).unwrap_or_else(|| symbol.into());
    bound(&mut name);
    name
}

pub fn unversioned(symbol: &str) -> &str {
    match symbol.split_once('@') {
        Some((name, _version)) if !name.is_empty() => name,
        _ => symbol,
    }
}

pub fn bound(text: &mut String) {
    if text.len() > MAX_TEXT_BYTES {
        text.truncate(text.floor_char_boundary(MAX_TEXT_BYTES - ELLIPSIS.len_utf8()));
        text.push(ELLIPSIS);
    }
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

//! A function's name and script, from its `SharedFunctionInfo`.

use percent_encoding::percent_decode_str;

use super::heap::{Heap, Object};

// A scope begins with its flags, and has its count of variables two words on.
const SCOPE_FLAGS: u64 = 8;
const SCOPE_LOCALS: u64 = 24;
/// With more variables than this, a scope has their names in one table.
const MAX_INLINE_NAMES: u64 = 74;
// Among the flags, each for a part that may follow the variables.
const HAS_CLASS_VARIABLE: u32 = 1 << 10;
const HAS_NAME: u32 = 3 << 12;
const HAS_INFERRED_NAME: u32 = 1 << 14;

#[derive(Debug, PartialEq, Eq)]
pub struct Function {
    /// As V8's own profiler gives it.
    pub name: String,
    pub script: Object,
    pub file: Option<String>,
    /// The character of the script at which it begins.
    pub start: Option<u32>,
}

impl Function {
    pub fn unknown(script: Object) -> Self {
        Self { name: "[unknown]".to_owned(), script, file: None, start: None }
    }

    pub fn read(heap: &mut Heap, shared: Object) -> Option<Self> {
        let build = heap.build;
        heap.is(shared, build.shared_type).then_some(())?;
        let script = heap.typed(shared, build.shared_script, build.script_type)?;
        let file = heap.object(script, build.script_name).and_then(|name| heap.text(name));
        // A function has a scope only while it is compiled.
        let (name, start) = match heap.object(shared, build.shared_name)? {
            scope if heap.is(scope, build.scope_type) => from_scope(heap, scope)?,
            name => (heap.text(name)?, None),
        };
        Some(Self {
            name: if name.is_empty() { "(anonymous)".to_owned() } else { name },
            script,
            file: file.filter(|it| !it.is_empty()).map(path),
            start,
        })
    }
}

/// A module goes by its URL.
fn path(script: String) -> String {
    script
        .strip_prefix("file://")
        .map_or(script.clone(), |it| percent_decode_str(it).decode_utf8_lossy().into_owned())
}

fn from_scope(heap: &mut Heap, scope: Object) -> Option<(String, Option<u32>)> {
    // A small integer at first, and later a plain one.
    let [plain, small]: [u32; 2] = heap.raw(scope, SCOPE_FLAGS)?;
    let flags = if plain == 0 { small } else { plain };
    let locals = u64::try_from(heap.integer(scope, SCOPE_LOCALS)?).ok()?;
    let names = if locals > MAX_INLINE_NAMES { 1 } else { locals };
    let variables = SCOPE_FLAGS + 8 * u64::from(heap.build.scope_variables);
    let mut next = variables + 8 * (names + locals + u64::from(flags & HAS_CLASS_VARIABLE != 0));
    let mut name = String::new();
    for (flag, words) in [(HAS_NAME, 2), (HAS_INFERRED_NAME, 1)] {
        if flags & flag != 0 {
            if name.is_empty() {
                name = heap.object(scope, next).and_then(|it| heap.text(it)).unwrap_or_default();
            }
            next += 8 * words;
        }
    }
    // The position came last at first, and later took the room in front of the variables.
    let position = if variables > SCOPE_LOCALS + 8 { SCOPE_LOCALS + 8 } else { next };
    Some((name, heap.integer(scope, position).and_then(|start| start.try_into().ok())))
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_a_url_is_decoded() {
        assert_eq!(super::path("file:///my%20%C3%A4pp/a.mjs".into()), "/my äpp/a.mjs");
        assert_eq!(super::path("/100%20/a.js".into()), "/100%20/a.js");
    }
}

//! Makes a function, a file and a line of a runtime's name, so that its tiers merge.

use cairn_profile::Line;
use cairn_profile::text::shortened;
use cairn_worker::protocol::MAX_TEXT_BYTES;

/// How V8's names for JavaScript begin. A sign for the tier may follow.
pub const V8_KINDS: [&str; 6] =
    ["JS:", "LazyCompile:", "Function:", "Script:", "Eval:", "InterpretedFunction:"];
const V8_TIERS: [char; 5] = ['~', '^', '+', '*', '\''];
const DOTNET_TIERS: [&str; 5] =
    ["[Optimized", "[QuickJitted", "[Instrumented", "[MinOptJitted", "[PreJIT"];

pub fn tidy(name: &[u8]) -> Line {
    let name = String::from_utf8_lossy(&name[..name.len().min(2 * MAX_TEXT_BYTES)]);
    let name = shortened(name.trim(), MAX_TEXT_BYTES);
    if let Some(rest) = V8_KINDS.iter().find_map(|kind| name.strip_prefix(kind)) {
        return javascript(rest.trim_start_matches(V8_TIERS));
    }
    let tier =
        name.rfind('[').filter(|&at| DOTNET_TIERS.iter().any(|it| name[at..].starts_with(it)));
    Line::function(&name[..tier.unwrap_or(name.len())])
}

/// `NAME FILE:LINE`, perhaps with `:COLUMN`. Both the name and the file may have spaces.
fn javascript(text: &str) -> Line {
    let starts = [" /", " file:", " node:"].iter().filter_map(|start| text.find(start));
    let (function, mut file) =
        text.split_at(starts.min().or(text.rfind(' ')).unwrap_or(text.len()));
    let mut line = None;
    for _ in ["column", "line"] {
        if let Some((before, Ok(number))) = file.rsplit_once(':').map(|(a, b)| (a, b.parse())) {
            (file, line) = (before, Some(number));
        }
    }
    let file = file.trim_start().trim_start_matches("file://");
    Line {
        function: if function.is_empty() { "(anonymous)" } else { function }.to_owned(),
        file: (!file.is_empty()).then(|| file.to_owned()),
        line: line.filter(|&line| line > 0),
        ..Line::default()
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn tiers_of_one_function_have_one_name() {
        for (name, function, file, line) in [
            ("JS:*hotLoop /app/a.js:3", "hotLoop", Some("/app/a.js"), Some(3)),
            ("JS:~hotLoop /app/a.js:3:17", "hotLoop", Some("/app/a.js"), Some(3)),
            (
                "LazyCompile:^get size file:///my app/a.mjs:9:1",
                "get size",
                Some("/my app/a.mjs"),
                Some(9),
            ),
            ("JS:~ node:internal/url:1:1", "(anonymous)", Some("node:internal/url"), Some(1)),
            ("JS:*run [eval]:2:5", "run", Some("[eval]"), Some(2)),
            ("Builtin:ArrayMap", "Builtin:ArrayMap", None, None),
            ("long Hot.spin(long[])", "long Hot.spin(long[])", None, None),
            ("void [App] Hot::Spin()[OptimizedTier1]", "void [App] Hot::Spin()", None, None),
        ] {
            let found = super::tidy(name.as_bytes());
            assert_eq!(
                (&*found.function, found.file.as_deref(), found.line),
                (function, file, line)
            );
        }
    }
}

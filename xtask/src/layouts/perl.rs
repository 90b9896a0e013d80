//! The table of Perl's fields, by each version's minor number and whether it has threads.

use anyhow::Result;

use super::Source::{self, Conda, Debian};
use crate::tools::runtimes::PERL;

const SOURCES: [(u8, Source); 4] = [
    (32, Conda("5.32")),
    (36, Debian("bookworm", "libperl5.36")),
    (40, Debian("trixie", "libperl5.40")),
    (44, Conda("5.44")),
];

/// A version that neither has is listed if those before and after it agree.
pub fn run() -> Result<()> {
    let mut rows = Vec::new();
    for has_threads in [true, false] {
        let mut before = None;
        for (minor, source) in SOURCES {
            let flags: &[&str] = if has_threads { &[] } else { &["-DWITHOUT_THREADS"] };
            let fields = super::probe("perl", &[source.headers(&PERL, "cop.h")?], flags)?;
            let has_same_before = before.replace(fields.clone()).is_some_and(|it| it == fields);
            if minor == 36 {
                // 5.34 has this interpreter, and the stashes of 5.32.
                let lines = fields
                    .lines()
                    .map(|it| if it.starts_with("stash_extra") { "stash_extra: 0," } else { it });
                rows.push((format!("(34, {has_threads})"), lines.collect()));
            }
            let minors = has_same_before.then_some(minor - 2).into_iter().chain([minor]);
            rows.extend(minors.map(|minor| (format!("({minor}, {has_threads})"), fields.clone())));
        }
    }
    super::write("perl", "(u8, bool)", &rows)
}

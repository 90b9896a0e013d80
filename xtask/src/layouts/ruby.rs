//! The table of Ruby's fields, by version.
//!
//! Ruby does not install these headers. The crate `rbspy-ruby-structs` has what bindgen has made of
//! them for each release.

use anyhow::{Result, ensure};

const CRATE: &str = "rbspy-ruby-structs@0.55.0";
/// Each with its newest release, which must agree with its first.
const VERSIONS: [(&str, u8); 5] = [("3.1", 7), ("3.2", 11), ("3.3", 13), ("3.4", 12), ("4.0", 9)];

pub fn run() -> Result<()> {
    let probe = |version: &str, release: u8| {
        let file = format!("src/ruby_{}_{release}.rs", version.replace('.', "_"));
        super::probe_bindings("ruby", version, CRATE, &file)
    };
    let mut rows = Vec::new();
    for (version, newest) in VERSIONS {
        let (first, fields) = (probe(version, 0)?, probe(version, newest)?);
        // Cairn needs that number only in a stripped file, and does without it.
        let places = |fields: &str| fields.split("first_free_id").next().map(String::from);
        ensure!(
            places(&first) == places(&fields),
            "Ruby {version} has changed:\n{first}\n{fields}"
        );
        rows.push((format!("{version:?}"), fields));
    }
    super::write("ruby", "&str", &rows)
}

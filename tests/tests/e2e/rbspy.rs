//! Cairn beside rbspy, at once, on a real program.

use std::env;

use anyhow::{Context, Result};
use cairn_tests::sandbox::Sandbox;
use cairn_tests::shares::{Counts, ensure_agreement, innermost};

use crate::scripts::is_interpreted;
use crate::vms::is_whole_and_named;

/// The two differ in how they name a method's class and its blocks. rbspy has no path for built-in code.
fn key(label: &str, path: &str) -> String {
    let method = label.rsplit([' ', '#', '.']).next().unwrap_or("");
    let file = path.rsplit('/').next().filter(|_| !path.starts_with('<'));
    format!("{method} in {}", file.unwrap_or("unknown"))
}

#[test]
#[ignore = "takes 40 seconds of CPU time; run `cargo xtask compare`"]
fn agrees_on_rdoc_as_it_documents_rubygems() -> Result<()> {
    let (sandbox, rbspy) = (Sandbox::new()?, env::var("CAIRN_TEST_RBSPY")?);
    // The system's Ruby, since rbspy does not know the newest.
    let rdoc = "4.times { RDoc::RDoc.new.document(['-q', %(--op=#{_1}), %(#{Gem::RUBYGEMS_DIR}/rubygems)]) }";
    // It may not notice that a command of its own has ended.
    let script = r#"ruby -rrdoc/rdoc -e "$1" 2>/dev/null & ruby=$!
        "$0" record --pid $ruby --rate 301 --silent \
            --format collapsed --file spied --raw-file raw & spy=$!
        wait $ruby; kill -INT $spy; wait $spy"#;
    let command = ["sh", "-c", script, &rbspy, rdoc];
    let profile = sandbox.record(&command)?.profile.of_process("ruby");
    profile.ensure_share("whole and named", 98, is_whole_and_named)?;

    // A method that is written in C counts for its caller.
    let mut theirs = Counts::new();
    for line in sandbox.read(&sandbox.path("spied"))?.lines() {
        let (stack, count) = line.rsplit_once(' ').context("no count")?;
        let mut frames = stack.rsplit(';').filter_map(|frame| frame.rsplit_once(" - "));
        if let Some((label, place)) = frames.find(|(label, _)| !label.ends_with("[c function]")) {
            let path = place.rsplit_once(':').map_or(place, |(path, _)| path);
            *theirs.entry(key(label, path)).or_default() += count.parse::<usize>()?;
        }
    }
    let ours = innermost(&profile, |it| {
        (is_interpreted(it) && !it.source.is_empty()).then(|| key(&it.function, &it.source))
    });
    ensure_agreement("rbspy", &theirs, &ours)
}

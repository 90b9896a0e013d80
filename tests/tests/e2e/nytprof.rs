//! Cairn beside Devel::NYTProf, at once, on a real program.

use std::env;

use anyhow::{Context, Result};
use cairn_tests::sandbox::Sandbox;
use cairn_tests::shares::{Counts, ensure_totals_agree, totals};

use crate::scripts::is_interpreted;
use crate::vms::is_whole_and_named;

const SCRIPT: &str = r#"use Config; use Pod::Man;
    sub format_all {
        while (1) {
            for my $module (glob "$Config{privlib}/{,*/}*.pm") {
                my $parser = Pod::Man->new;
                $parser->output_string(\my $page);
                $parser->parse_file($module);
                return if (times)[0] + (times)[1] > 12;
            }
        }
    }
    format_all();"#;
const OUTERMOST: &str = "main::format_all";

/// Each sub's microseconds, with those of its callees.
const REPORT: &str = r#"use Devel::NYTProf::Data;
    my $subs = Devel::NYTProf::Data->new({filename => 'nytprof.out', quiet => 1})->subname_subinfo_map;
    printf "%s %d\n", $_, $subs->{$_}->incl_time * 1e6 for keys %$subs;"#;

#[test]
#[ignore = "takes 20 seconds of CPU time; run `cargo xtask compare`"]
fn agrees_on_pod_man_as_it_formats_the_standard_library() -> Result<()> {
    let (sandbox, root) = (Sandbox::new()?, env::var("CAIRN_TEST_NYTPROF")?);
    // It times each call, here by the process's CPU clock, and no statement or single operator.
    let command = r#"export NYTPROF=clock=2:stmts=0:slowops=0:calls=0:nameanonsubs=0
        exec perl -I "$(echo "$0"/usr/lib/*/perl5/*)" "$@""#;
    let perl = ["sh", "-c", command, &root];
    let script = sandbox.write("format.pl", SCRIPT)?;
    let profile = sandbox.record(&[&perl[..], &["-d:NYTProf", &script]].concat())?.profile;
    let profile = profile.of_process("perl");
    profile.ensure_share("whole and named", 98, is_whole_and_named)?;

    let mut theirs = Counts::new();
    for line in sandbox.run(&[&perl[..], &["-e", REPORT]].concat())?.lines() {
        let (sub, microseconds) = line.rsplit_once(' ').context("no time")?;
        theirs.insert(sub.to_owned(), microseconds.parse()?);
    }
    let all = *theirs.get(OUTERMOST).context("the program has not run")?;
    let ours = totals(&profile.only(|it| it.has(OUTERMOST)), is_interpreted);
    ensure_totals_agree("NYTProf, whose samples are microseconds,", (theirs, all), ours)
}

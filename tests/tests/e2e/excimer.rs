//! Cairn beside Excimer, at once, on a real program.

use std::env;

use anyhow::Result;
use cairn_tests::sandbox::Sandbox;
use cairn_tests::shares::{ensure_totals_agree, folded_totals, totals};

use crate::scripts::is_interpreted;
use crate::vms::is_whole_and_named;

/// Excimer's timer follows the kernel's tick, so a shorter period would give no more samples.
const SCRIPT: &str = r#"<?php
    require 'PhpParser/autoload.php';
    $profiler = new ExcimerProfiler;
    $profiler->setEventType(EXCIMER_CPU);
    $profiler->setPeriod(0.0041);
    $profiler->start();
    $parser = (new PhpParser\ParserFactory)->create(PhpParser\ParserFactory::PREFER_PHP7);
    $traverser = new PhpParser\NodeTraverser;
    $traverser->addVisitor(new PhpParser\NodeVisitor\NameResolver);
    $printer = new PhpParser\PrettyPrinter\Standard;
    while (getrusage()['ru_utime.tv_sec'] < 16)
        foreach (glob(get_include_path() . '/PhpParser/{,*/,*/*/}*.php', GLOB_BRACE) as $file)
            $printer->prettyPrintFile($traverser->traverse($parser->parse(file_get_contents($file))));
    $profiler->stop();
    file_put_contents('theirs', $profiler->getLog()->formatCollapsed());"#;

#[test]
#[ignore = "takes 20 seconds of CPU time; run `cargo xtask compare`"]
fn agrees_on_php_parser_as_it_formats_its_own_source() -> Result<()> {
    let (sandbox, root) = (Sandbox::new()?, env::var("CAIRN_TEST_EXCIMER")?);
    let command = r#"exec php -d extension="$(echo "$0"/usr/lib/php/*/excimer.so)" \
        -d include_path="$0/usr/share/php" "$1""#;
    let script = sandbox.write("format.php", SCRIPT)?;
    let profile = sandbox.record(&["sh", "-c", command, &root, &script])?.profile.of_process("php");
    profile.ensure_share("whole and named", 98, is_whole_and_named)?;

    // Excimer waits for the next jump or call, which moves samples among the innermost functions.
    let is_method = |name: &str| name.contains("::");
    let theirs = folded_totals(&sandbox.read(&sandbox.path("theirs"))?, is_method)?;
    let ours = totals(&profile.only(|it| it.has("{main}")), is_interpreted);
    ensure_totals_agree("Excimer", theirs, ours)
}

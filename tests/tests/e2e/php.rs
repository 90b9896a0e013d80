//! The frames of PHP.

use std::env;

use anyhow::{Result, ensure};
use cairn_tests::profile::Profile;
use cairn_tests::sandbox::Sandbox;
use cairn_tests::versions::{with_each, with_some};
use cairn_tests::workload::SOURCES;

use crate::scripts::{Language, ensure_no_name_is_lent, is_interpreted};
use crate::vms::ensure_equal;

pub const PHP: Language =
    Language { program: "php", others: "CAIRN_TEST_PHPS", script: "spinner.php" };

fn version(php: &str) -> Result<u32> {
    Ok(Sandbox::new()?.run(&[php, "-r", "echo PHP_VERSION_ID;"])?.parse()?)
}

fn ensure_as_backtrace(php: &[&str]) -> Result<()> {
    recorded_as_backtrace(php).map(drop)
}

fn recorded_as_backtrace(php: &[&str]) -> Result<Profile> {
    let (profile, expected) = PHP.record_chain(php)?;
    ensure_equal(&php.join(" "), &profile, is_interpreted, &expected)?;
    let order = [
        "{main}",
        "array_filter",
        "zend_call_function",
        "Stairs::descend",
        "zend_generator_resume",
        "produce",
    ];
    profile.ensure_share("in order", 85, |it| it.passes(&order))?;
    Ok(profile)
}

#[test]
fn stacks_are_those_of_its_backtrace_among_the_native_frames() -> Result<()> {
    with_each(PHP.program, PHP.others, |php| ensure_as_backtrace(&[php]))
}

fn ensure_so_under_each_jit(php: &str) -> Result<()> {
    let modes = if version(php)? < 80_000 { &[][..] } else { &["function", "tracing"] };
    // In an arm64 guest, no configuration loads it.
    let has_cache = Sandbox::new()?.run(&[php, "-m"])?.contains("Zend OPcache");
    let load = if has_cache { "-dopcache.enable=1" } else { "-dzend_extension=opcache" };
    modes.iter().try_for_each(|mode| {
        let (cache, jit) = ("-dopcache.enable_cli=1", &format!("-dopcache.jit={mode}"));
        let profile = recorded_as_backtrace(&[
            php,
            load,
            cache,
            "-dopcache.file_update_protection=0",
            "-dopcache.jit_buffer_size=8M",
            jit,
        ])?;
        // Compiled code does not say which line it is at.
        profile.ensure_share("without a stale line", 50, |it| {
            it.frames.iter().any(|frame| frame.function == "spin" && frame.line == 0)
        })
    })
}

#[test]
fn so_they_are_under_each_jit() -> Result<()> {
    with_some(PHP.program, PHP.others, ensure_so_under_each_jit)
}

#[test]
#[ignore = "needs CAIRN_TEST_ZTS_PHP"]
fn a_zts_build_is_read_as_any_other() -> Result<()> {
    let (sandbox, php) = (Sandbox::new()?, format!("{}/bin/php", env::var("CAIRN_TEST_ZTS_PHP")?));
    let question = "echo PHP_ZTS && extension_loaded('Zend OPcache');";
    ensure!(sandbox.run(&[&php, "-r", question])? == "1", "{php} lacks threads or opcache");
    let stripped = sandbox.path("php");
    sandbox.run(&["strip", &php, "-o", &stripped])?;
    ensure_as_backtrace(&[&php])?;
    ensure_as_backtrace(&[&stripped])?;
    ensure_so_under_each_jit(&stripped)
}

#[test]
#[ignore = "needs CAIRN_TEST_ZTS_PHP"]
fn a_zts_library_gives_each_thread_its_own_frames() -> Result<()> {
    let (sandbox, prefix) = (Sandbox::new()?, env::var("CAIRN_TEST_ZTS_PHP")?);
    let build = r#"strip "$0"/lib/libphp.so -o libphp.so
        cc -Wall -Werror -D_GNU_SOURCE $("$0"/bin/php-config --includes) "$1" -pthread -L. -lphp -o server"#;
    sandbox.run(&["sh", "-ec", build, &prefix, &format!("{SOURCES}/php_threads.c")])?;
    for folder in [format!("{prefix}/lib"), sandbox.path("")] {
        let command = ["env", &format!("LD_LIBRARY_PATH={folder}"), "./server", "2000"];
        let profile = sandbox.record(&command)?.profile;
        for (thread, own, other) in [("thread0", "in0", "in1"), ("thread1", "in1", "in0")] {
            let profile = profile.only(|it| it.has(thread));
            ensure!(profile.count_of(|it| it.has(other)) == 0, "{profile}");
            profile.ensure_share(thread, 85, |it| it.passes(&[thread, "{main}", own]))?;
        }
    }
    Ok(())
}

#[test]
fn the_code_of_a_regular_expression_is_not_taken_for_the_jits() -> Result<()> {
    let script =
        "for ($n = 0; $n < 300; $n++) preg_match('/(a|b)*c/', str_repeat('ab', 500) . 'dc');";
    let profile = Sandbox::new()?.record(&[PHP.program, "-r", script])?.profile;
    let matching = profile.only(|it| it.has("preg_match"));
    ensure!(matching.count() > 0 && matching.count_of(|it| it.has("execute_ex")) == 0, "{profile}");
    Ok(())
}

#[test]
fn a_fiber_has_its_own_frames() -> Result<()> {
    // What lies above a fiber's stack differs from run to run, and must not matter.
    let mut profile = Profile::default();
    for _ in 0..4 {
        profile.samples.extend(PHP.record(&[PHP.program], "fiber", &[])?.profile.samples);
    }
    profile.ensure_share("in the fiber", 85, |it| {
        it.passes(&["inFiber", "spin"]) && !it.has("{main}") && !it.root().starts_with("[truncated")
    })
}

#[test]
fn scripts_that_fpm_serves_by_turns_lend_each_other_no_names() -> Result<()> {
    let pool = "[global]\nerror_log=log\n[a]\nlisten=$PWD/socket\npm=static\npm.max_children=1";
    ["", "-dzend_extension=opcache -dopcache.file_update_protection=0"].iter().try_for_each(
        |flags| {
            let command = format!(
                "echo \"{pool}\" >fpm.conf; /usr/sbin/php-fpm?.? -nFR {flags} -p $PWD -y fpm.conf &
            php {} request $0 socket; kill $!; wait",
                PHP.script()
            );
            ensure_no_name_is_lent(&command, "call", "gen")
        },
    )
}

#[test]
fn time_off_the_cpu_has_its_frames() -> Result<()> {
    PHP.ensure_waits_have_frames("usleep")
}

#[test]
fn a_short_process_in_a_container_is_named() -> Result<()> {
    PHP.ensure_a_short_process_is_named("spin")
}

#[test]
fn a_deep_recursion_is_whole_or_says_that_it_was_cut() -> Result<()> {
    let script = "function descend($n, $end) { if ($n) descend($n - 1, $end); else while (microtime(true) < $end) for ($i = 0; $i < 10000; $i++); }
        descend((int) $argv[1], microtime(true) + $argv[2]);";
    PHP.ensure_deep_stacks_are_whole_or_cut("-r", script)
}

#[test]
fn it_can_be_turned_off() -> Result<()> {
    PHP.ensure_it_can_be_turned_off()
}

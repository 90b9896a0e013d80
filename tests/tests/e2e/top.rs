//! `cairn top`.

use std::time::Duration;
use std::{fs, thread};

use anyhow::{Context, Result, ensure};
use cairn_tests::cgroup::Cgroup;
use cairn_tests::colours::actor;
use cairn_tests::pace::{ClockCheck, ensure_share, eventually, lengthened};
use cairn_tests::process::Process;
use cairn_tests::record::cairn;
use cairn_tests::sandbox::Sandbox;
use cairn_tests::terminal::Terminal;
use rustix::process::Signal;

fn start(sandbox: &Sandbox, arguments: &[&str]) -> Result<(Terminal, Process)> {
    Terminal::start(sandbox, &[&[&cairn()?, "top", "-i", "200ms"], arguments].concat())
}

/// The words of the first line that has all of `wanted` among them.
fn row<'a>(text: &'a str, wanted: &[&str]) -> Option<Vec<&'a str>> {
    let mut rows = text.lines().map(|line| Vec::from_iter(line.split_whitespace()));
    rows.find(|words| wanted.iter().all(|word| words.contains(word)))
}

fn in_order(text: &str, parts: &[&str]) -> bool {
    parts.iter().try_fold(text, |rest, part| Some(rest.split_once(part)?.1)).is_some()
}

#[test]
fn keys_group_search_follow_calls_and_pause() -> Result<()> {
    let cgroup = Cgroup::new()?;
    let container = cgroup.child(&format!("docker-{}.scope", "c1".repeat(32)))?;
    let sandbox = Sandbox::new()?;
    let red = sandbox.spawn(&container.around(&[&actor("red").build()?, "spin", "999000"]))?;
    let mut green = sandbox.spawn(&[&actor("green").build()?, "pause", "spin", "999000"])?;
    let (mut terminal, mut top) = start(&sandbox, &["-a"])?;
    terminal.await_screen(|screen| row(screen, &["red_work", "red"]).is_some())?;
    ensure!(!terminal.is_ordinary()?);

    terminal.press("2")?;
    terminal.await_screen(|screen| row(screen, &["c1c1c1c1c1c1", "red_work"]).is_some())?;
    terminal.press("\t")?;
    terminal.await_screen(|screen| row(screen, &[red.pid(), "red", "red_work"]).is_some())?;

    terminal.press("/RED_EN\r")?;
    terminal.await_screen(|screen| screen.contains("red_entry") && !screen.contains("red_work"))?;
    terminal.press("\r")?;
    let calls = ["red_entry", "CALLED BY (1)", "call_red", "CALLS", "red_work"];
    terminal.await_screen(|screen| in_order(screen, &calls))?;
    terminal.press("\r")?;
    let further = ["call_red", "CALLED BY (1)", "take_steps", "CALLS", "red_entry"];
    terminal.await_screen(|screen| in_order(screen, &further))?;
    terminal.press("\x1b[D")?;
    terminal.await_screen(|screen| in_order(screen, &calls))?;

    terminal.press("/_work\r ")?;
    let paused = terminal.await_screen(|screen| in_order(screen, &["PAUSED", "resume"]))?;
    green.resume()?;
    thread::sleep(Duration::from_millis(700));
    terminal.await_screen(|screen| screen == paused)?;
    terminal.press(" ")?;
    terminal.await_screen(|screen| screen.contains("green_work") && !screen.contains("PAUSED"))?;

    terminal.resize(6, 30)?;
    terminal.press("1")?;
    terminal.await_screen(|screen| screen.contains("% ") && screen.contains("  green_work"))?;
    terminal.press("q")?;
    top.finish()?;
    ensure!(terminal.is_ordinary()?);
    Ok(())
}

#[test]
fn escape_codes_in_names_stay_text_and_a_signal_restores_the_terminal() -> Result<()> {
    let sandbox = Sandbox::new()?;
    let (red, program) = (actor("red").build()?, sandbox.path("\x1b]0;pwned\x07"));
    let mut bytes = fs::read(&red)?;
    let name = bytes.windows(9).position(|text| text == b"red_work\0").context("no symbol")?;
    bytes[name..name + 8].copy_from_slice(b"\x1b[41mbad");
    sandbox.run(&["install", &sandbox.write("patched", bytes)?, &program])?;
    let workload = sandbox.spawn(&[&program, "spin", "999000"])?;

    let (mut terminal, mut top) = start(&sandbox, &["--by", "process", "-p", workload.pid()])?;
    let spelt = [r"\u{1b}]0;pwned\u{7}", r"\u{1b}[41mbad"];
    terminal.await_screen(|screen| row(screen, &spelt).is_some())?;
    top.signal(Signal::TERM)?;
    top.finish()?;
    ensure!(terminal.is_ordinary()?);
    terminal.await_screen(|screen| screen.contains("SELF%") && row(screen, &spelt).is_some())?;
    terminal.await_text(|all| {
        !all.contains("\x1b]0") && !all.contains("\x1b[41m") && !all.contains('\x07')
    })?;
    Ok(())
}

#[test]
fn a_command_gets_neither_the_screen_nor_the_keys_and_ends_with_top() -> Result<()> {
    let sandbox = Sandbox::new()?;
    let script = r#"trap 'echo ended >trapped; exit' TERM
        printf '\033[?1049lsaid\n'; echo complained >&2; (echo direct >/dev/tty) 2>/dev/null
        cat; "$0" spin 999000"#;
    let (mut terminal, mut top) = start(&sandbox, &["sh", "-c", script, &actor("red").build()?])?;
    terminal.await_screen(|screen| screen.contains("red_work"))?;
    terminal.await_text(|all| {
        ["said", "complained", "direct"].iter().all(|word| !all.contains(word))
    })?;
    terminal.press("o")?;
    let output = [r"\u{1b}[?1049lsaid", "complained"];
    terminal.await_screen(|screen| in_order(screen, &output))?;
    terminal.press_ctrl_c()?;
    top.finish()?;
    ensure!(terminal.is_ordinary()?);
    terminal.await_screen(|screen| in_order(screen, &output))?;
    ensure!(fs::read_to_string(sandbox.path("trapped"))? == "ended\n");
    Ok(())
}

#[test]
fn plain_text_agrees_with_the_commands_clock_and_has_its_status() -> Result<()> {
    let sandbox = Sandbox::new()?;
    let (cairn, red, clock) = (cairn()?, actor("red").build()?, ClockCheck::start()?);
    let flags = [&cairn, "top", "-F", "997", "-i", "200ms", "-w", "10m", "-n", "999", "--"];
    // An emulated machine takes seconds to name its first table.
    let spin = lengthened(600, 10).to_string();
    let mut top = sandbox.spawn(&[&flags[..], &[&red, "spin", &spin, "exit", "7"]].concat())?;
    ensure!(top.wait()?.code() == Some(7), "{}", top.stderr()?);
    let text = top.stdout()?;
    ensure!(text.matches("CPU time in red: ").count() > 1 && !text.contains('\x1b'), "{text}");

    let last = text.rsplit("\n\n").next().context("no table")?;
    ensure!(
        last.contains(" 0 dropped")
            && last.lines().nth(2).is_some_and(|top| top.ends_with(" red_work")),
        "{last}"
    );
    let time = |function, from_end: usize| -> Result<Duration> {
        let words = row(last, &[function]).with_context(|| format!("no {function} in:\n{last}"))?;
        let at = words.len() - from_end;
        let scale = if words[at + 1] == "ms" { 1e-3 } else { 1.0 };
        Ok(Duration::from_secs_f64(words[at].parse::<f64>()? * scale))
    };
    let (own, total) = (|function| time(function, 7), |function| time(function, 4));
    clock.ensure_at_most("under main", total("main")?, Duration::from_millis(660))?;
    ensure_share("under main", total("main")?.as_millis() as u64, 600, 85)?;
    ensure_share("in red_work", own("red_work")?.as_millis() as u64, 600, 70)?;
    ensure_share("outside main", (total("main")? - own("main")?).as_millis() as u64, 600, 85)
}

#[test]
fn another_event_is_shown_until_the_pipe_closes() -> Result<()> {
    let sandbox = Sandbox::new()?;
    let flags = "-e page-faults -c 1 -i 200ms --sort total --search ld-linux";
    let workload = "echo $$ >pid; while :; do sleep 0.1; done";
    let script = format!(r#""$0" top {flags} -- sh -c "$1" | grep -m1 -B9 ld-linux"#);
    let mut shell =
        sandbox.spawn(&["bash", "-o", "pipefail", "-c", &script, &cairn()?, workload])?;
    let text = shell.finish()?;
    ensure!(text.contains("page-faults in sh: ") && !text.contains(" ms"), "{text}");
    ensure!(!shell.stderr()?.contains("cairn:"), "{}", shell.stderr()?);
    let pid = fs::read_to_string(sandbox.path("pid"))?;
    eventually(|| {
        ensure!(sandbox.read(&format!("/proc/{}/stat", pid.trim())).is_err(), "the command runs");
        Ok(())
    })
}

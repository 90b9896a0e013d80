//! The page while time passes, and the daemon stops, restarts or forgets.

use anyhow::{Context, Result, ensure};
use cairn_tests::browser::{Browser, DOWN, ENTER, ESCAPE, LEFT, RIGHT};
use cairn_tests::daemon::Daemon;
use cairn_tests::http;
use cairn_tests::pace::eventually;
use cairn_tests::record::cairn;
use cairn_tests::sandbox::Sandbox;
use cairn_tests::workload::Workload;

use crate::page::{FRAMES, FUNCTIONS, config, frame, start};

/// Seconds after which the page has refreshed.
const REFRESH: u32 = 11;

fn run_shop(sandbox: &Sandbox, task: &str) -> Result<()> {
    sandbox.run(&[&Workload::new("shop.c").build()?, task, "150", "settle", "50"]).map(drop)
}

fn start_again(sandbox: &Sandbox, address: &str) -> Result<Daemon> {
    let file = sandbox.write("again.yaml", config(""))?;
    Daemon::from_command(
        sandbox,
        sandbox.command(&[&cairn()?, "run", "--listen", address, "--config", &file]),
    )
}

fn fix_the_range(browser: &Browser) -> Result<()> {
    browser.await_text(FRAMES, "parse_order")?;
    browser.click("#period option[value=fixed]")?;
    browser.await_texts("[aria-busy=true]", <[_]>::is_empty)
}

#[test]
fn a_fixed_range_notices_an_outage_and_a_restart_and_saves_nothing_false() -> Result<()> {
    let sandbox = Sandbox::new()?;
    let (daemon, browser) = start(&sandbox, "")?;
    let address = daemon.address.clone();
    run_shop(&sandbox, "parse")?;
    browser.open(&daemon.url("/?service=shop"))?;
    fix_the_range(&browser)?;
    let slots = || {
        browser.evaluate("+document.querySelector('#range .handle').getAttribute('aria-valuemax')")
    };
    let before = slots()?.as_u64();
    daemon.profile(2)?;
    browser.skip(REFRESH)?;
    eventually(|| {
        (slots()?.as_u64() > before).then_some(()).context("the timeline does not grow")
    })?;

    daemon.stop()?;
    browser.skip(REFRESH)?;
    browser.await_text("#error", "The figures on show are from")?;
    browser.click("#download")?;
    let daemon = start_again(&sandbox, &address)?;
    run_shop(&sandbox, "render")?;
    browser.await_text("#restart", "Cairn restarted at")?;
    browser.await_text("#empty", "before Cairn last started")?;
    browser.await_texts("#error, #download-notice, #download:enabled", <[_]>::is_empty)?;

    // This time the page has not heard of the restart when the button is pressed.
    run_shop(&sandbox, "parse")?;
    browser.open(&daemon.url("/?service=shop"))?;
    fix_the_range(&browser)?;
    let baseline = browser.address()?.replace("from=", "base_from=").replace("&to=", "&base_to=");
    browser.evaluate("void (Date.now = (now => () => now)(Date.now()))")?;
    daemon.stop()?;
    let _daemon = start_again(&sandbox, &address)?;
    run_shop(&sandbox, "render")?;
    browser.click("#download")?;
    browser.await_text("#download-notice", "not in the history")?;

    browser.open(&baseline)?;
    browser.await_text("#gaps", "Nothing is compared. The baseline is not in the history")?;
    browser.await_texts(FUNCTIONS, |rows| {
        !rows.is_empty() && !rows.iter().any(|row| row.ends_with("new"))
    })
}

#[test]
fn a_range_that_the_history_sheds_says_so() -> Result<()> {
    let sandbox = Sandbox::new()?;
    // Room for the shop even if its start has to read from the disk, which adds the kernel's stacks.
    let (daemon, browser) = start(&sandbox, "limits: {history_memory: 160KiB}")?;
    run_shop(&sandbox, "parse")?;
    browser.open(&daemon.url("/?service=shop"))?;
    fix_the_range(&browser)?;
    let download = browser.address()?.replace("/?", "/page/profile.pb.gz?");
    eventually(|| {
        sandbox.run(&["sh", "-c", "ls -lR /usr/share /usr/lib | sort | gzip >/dev/null"])?;
        let answer = http::request(&download)?;
        ensure!(
            answer.status() == 410 && answer.text()?.contains("history_memory"),
            "it is still there"
        );
        Ok(())
    })?;
    browser.skip(REFRESH)?;
    browser.await_text("#empty", "limits.history_memory")
}

#[test]
fn the_mouse_pauses_it_visibly_the_keyboard_does_not_and_a_token_is_asked_for_once() -> Result<()> {
    let sandbox = Sandbox::new()?;
    let token = sandbox.write("token", "secret")?;
    let (daemon, browser) = start(&sandbox, &format!("token_file: {token}"))?;
    run_shop(&sandbox, "parse")?;
    browser.open(&format!("http://anyone:secret@{}/?service=shop", daemon.address))?;
    browser.await_text(FRAMES, "parse_order")?;
    browser.press("#flame", DOWN)?;
    run_shop(&sandbox, "render")?;
    browser.skip(REFRESH)?;
    browser.await_text(FUNCTIONS, "render_receipt")?;

    browser.hover(&frame(&browser, "parse_order")?)?;
    run_shop(&sandbox, "markup")?;
    browser.skip(REFRESH)?;
    browser.await_text("#age", "Paused")?;
    browser.hover("h1")?;
    browser.await_text(FUNCTIONS, "<script>")?;

    sandbox.write("token", "rotated")?;
    browser.skip(REFRESH)?;
    browser.await_text("#error", "needs its token")?;
    browser.await_text("#token", "Enter the token")?;
    // WebDriver cannot answer a prompt. This gives the browser a password as a prompt would.
    let answer = "const request = new XMLHttpRequest(); \
        request.open('GET', location.origin + '/page/icon.svg', true, 'anyone', 'rotated'); request.send()";
    browser.evaluate(&format!("void (() => {{ {answer} }})()"))?;
    browser.await_texts("#error", <[_]>::is_empty)
}

/// All that does not depend on the moment at which a live range was read.
fn content(browser: &Browser) -> Result<Vec<String>> {
    browser.await_texts("[aria-busy=true]", <[_]>::is_empty)?;
    let mut texts = browser
        .texts("#subject, #empty, #matches, #gaps, #functions button, #flame g:not(.fade) div")?;
    texts.sort();
    let controls = "[search.value, period.value, compare.getAttribute('aria-pressed')]";
    texts.push(browser.evaluate(controls)?.to_string());
    Ok(texts)
}

#[test]
fn after_any_step_it_equals_a_fresh_tab_or_says_that_it_is_old() -> Result<()> {
    let sandbox = Sandbox::new()?;
    let ((daemon, browser), fresh) = (start(&sandbox, "")?, Browser::start()?);
    let (address, home) = (daemon.address.clone(), daemon.url("/"));
    run_shop(&sandbox, "parse")?;
    daemon.profile(2)?;
    browser.open(&format!("{home}?service=shop"))?;
    let (mut random, mut daemon, mut steps) =
        (fastrand::Rng::with_seed(7), Some(daemon), Vec::new());
    for _ in 0..40 {
        let step = random.u8(0..12);
        steps.push(step);
        let on = |selector: &str, act: &dyn Fn(&str) -> Result<()>| match browser
            .texts(selector)?
            .is_empty()
        {
            true => Ok(()),
            false => act(selector),
        };
        match step {
            _ if daemon.is_none() && steps.len() % 2 == 0 => {
                daemon = Some(start_again(&sandbox, &address)?);
                run_shop(&sandbox, ["parse", "render"][random.usize(..2)])?;
            }
            0 => daemon.take().map_or(Ok(()), Daemon::stop)?,
            1 => on("#services li:last-child a", &|it| browser.click(it))?,
            2 => on("#compare:enabled", &|it| browser.click(it))?,
            3 => on("#period option[value=fixed]", &|it| browser.click(it))?,
            4 => on("#period option[value='60']", &|it| browser.click(it))?,
            5 => on("#flame", &|it| browser.press(it, &format!("{DOWN}{DOWN}{RIGHT}{ENTER}")))?,
            6 => on("#flame", &|it| browser.press(it, ESCAPE))?,
            7 => on("#search", &|it| browser.press(it, "e"))?,
            8 => on("#range [aria-label$=end]", &|it| browser.press(it, LEFT))?,
            9 => browser.back()?,
            10 => browser.forward()?,
            _ if daemon.is_some() => browser.reload()?,
            _ => {}
        }
        // Back may have left the page, for a blank one or for one that the browser has failed to load.
        if browser.texts("header")?.is_empty() {
            daemon = Some(daemon.map_or_else(|| start_again(&sandbox, &address), Ok)?);
            browser.open(&home)?;
        }
        let check = || {
            browser.skip(REFRESH)?;
            if daemon.is_none() {
                return browser.await_text("#error", "The figures on show are from");
            }
            fresh.open(&browser.address()?)?;
            fresh.await_text("#age", "Updated")?;
            let (expected, found) = (content(&fresh)?, content(&browser)?);
            let is_paused = browser.texts("#age")?.concat().contains("Paused");
            ensure!(is_paused || found == expected, "{found:?}\nis not\n{expected:?}");
            Ok(())
        };
        eventually(check).with_context(|| format!("after the steps {steps:?}"))?;
    }
    Ok(())
}

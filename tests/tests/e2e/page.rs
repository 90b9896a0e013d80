//! The page, in Chromium.

use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use cairn_tests::browser::{Browser, DOWN, END, ENTER, ESCAPE, HOME, RIGHT, SHIFT, TAB, UP};
use cairn_tests::cgroup::Cgroup;
use cairn_tests::daemon::Daemon;
use cairn_tests::http;
use cairn_tests::pace::eventually;
use cairn_tests::profile::Profile;
use cairn_tests::sandbox::Sandbox;
use cairn_tests::workload::Workload;

use crate::diff::changes;
use crate::tools::go_tool;

pub const FRAMES: &str = "#flame g";
pub const FUNCTIONS: &str = "#functions tbody tr";
const MARKUP: &str = "<script>document.title='ran'</script><img src=x>";

/// Leaves the agent out, whose stacks would make up most of each page.
pub fn config(more: &str) -> String {
    let rule = "{source_labels: [__meta_process_comm], regex: cairn.*, action: drop}";
    format!(
        "interval: 1s\nfrequency: 997\nsymbols: {{lines: false}}\nrelabel_configs: [{rule}]\n{more}"
    )
}

pub fn start(sandbox: &Sandbox, more: &str) -> Result<(Daemon, Browser)> {
    let browser = thread::spawn(Browser::start);
    let daemon = Daemon::configured(sandbox, &config(more));
    let browser = browser.join().ok().context("the browser's thread panicked")?;
    Ok((daemon?, browser?))
}

/// A selector for a function's widest frame. It has others under any stacks that were cut short.
pub fn frame(browser: &Browser, name: &str) -> Result<String> {
    let place = browser.evaluate(&format!(
        "[...document.querySelectorAll('{FRAMES}')]
            .map((g, place) => [g.getAttribute('name'), g.firstChild.getBBox().width, place + 1])
            .filter(([name]) => name === {name:?}).sort((a, b) => b[1] - a[1])[0]?.[2] ?? 0"
    ))?;
    Ok(format!("{FRAMES}:nth-of-type({place}) rect"))
}

/// Waits for a function's frames to take this part of the graph's width, give or take a tenth.
fn await_width(browser: &Browser, name: &str, wanted: f64) -> Result<()> {
    let width = |name| {
        let frames = format!("[...document.querySelectorAll('{FRAMES}[name={name}] rect')]");
        format!("{frames}.reduce((sum, frame) => sum + frame.getBBox().width, 0)")
    };
    eventually(|| {
        let part = browser.evaluate(&format!("{} / {}", width(name), width("all")))?;
        let part = part.as_f64().context("no graph")?;
        ensure!((part - wanted).abs() < 0.1, "{name} takes {part:.2} of the width, not {wanted}");
        Ok(())
    })
}

/// A function's part of the shop's samples, from the daemon's own pprof. The workload's clock says
/// only roughly what that is, since samples also fall in the time that a hypervisor takes away.
fn part_of_the_shop(daemon: &Daemon, function: &str) -> Result<f64> {
    let url = format!("http://anyone:secret@{}/page/profile.pb.gz?service=shop", daemon.address);
    let profile = Profile::decode(&http::get(&url)?.bytes()?)?;
    let part = profile.count_of(|sample| sample.has(function)) as f64 / profile.count() as f64;
    ensure!((0.1..0.9).contains(&part), "{function} has {part:.2} of\n{profile}");
    Ok(part)
}

enum Side {
    Start,
    End,
}

/// Drags from a time, in milliseconds since 1970, to one side of a timeline.
fn drag(browser: &Browser, timeline: &str, time: f64, side: Side) -> Result<()> {
    browser.await_texts("[aria-busy=true]", <[_]>::is_empty)?;
    let ticks = format!("[...document.querySelectorAll('{timeline} time')]");
    let ticks = browser.evaluate(&format!("{ticks}.map(tick => Date.parse(tick.dateTime))"))?;
    let [start, middle, end]: [f64; 3] = serde_json::from_value(ticks)?;
    let width = browser.evaluate(&format!("document.querySelector('{timeline}').clientWidth"))?;
    let width = width.as_f64().context("no timeline")?;
    let pixels = |time| (width * (time - middle) / (end - start)) as i64;
    let to = match side {
        Side::Start => start,
        Side::End => end,
    };
    browser.drag(&format!("{timeline} .plot"), pixels(time), pixels(to))
}

pub fn is_first(function: &str) -> impl Fn(&[String]) -> bool {
    move |rows| rows.first().is_some_and(|row| row.starts_with(function))
}

#[test]
fn zooms_and_searches_by_mouse_and_by_keyboard_and_keeps_both_in_the_address() -> Result<()> {
    let (sandbox, shop) = (Sandbox::new()?, Workload::new("shop.c").build()?);
    let (daemon, browser) = start(&sandbox, "")?;
    sandbox.run(&[&shop, "parse", "600", "render", "200", "settle", "200"])?;
    daemon.profile(1)?;
    let parsing = part_of_the_shop(&daemon, "parse_order")?;
    let rendering = part_of_the_shop(&daemon, "render_receipt")?;
    browser.open(&daemon.url("/"))?;
    browser.click("#services a[title=shop]")?;
    browser.await_text("#subject", "shop")?;
    await_width(&browser, "parse_order", parsing)?;
    browser.await_texts(FUNCTIONS, is_first("parse_order"))?;

    browser.click(&frame(&browser, "render_receipt")?)?;
    await_width(&browser, "render_receipt", 1.0)?;
    await_width(&browser, "parse_order", 0.0)?;
    browser.back()?;
    await_width(&browser, "parse_order", parsing)?;
    browser.press("#flame", &format!("{UP}{UP}{DOWN}"))?;
    browser.await_text("#tooltip", "serve")?;
    browser.press("#flame", &format!("{RIGHT}{ENTER}"))?;
    await_width(&browser, "settle_books", 1.0)?;

    browser.press("#flame", "/RENDER_")?;
    browser.reload()?;
    await_width(&browser, "settle_books", 1.0)?;
    browser.await_texts(FUNCTIONS, |rows| rows.len() == 1 && is_first("render_receipt")(rows))?;
    let matches = browser.texts("#matches")?.concat();
    let percent: f64 = matches.trim_end_matches("% matches").parse().context(matches)?;
    ensure!((percent - 100.0 * rendering).abs() < 1.0, "{percent}% matches");
    browser.press("#flame", ESCAPE)?;
    await_width(&browser, "render_receipt", rendering)?;
    let is_dimmed = |name| {
        let fill =
            format!("document.querySelector({:?}).getAttribute('fill')", frame(&browser, name)?);
        browser.evaluate(&format!("{fill}.includes('/')"))
    };
    ensure!(is_dimmed("parse_order")? == true && is_dimmed("render_receipt")? == false);

    browser.resize(1280, 2000)?;
    let width = "document.querySelector('#flame').clientWidth";
    eventually(|| {
        let alone = browser.evaluate(&format!("(document.body.style.minHeight = '', {width})"))?;
        let scrolling =
            browser.evaluate(&format!("(document.body.style.minHeight = '200vh', {width})"))?;
        ensure!(alone == scrolling, "a scroll bar narrows the graph from {alone} to {scrolling}");
        Ok(())
    })?;

    browser.resize(500, 700)?;
    eventually(|| {
        let right = "document.querySelector('#flame svg').getBoundingClientRect().right";
        let widest = format!("Math.max({right}, document.documentElement.scrollWidth)");
        ensure!(browser.evaluate(&format!("{widest} <= innerWidth"))? == true, "it overflows");
        Ok(())
    })?;
    browser.ensure_no_complaints()
}

#[test]
fn compares_two_ranges_and_downloads_each_with_a_token() -> Result<()> {
    let (sandbox, shop) = (Sandbox::new()?, Workload::new("shop.c").build()?);
    let token = sandbox.write("token", "secret")?;
    let (daemon, browser) = start(&sandbox, &format!("token_file: {token}"))?;
    sandbox.run(&[&shop, "parse", "300"])?;
    thread::sleep(Duration::from_millis(1200));
    let between = browser.evaluate("Date.now()")?.as_f64().context("no time")?;
    thread::sleep(Duration::from_millis(1200));
    sandbox.run(&[&shop, "render", "300"])?;
    http::get(&format!("http://anyone:secret@{}/debug/pprof/profile?seconds=1", daemon.address))?;
    let parsing = part_of_the_shop(&daemon, "parse_order")?;

    browser.open(&format!("http://anyone:secret@{}/?service=shop", daemon.address))?;
    await_width(&browser, "render_receipt", 1.0 - parsing)?;
    browser.click("#compare")?;
    browser.await_text("#baseline", "Baseline: ")?;
    browser.press("#range [aria-label$=start]", HOME)?;
    drag(&browser, "#range", between, Side::End)?;
    browser.press("#baseline [aria-label$=end]", END)?;
    drag(&browser, "#baseline", between, Side::Start)?;
    browser.await_texts(FUNCTIONS, |rows| {
        let says =
            |name, change| rows.iter().any(|row| row.starts_with(name) && row.ends_with(change));
        says("render_receipt", "new") && says("parse_order", "gone")
    })?;
    browser.await_text(FRAMES, "parse_order")?;

    let download = |button| {
        browser.click(button)?;
        let (name, bytes) = browser.take_download(".pb.gz")?;
        ensure!(name.starts_with("shop-cpu-"), "{name}");
        let profile = Profile::decode(&bytes)?.of_process("shop");
        let ran = |step| profile.count_of(|sample| sample.has_chain(&["main", "serve", step]));
        let file = sandbox.write("download", bytes)?;
        let flags = ["pprof", "-top", "-nodefraction=0", "-sample_index=samples", &file];
        let totals = changes(&go_tool(&sandbox, &flags)?.finish()?, "flat%", [0, 3], 5)?;
        let steps = ["parse_order", "render_receipt"];
        let by_pprof = steps.map(|step| totals.get(step).map_or(0, |[_, total]| *total as u64));
        ensure!(by_pprof == steps.map(ran), "go tool pprof finds {totals:?} in\n{profile}");
        Ok(by_pprof)
    };
    let (range, baseline) = (download("#download")?, download("#download-baseline")?);
    ensure!(matches!((range, baseline), ([0, (200..)], [(200..), 0])), "{range:?}, {baseline:?}");

    browser.click("#compare")?;
    browser.press("#range .handle", HOME)?;
    await_width(&browser, "parse_order", parsing)?;
    browser.ensure_no_complaints()
}

#[test]
fn markup_stays_text_and_the_page_says_what_it_lacks() -> Result<()> {
    let (sandbox, shop) = (Sandbox::new()?, Workload::new("shop.c").build()?);
    let (daemon, browser) = start(&sandbox, "")?;
    let (service, bare) = ("<img src=y>", sandbox.copy(&shop, "<blink>bare")?);
    sandbox.run(&["strip", &bare])?;
    sandbox.run(&[&sandbox.copy(&shop, service)?, "markup", "200"])?;
    sandbox.run(&[&bare, "parse", "200"])?;
    browser.open(&daemon.url("/"))?;
    let ensure_only_text = || {
        let added = "document.querySelector('body script, #view img, #tooltip img, blink')";
        ensure!(
            browser.evaluate(&format!("{added} === null && document.title !== 'ran'"))? == true
        );
        Ok(())
    };

    browser.click(&format!("#services a[title={service:?}]"))?;
    browser.await_text("#subject", service)?;
    browser.await_text(FRAMES, MARKUP)?;
    browser.await_texts(FUNCTIONS, is_first(MARKUP))?;
    browser.hover(&frame(&browser, MARKUP)?)?;
    browser.await_text("#tooltip", MARKUP)?;
    ensure_only_text()?;
    browser.click(&format!("{FUNCTIONS} button"))?;
    browser.await_text("#matches", "% matches")?;

    browser.click("#services a[title$=bare]")?;
    browser.await_text("#files", &bare)?;
    browser.await_text("#named.low", "Named")?;
    let profile = http::get(&daemon.url("/page/profile.pb.gz?service=%3Cblink%3Ebare"))?.bytes()?;
    let profile = Profile::decode(&profile)?;
    let whole = profile.count_of(|sample| !sample.root().starts_with("[truncated"));
    let shown = browser.texts("#whole strong")?.concat();
    let error =
        shown.trim_end_matches('%').parse::<f64>()? - 100.0 * whole as f64 / profile.count() as f64;
    ensure!(error.abs() <= 0.1, "{whole} of {} stacks are whole, not {shown}", profile.count());
    ensure_only_text()?;
    browser.ensure_no_complaints()?;

    browser.open(&daemon.url("/?event=%3Cblink%3E"))?;
    browser.await_text("#error", "<blink>")?;
    ensure_only_text()?;
    browser.open(&daemon.url("/?from=1&to=2"))?;
    browser.await_text("#empty", "not in the history")?;
    daemon.stop()?;
    browser.click("#period option")?;
    browser.await_text("#error", "does not answer")
}

#[test]
fn back_undoes_one_step_and_a_link_opens_on_its_frame() -> Result<()> {
    let (sandbox, shop) = (Sandbox::new()?, Workload::new("shop.c").build()?);
    let (daemon, browser) = start(&sandbox, "")?;
    sandbox.run(&[&shop, "parse", "1200", "render", "1200"])?;
    let deep = "def f(n):\n  return f(n - 1) if n else leaf()\ndef leaf():\n  for _ in range(9**7): pass\nf(60)";
    sandbox.run(&["/usr/bin/python3", "-c", deep])?;
    browser.open(&daemon.url("/?service=shop"))?;
    browser.await_text(FRAMES, "render_receipt")?;
    let mut steps = vec![browser.address()?];
    browser.click(&frame(&browser, "render_receipt")?)?;
    steps.push(browser.address()?);
    browser.press("#search", "render ")?;
    browser.await_texts(FUNCTIONS, |rows| rows.len() == 1)?;
    steps.push(browser.address()?);
    browser.press("#range [aria-label$=start]", RIGHT)?;
    ensure!(browser.address()?.contains("from="));
    for step in steps.iter().rev() {
        browser.back()?;
        ensure!(browser.address()? == *step, "{} is not {step}", browser.address()?);
    }
    browser.press("#search", "shop")?;
    browser.await_text("#functions-note", "matches a whole process")?;

    browser.open(&daemon.url("/?service=python3.11&frames=interpreter&function=leaf"))?;
    browser.await_texts(FUNCTIONS, |rows| rows.len() <= 4 && is_first("leaf")(rows))?;
    browser.press("#flame", &(DOWN.repeat(70) + ENTER))?;
    browser.reload()?;
    eventually(|| {
        let edges = |it: String| format!("document.querySelector({it:?}).getBoundingClientRect()");
        let (leaf, graph) = (edges(frame(&browser, "leaf")?), edges("#flame".into()));
        let is_in_view = browser
            .evaluate(&format!("{leaf}.top >= {graph}.top && {leaf}.bottom <= {graph}.bottom"))?;
        ensure!(is_in_view == true, "the frame is out of view");
        Ok(())
    })?;

    browser.open(&daemon.url("/"))?;
    browser.resize(900, 500)?;
    browser
        .press("#functions tbody tr:last-child button", &format!("{SHIFT}{}", TAB.repeat(30)))?;
    let top = "document.activeElement.getBoundingClientRect().top";
    browser.evaluate(&format!("scrollBy(0, {top} - 50)"))?;
    browser.press(":focus", &format!("{SHIFT}{TAB}"))?;
    let is_below = browser.evaluate(&format!(
        "{top} >= document.querySelector('header').getBoundingClientRect().bottom"
    ))?;
    ensure!(is_below == true, "the focus is under the header");
    browser.ensure_no_complaints()
}

#[test]
fn a_comparison_lists_what_grew_first_and_marks_the_noise() -> Result<()> {
    let (sandbox, shop) = (Sandbox::new()?, Workload::new("shop.c").build()?);
    let (daemon, browser) = start(&sandbox, "")?;
    let now = || browser.evaluate("Date.now()");
    let phase = |program: &str, parse, render| {
        let from = now()?;
        thread::sleep(Duration::from_millis(1100));
        sandbox.run(&[&shop, "parse", parse, "render", render, "settle", "100"])?;
        sandbox.run(&[program, "markup", "30"])?;
        thread::sleep(Duration::from_millis(1100));
        anyhow::Ok((from, now()?))
    };
    // The function that has not changed loses more than the slower one gains.
    let ((base_from, base_to), (from, to)) =
        (phase(&sandbox.copy(&shop, "old")?, "700", "100")?, phase(&shop, "200", "450")?);
    browser.open(
        &daemon.url(&format!("/?from={from}&to={to}&base_from={base_from}&base_to={base_to}")),
    )?;
    browser.await_texts(FUNCTIONS, is_first("render_receipt"))?;
    browser.await_text("#services a[title=old] .change", "gone")?;
    browser.await_texts(FUNCTIONS, |rows| {
        rows.iter().any(|it| it.starts_with("settle_books") && it.contains('~'))
    })?;
    browser.click("#functions th[aria-sort] button")?;
    browser.await_texts(FUNCTIONS, is_first("parse_order"))
}

#[test]
fn it_explains_names_downloads_and_bytes_without_a_stack() -> Result<()> {
    let cgroup = Cgroup::new()?;
    let (unit, sandbox) = (cgroup.child("billing.service")?, Sandbox::new()?);
    let script = "import mmap, time\nheld = [mmap.mmap(-1, 200 << 20)]\nprint('paused', flush=True)\n\
        while True: held.append(mmap.mmap(-1, 4096)); sum(range(99999)); time.sleep(0.02)";
    let mut early = sandbox.spawn(&unit.around(&[
        "/usr/bin/python3",
        "-u",
        &sandbox.write("invoices.py", script)?,
    ]))?;
    early.await_pause()?;
    // It starts first, since a sample within its exec would have no executable, and go by its name.
    let threads = Workload::new("threads.c").build()?;
    sandbox.run(&["ln", "-s", &threads, "pool-server"])?;
    let linked = sandbox.spawn(&["./pool-server", "spike", "999000"])?;
    let (daemon, browser) =
        start(&sandbox, "events: [cpu, off-cpu, mmap]\ncontext: {threads: true}")?;
    // By then the program's code is warm, and the first second's cold samples are out of the way.
    daemon.profile(1)?;
    sandbox.run(&[&threads, "live", "1200"])?;
    drop(linked);

    browser.open(&daemon.url("/?service=pool-server"))?;
    browser.await_text("#empty", "The nearest are: threads")?;
    browser.await_text("#services a[title=threads] .processes", "pool-server")?;
    browser.await_text("#services a[title=billing] .processes", "invoices.py")?;
    let unknown = go_tool(
        &sandbox,
        &["pprof", "-comments", &daemon.url("/page/profile.pb.gz?service=pool-server")],
    )?
    .finish()?;
    ensure!(unknown.contains("the nearest are threads"), "{unknown}");

    browser.open(&daemon.url("/?service=threads&event=off-cpu"))?;
    browser.press("#filter-thread", &format!("dozing{ENTER}"))?;
    browser.await_texts(FRAMES, |frames| {
        frames.iter().any(|it| it.contains("living"))
            && !frames.iter().any(|it| it.contains("main"))
    })?;
    browser.await_texts(FUNCTIONS, is_first("nap"))?;
    let link = browser.evaluate("document.querySelector('#svg').href")?;
    let drawing = http::get(link.as_str().context("no link")?)?.text()?;
    ensure!(
        drawing.contains("Time off the CPU")
            && drawing.contains("nap")
            && !drawing.contains("<title>main")
    );
    browser.click("#download")?;
    sandbox.write("FILE", browser.take_download(".pb.gz")?.1)?;
    let command = browser.texts("#self-command")?.concat();
    let flags = command.replace('\'', "");
    let top = go_tool(&sandbox, &Vec::from_iter(flags.split(' ').skip(2)))?.finish()?;
    let first = top.lines().skip_while(|line| !line.contains("flat%")).nth(1);
    ensure!(first.is_some_and(|line| line.ends_with(" nap")), "{command}:\n{top}");

    browser.open(&daemon.url("/?service=billing&event=mmap"))?;
    browser.await_texts("#without-stack", |texts| {
        let megabytes = texts.concat().split(' ').find_map(|word| word.parse::<u32>().ok());
        megabytes.is_some_and(|it| (200..300).contains(&it)) && texts[0].contains(" MiB ")
    })
}

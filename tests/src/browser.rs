//! Headless Chromium, driven with the W3C WebDriver protocol. With `CAIRN_TEST_GECKODRIVER`, Firefox.

use std::{env, fs};

use anyhow::{Context, Result, ensure};
use reqwest::blocking::Client;
use serde_json::{Value, json};

use crate::http;
use crate::pace::eventually;
use crate::process::Process;
use crate::sandbox::Sandbox;

pub const TAB: &str = "\u{e004}";
pub const SHIFT: &str = "\u{e008}";
pub const ENTER: &str = "\u{e007}";
pub const ESCAPE: &str = "\u{e00c}";
pub const END: &str = "\u{e010}";
pub const HOME: &str = "\u{e011}";
pub const LEFT: &str = "\u{e012}";
pub const UP: &str = "\u{e013}";
pub const RIGHT: &str = "\u{e014}";
pub const DOWN: &str = "\u{e015}";

/// The key under which WebDriver names an element.
const ELEMENT: &str = "element-6066-11e4-a52e-4f735466cecf";

const FLAGS: &[&str] = &[
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--no-proxy-server",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    // Nothing but the daemon can be reached, so the page must work offline.
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--window-size=1280,1000",
    // A `Sandbox` takes root, and Chromium's own does not start as root.
    "--no-sandbox",
];

/// Has a sandbox of its own, so the agent does not see it and all its processes end with it.
pub struct Browser {
    client: Client,
    session: String,
    _driver: Process,
    sandbox: Sandbox,
}

impl Browser {
    pub fn start() -> Result<Self> {
        let sandbox = Sandbox::new()?;
        let driver = geckodriver().unwrap_or("chromedriver".into());
        let mut command = sandbox.command(&[&driver, "--port=0"]);
        command.envs(["HOME", "TMPDIR"].map(|name| (name, sandbox.path(""))));
        let mut driver =
            Process::start(&sandbox, command).context("`cargo xtask test` installs it")?;
        let port: u16 = driver.await_output(|driver| {
            let output = driver.stdout()?;
            let rest = output
                .split_once("started successfully on port ")
                .or(output.split_once("Listening on 127.0.0.1:"));
            Ok(rest.and_then(|(_, rest)| rest.split_once(['.', '\n'])?.0.parse().ok()))
        })?;
        let session = format!("http://127.0.0.1:{port}/session");
        let mut browser = Self { client: http::client()?, session, _driver: driver, sandbox };
        let folder = browser.sandbox.path("");
        let wanted = match geckodriver() {
            None => json!({
                "goog:chromeOptions": {"args": FLAGS, "prefs": {"download.default_directory": folder}},
                "goog:loggingPrefs": {"browser": "WARNING"},
            }),
            Some(_) => json!({"moz:firefoxOptions": {
                "args": ["-headless", "-width=1280", "-height=1000"],
                "prefs": {
                    "browser.download.folderList": 2,
                    "browser.download.dir": folder,
                    // Every name is then this machine's, so that nothing else can be reached.
                    "network.dns.forceResolve": "127.0.0.1",
                    "network.proxy.type": 0,
                },
            }}),
        };
        let session = browser.post("", json!({"capabilities": {"alwaysMatch": wanted}}))?;
        browser.session += &format!("/{}", session["sessionId"].as_str().context("no session")?);
        Ok(browser)
    }

    fn post(&self, command: &str, body: Value) -> Result<Value> {
        let request = self.client.post(format!("{}{command}", self.session));
        let response = request.body(body.to_string()).send()?;
        let succeeded = response.status().is_success();
        let value = serde_json::from_slice::<Value>(&response.bytes()?)?["value"].take();
        ensure!(succeeded, "{command} {body}: {}", value["message"]);
        Ok(value)
    }

    pub fn open(&self, url: &str) -> Result<()> {
        self.post("/url", json!({"url": url})).map(drop)
    }

    pub fn back(&self) -> Result<()> {
        self.post("/back", json!({})).map(drop)
    }

    pub fn forward(&self) -> Result<()> {
        self.post("/forward", json!({})).map(drop)
    }

    /// Sets the page's clock forward, so that what it has planned for that time happens now.
    pub fn skip(&self, seconds: u32) -> Result<()> {
        let script = format!("const now = Date.now; Date.now = () => now() + {seconds}000");
        self.evaluate(&format!("void (() => {{ {script} }})()")).map(drop)
    }

    pub fn address(&self) -> Result<String> {
        Ok(serde_json::from_value(self.evaluate("location.href")?)?)
    }

    pub fn reload(&self) -> Result<()> {
        self.post("/refresh", json!({})).map(drop)
    }

    pub fn resize(&self, width: u32, height: u32) -> Result<()> {
        self.post("/window/rect", json!({"width": width, "height": height})).map(drop)
    }

    /// The value of a JavaScript expression.
    pub fn evaluate(&self, expression: &str) -> Result<Value> {
        self.post("/execute/sync", json!({"script": format!("return {expression}"), "args": []}))
    }

    /// The text of each visible element that a CSS selector matches.
    pub fn texts(&self, selector: &str) -> Result<Vec<String>> {
        let all = format!("[...document.querySelectorAll({})]", json!(selector));
        let texts = format!("{all}.filter(e => e.checkVisibility()).map(e => e.textContent)");
        Ok(serde_json::from_value(self.evaluate(&texts)?)?)
    }

    /// Waits for the texts that `selector` matches to be as `wanted`.
    pub fn await_texts(&self, selector: &str, wanted: impl Fn(&[String]) -> bool) -> Result<()> {
        eventually(|| {
            let texts = self.texts(selector)?;
            ensure!(wanted(&texts), "{selector} says {texts:?}");
            Ok(())
        })
    }

    /// Waits for an element that `selector` matches to contain `part`.
    pub fn await_text(&self, selector: &str, part: &str) -> Result<()> {
        let found = self.await_texts(selector, |texts| texts.iter().any(|t| t.contains(part)));
        found.with_context(|| format!("no {part:?}"))
    }

    /// Tries until the element is there and stays for long enough.
    fn with_element<T>(&self, selector: &str, act: impl Fn(&str) -> Result<T>) -> Result<T> {
        eventually(|| {
            let found =
                self.post("/element", json!({"using": "css selector", "value": selector}))?;
            act(found[ELEMENT].as_str().context("no element")?)
        })
    }

    pub fn click(&self, selector: &str) -> Result<()> {
        self.with_element(selector, |id| self.post(&format!("/element/{id}/click"), json!({})))
            .map(drop)
    }

    /// Gives the element the focus, and presses keys.
    pub fn press(&self, selector: &str, keys: &str) -> Result<()> {
        let keys = json!({"text": keys});
        self.with_element(selector, |id| self.post(&format!("/element/{id}/value"), keys.clone()))
            .map(drop)
    }

    pub fn hover(&self, selector: &str) -> Result<()> {
        self.with_element(selector, |id| self.use_mouse(json!([move_to(id, 0)])))
    }

    /// `from` and `to` are pixels to the right of the element's centre.
    pub fn drag(&self, selector: &str, from: i64, to: i64) -> Result<()> {
        let [down, up] =
            ["pointerDown", "pointerUp"].map(|kind| json!({"type": kind, "button": 0}));
        self.with_element(selector, |id| {
            self.use_mouse(json!([move_to(id, from), down, move_to(id, to), up]))
        })
    }

    fn use_mouse(&self, steps: Value) -> Result<()> {
        let mouse = json!({"type": "pointer", "id": "mouse", "actions": steps});
        self.post("/actions", json!({"actions": [mouse]})).map(drop)
    }

    /// Waits for a download whose name ends so, and takes it out of the folder.
    pub fn take_download(&self, ending: &str) -> Result<(String, Vec<u8>)> {
        eventually(|| {
            let names = fs::read_dir(self.sandbox.path(""))?.flatten();
            let mut names = names.map(|entry| entry.file_name().to_string_lossy().into_owned());
            let name = names.find(|name| name.ends_with(ending)).context("no download")?;
            let bytes = fs::read(self.sandbox.path(&name))?;
            ensure!(!bytes.is_empty(), "{name} is empty");
            fs::remove_file(self.sandbox.path(&name))?;
            Ok((name, bytes))
        })
    }

    /// Fails on any exception, failed request or breach of the page's policy since the last call.
    pub fn ensure_no_complaints(&self) -> Result<()> {
        if geckodriver().is_some() {
            eprintln!("skipped: Firefox does not tell its driver what its console says");
            return Ok(());
        }
        let log = self.post("/se/log", json!({"type": "browser"}))?;
        ensure!(log == json!([]), "the console says {log:#}");
        Ok(())
    }
}

fn geckodriver() -> Option<String> {
    env::var("CAIRN_TEST_GECKODRIVER").ok()
}

fn move_to(element: &str, x: i64) -> Value {
    json!({"type": "pointerMove", "duration": 0, "origin": {ELEMENT: element}, "x": x, "y": 0})
}

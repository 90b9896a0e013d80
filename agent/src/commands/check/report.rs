//! All the findings, for people or as JSON.

use std::io::{self, IsTerminal};

use ratatui::crossterm::style::{Color, Stylize};
use serde::Serialize;

use super::finding::{Finding, Status};

/// The width of the column of names. A longer name shifts only its own line.
const MAX_NAME_WIDTH: usize = 26;

#[derive(Serialize)]
pub struct Report {
    pub ok: bool,
    checks: Vec<Finding>,
}

impl Report {
    pub fn new(checks: Vec<Finding>) -> Self {
        Self { ok: checks.iter().all(|check| check.status != Status::Failed), checks }
    }

    pub fn text(&self) -> String {
        let width = self.checks.iter().map(|check| check.name.len()).max().unwrap_or(0);
        let width = width.min(MAX_NAME_WIDTH);
        let mut text = String::new();
        for Finding { name, status, detail, remedy } in &self.checks {
            text += &format!("{}  {name:width$}  {detail}\n", mark(*status));
            if let Some(remedy) = remedy {
                text += &format!("      {:width$}  to fix: {remedy}\n", "");
            }
        }
        let count = |status| self.checks.iter().filter(|check| check.status == status).count();
        let [ok, warned, failed, skipped] =
            [Status::Ok, Status::Warning, Status::Failed, Status::Skipped].map(count);
        let verdict = if self.ok { "Cairn can run here" } else { "Not ready" };
        text + &format!(
            "\n{verdict}: {ok} passed, {warned} warned, {failed} failed, {skipped} skipped.\n"
        )
    }
}

fn mark(status: Status) -> String {
    let (word, colour) = match status {
        Status::Ok => ("ok  ", Color::DarkGreen),
        Status::Warning => ("warn", Color::DarkYellow),
        Status::Failed => ("FAIL", Color::DarkRed),
        Status::Skipped => ("skip", Color::DarkGrey),
    };
    let is_dumb = std::env::var_os("TERM").is_some_and(|name| name == "dumb");
    if io::stdout().is_terminal() && !is_dumb {
        word.with(colour).to_string()
    } else {
        word.to_owned()
    }
}

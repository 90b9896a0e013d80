//! The outcome of one check.

use std::fmt::Display;

use cairn_profile::text::printable;
use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Ok,
    /// Cairn runs, but gives less than it could.
    Warning,
    /// Cairn would not start, or would not deliver.
    Failed,
    /// Another failure stands in the way of checking.
    Skipped,
}

/// Its text is safe to show.
#[derive(Debug, Serialize)]
pub struct Finding {
    pub name: String,
    pub status: Status,
    pub detail: String,
    /// For each warning and failure.
    pub remedy: Option<String>,
}

impl Finding {
    pub fn ok(name: &str, detail: impl Display) -> Self {
        Self::new(name, Status::Ok, detail, None)
    }

    pub fn skipped(name: &str, why: &str) -> Self {
        Self::new(name, Status::Skipped, why, None)
    }

    pub fn warning(name: &str, detail: impl Display, remedy: &str) -> Self {
        Self::new(name, Status::Warning, detail, Some(remedy))
    }

    pub fn failed(name: &str, detail: impl Display, remedy: &str) -> Self {
        Self::new(name, Status::Failed, detail, Some(remedy))
    }

    /// Most errors end in their remedy, after a semicolon. `otherwise` is for the rest.
    pub fn of(name: &str, outcome: Result<impl Display, impl Display>, otherwise: &str) -> Self {
        match outcome.map_err(|error| format!("{error:#}")) {
            Ok(detail) => Self::ok(name, detail),
            Err(error) => {
                let (detail, remedy) = error.split_once("; ").unwrap_or((&error, otherwise));
                Self::failed(name, detail, remedy)
            }
        }
    }

    /// Makes a warning of a failure.
    pub fn soften(&mut self) {
        if self.status == Status::Failed {
            self.status = Status::Warning;
        }
    }

    fn new(name: &str, status: Status, detail: impl Display, remedy: Option<&str>) -> Self {
        let clean = |text: &str| printable(text).into_owned();
        Self {
            name: clean(name),
            status,
            detail: clean(&detail.to_string()),
            remedy: remedy.map(clean),
        }
    }
}

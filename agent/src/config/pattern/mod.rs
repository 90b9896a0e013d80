//! A rule's regular expression, which means what it means in Prometheus.

mod dialect;
#[cfg(test)]
mod tests;

use std::str::FromStr;

use regex::Regex;

use super::values::deserialize_parsed;

/// A regular expression that must match the whole text.
#[derive(Clone, Debug)]
pub struct Pattern {
    pub source: String,
    pub regex: Regex,
}

impl Default for Pattern {
    #[expect(clippy::expect_used, reason = "the pattern is a constant")]
    fn default() -> Self {
        "(.*)".parse().expect("the default pattern is valid")
    }
}

impl PartialEq for Pattern {
    fn eq(&self, other: &Self) -> bool {
        self.source == other.source
    }
}

impl FromStr for Pattern {
    type Err = String;

    /// What is no pattern in Go is read as one of the `regex` crate, as existing files may expect.
    fn from_str(text: &str) -> Result<Self, String> {
        let of_go = dialect::translate(text).and_then(|pattern| anchored(&pattern).ok());
        let regex = of_go.map_or_else(|| anchored(text), Ok).map_err(|error| {
            let error = error.to_string();
            let why = error.lines().last().unwrap_or_default().trim_start_matches("error: ");
            format!("expected a regular expression, not {text:?} ({why})")
        })?;
        Ok(Self { source: text.to_owned(), regex })
    }
}

/// Compiles the pattern by itself first, since `a)(b` would be valid inside the anchors' brackets.
fn anchored(pattern: &str) -> Result<Regex, regex::Error> {
    Regex::new(pattern).and_then(|_| Regex::new(&format!("^(?s:{pattern})$")))
}

deserialize_parsed!(Pattern);

//! Prometheus's text format.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};

#[derive(Debug)]
pub struct Metrics(pub Vec<Series>);

#[derive(Debug)]
pub struct Series {
    pub name: String,
    pub labels: BTreeMap<String, String>,
    pub value: f64,
}

/// What became of the samples for one destination.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Accounts {
    pub taken: u64,
    pub exported: u64,
    pub queued: u64,
    pub dropped: u64,
}

impl Metrics {
    pub fn parse(text: &str) -> Result<Self> {
        let lines = text.lines().filter(|line| !line.is_empty() && !line.starts_with('#'));
        let series =
            lines.map(|line| parse_line(line).with_context(|| format!("bad line {line:?}")));
        series.collect::<Result<_>>().map(Self)
    }

    pub fn named<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a Series> {
        self.0.iter().filter(move |series| series.name == name)
    }

    /// The sum of the series that `selector`, as in `name{label="value"}`, matches. It is an error
    /// if there is none, so that a misspelt name is not taken for zero.
    pub fn sum(&self, selector: &str) -> Result<f64> {
        let wanted = parse_line(&format!("{selector} 0")).context("bad selector")?;
        self.named(&wanted.name)
            .filter(|series| {
                wanted.labels.iter().all(|(name, value)| series.labels.get(name) == Some(value))
            })
            .map(|series| series.value)
            .reduce(|sum, value| sum + value)
            .with_context(|| format!("no series matches {selector}"))
    }

    pub fn count(&self, selector: &str) -> Result<u64> {
        Ok(self.sum(selector)? as u64)
    }

    /// The accounts of the destination that has dropped the most. Those of each must balance.
    pub fn accounts(&self) -> Result<Accounts> {
        let mut all = Vec::new();
        for series in self.named("cairn_samples_exported_total") {
            let destination = series.labels.get("destination").context("no destination")?;
            let count =
                |name: &str| self.count(&format!(r#"{name}{{destination="{destination}"}}"#));
            let accounts = Accounts {
                taken: self.count("cairn_samples_taken_total")?,
                exported: count("cairn_samples_exported_total")?,
                queued: count("cairn_samples_queued")?,
                dropped: count("cairn_samples_dropped_total")?,
            };
            ensure!(
                accounts.taken == accounts.exported + accounts.queued + accounts.dropped,
                "the accounts of {destination} do not balance: {accounts:?}"
            );
            all.push(accounts);
        }
        all.into_iter().max_by_key(|accounts| accounts.dropped).context("no destination")
    }
}

fn parse_line(line: &str) -> Option<Series> {
    let (name, mut rest) = line.split_at(line.find(['{', ' '])?);
    let mut labels = BTreeMap::new();
    while let Some(pair) = rest.strip_prefix(['{', ',']) {
        let (label, quoted) = pair.split_once("=\"")?;
        let mut characters = quoted.chars();
        let mut value = String::new();
        loop {
            value.push(match characters.next()? {
                '"' => break,
                '\\' => match characters.next()? {
                    'n' => '\n',
                    escaped @ ('\\' | '"') => escaped,
                    _ => return None,
                },
                plain => plain,
            });
        }
        labels.insert(label.to_owned(), value);
        rest = characters.as_str();
    }
    let value = rest.trim_start_matches('}').trim().parse().ok()?;
    let name = name.to_owned();
    Some(Series { name, labels, value })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn selectors_sum_matching_series() {
        let text = "# HELP a A.\na{x=\"1\",y=\"}\\\"\\n\"} 2\na{x=\"2\"} 1e1\nb 7\n";
        let metrics = Metrics::parse(text).unwrap();
        assert_eq!(metrics.0[0].labels["y"], "}\"\n");
        assert_eq!(metrics.count("a").unwrap(), 12);
        assert_eq!(metrics.count("a{x=\"2\"}").unwrap(), 10);
        assert_eq!(metrics.count("b").unwrap(), 7);
        assert!(metrics.count("a{x=\"3\"}").is_err());
        assert!(Metrics::parse("a{x=\"1} 2").is_err());
    }
}

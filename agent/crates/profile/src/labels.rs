use std::collections::BTreeMap;

use crate::text::{printable, shortened};

const SERVICE_NAME: &str = "service_name";

/// Pyroscope takes 30, of which `__name__`, `service_name` and a sample's tag are three.
const MAX_OTHERS: usize = 27;
const MAX_NAME_BYTES: usize = 1024;
const MAX_VALUE_BYTES: usize = 2048;
/// Where labels must be cut, these stay: without them, different pods would merge.
const IDENTIFYING: [&str; 4] = ["container", "namespace", "node", "pod"];

/// Labels that Pyroscope accepts as they are.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct LabelSet {
    service_name: String,
    others: BTreeMap<String, String>,
}

impl LabelSet {
    /// Cleans names and values. Empty labels, those that start with `__`, and the last by name
    /// when there are too many, are left out.
    pub fn new<'a>(
        service_name: &str,
        others: impl IntoIterator<Item = (&'a str, &'a str)>,
    ) -> Self {
        let others: BTreeMap<_, _> = others
            .into_iter()
            .filter(|(name, value)| !name.is_empty() && !value.is_empty())
            .map(|(name, value)| (Self::clean_name(name), clean_value(value)))
            .filter(|(name, _)| name != SERVICE_NAME && !name.starts_with("__"))
            .collect();
        Self::with_at_most(service_name, others, MAX_OTHERS)
    }

    fn with_at_most(service_name: &str, others: BTreeMap<String, String>, most: usize) -> Self {
        let mut others = Vec::from_iter(others);
        others.sort_by_key(|(name, _)| !IDENTIFYING.contains(&name.as_str()));
        Self {
            service_name: match service_name {
                "" => "unknown".to_owned(),
                name => clean_value(name),
            },
            others: others.into_iter().take(most).collect(),
        }
    }

    /// The same, but for as many as must go for samples to have `room` labels of their own.
    pub fn leaving_room(&self, room: usize) -> Self {
        Self::with_at_most(&self.service_name, self.others.clone(), MAX_OTHERS.saturating_sub(room))
    }

    /// What Pyroscope accepts for a name.
    pub fn clean_name(name: &str) -> String {
        let guard = name.starts_with(|c: char| c.is_ascii_digit());
        let legal = |c: char| if c.is_ascii_alphanumeric() { c } else { '_' };
        let characters = guard.then_some('_').into_iter().chain(name.chars());
        characters.map(legal).take(MAX_NAME_BYTES).collect()
    }

    pub fn service_name(&self) -> &str {
        &self.service_name
    }

    pub fn pairs(&self) -> impl Iterator<Item = (&str, &str)> {
        let others = self.others.iter().map(|(k, v)| (k.as_str(), v.as_str()));
        others.chain([(SERVICE_NAME, self.service_name())])
    }
}

fn clean_value(value: &str) -> String {
    shortened(&printable(value), MAX_VALUE_BYTES).into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_and_values_are_cleaned() {
        let others = [
            ("app.kubernetes.io/name", "a\nb"),
            ("9lives", "x"),
            ("empty", ""),
            ("__name__", "x"),
            ("service.name", "x"),
        ];
        let expected =
            [("_9lives", "x"), ("app_kubernetes_io_name", r"a\nb"), ("service_name", "web")];
        assert_eq!(Vec::from_iter(LabelSet::new("web", others).pairs()), expected);
    }

    #[test]
    fn a_set_stays_within_pyroscopes_limits() {
        let long = "é".repeat(3000);
        let names: Vec<_> = (0..50).map(|n| format!("a{n}{long}")).collect();
        let set = LabelSet::new(&long, names.iter().map(|name| (&**name, &*long)));
        assert_eq!(set.pairs().count(), 28);
        assert!(set.pairs().all(|(k, v)| k.len() <= 1024 && v.len() <= 2048));
    }

    #[test]
    fn the_labels_that_tell_pods_apart_outlast_a_crowd() {
        let crowd: Vec<_> = (0..40).map(|number| format!("app{number}")).collect();
        let labels = LabelSet::new(
            "web",
            crowd.iter().map(|name| (name.as_str(), "x")).chain([("pod", "web-1")]),
        );
        assert_eq!(labels.pairs().count(), MAX_OTHERS + 1);
        assert!(labels.pairs().any(|pair| pair == ("pod", "web-1")));
    }
}

//! Suggests names for one that was not found.

use std::collections::BTreeSet;

use cairn_profile::text::shortened;

const SUGGESTIONS: usize = 5;
/// Of the likeness from 0 to 1000.
const LEAST_LIKENESS: u32 = 750;
/// Comparing takes as long as the product of two lengths.
const MAX_COMPARED_BYTES: usize = 128;
const MAX_CANDIDATES: usize = 200_000;

/// The end of a sentence that names the nearest of `names`. Empty if none is near.
pub fn suggest(wanted: &str, names: impl Iterator<Item = String>) -> String {
    let bare = |name: &str| {
        let path = name.split(['(', '<']).find(|part| !part.is_empty()).unwrap_or_default();
        shortened(path, MAX_COMPARED_BYTES).to_lowercase()
    };
    let (wanted, mut best) = (bare(wanted), BTreeSet::new());
    for name in names.take(MAX_CANDIDATES) {
        let path = bare(&name);
        let last = path.rsplit([':', '.', '/']).next().unwrap_or_default();
        let likeness =
            strsim::jaro_winkler(&wanted, &path).max(strsim::jaro_winkler(&wanted, last));
        let likeness = (1000.0 * likeness) as u32;
        if likeness >= LEAST_LIKENESS || path.contains(&wanted) {
            best.insert((
                1000 - likeness.min(1000),
                shortened(&name, MAX_COMPARED_BYTES).into_owned(),
            ));
            (best.len() > SUGGESTIONS).then(|| best.pop_last());
        }
    }
    match Vec::from_iter(best.into_iter().map(|(_, name)| name)) {
        names if names.is_empty() => String::new(),
        names => format!("; the nearest are {}", names.join(", ")),
    }
}

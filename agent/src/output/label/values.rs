//! Bounds the values of the labels that workloads choose, since each value makes a series.

use std::time::{Duration, Instant};

use foldhash::HashMap;

/// Stands for every value beyond the limit.
pub const OTHER: &str = "[other]";
/// A value that has not been seen for this long gives up its place.
const MEMORY: Duration = Duration::from_secs(3600);
/// For all services and keys together.
const MAX_VALUES: usize = 16_384;

pub struct Values {
    /// By service and key, when each value was last seen.
    seen: HashMap<(String, String), HashMap<String, Instant>>,
    count: usize,
    max_each: usize,
}

impl Values {
    pub fn new(max_each: usize) -> Self {
        Self { seen: HashMap::default(), count: 0, max_each }
    }

    /// Whether the value has a place, which it keeps for as long as it is in use.
    pub fn admit(&mut self, service: &str, key: &str, value: &str, now: Instant) -> bool {
        let values = self.seen.entry((service.to_owned(), key.to_owned())).or_default();
        if let Some(seen) = values.get_mut(value) {
            *seen = now;
            return true;
        }
        let has_room = values.len() < self.max_each && self.count < MAX_VALUES;
        self.count += usize::from(has_room);
        values.extend(has_room.then(|| (value.to_owned(), now)));
        has_room
    }

    pub fn expire(&mut self, now: Instant) {
        self.seen.retain(|_, values| {
            values.retain(|_, seen| now.saturating_duration_since(*seen) < MEMORY);
            !values.is_empty()
        });
        self.count = self.seen.values().map(HashMap::len).sum();
    }
}

/// What the threads of a numbered pool have in common: `worker-12` becomes `worker-*`.
///
/// A digit between letters, as in `C2 Compiler` or `s3upload`, is a part of the name.
pub fn pool_name(thread: &str) -> String {
    let (mut name, mut rest) = (String::new(), thread);
    while let Some(start) = rest.find(|it: char| it.is_ascii_digit()) {
        let (before, number) = rest.split_at(start);
        rest = number.trim_start_matches(|it: char| it.is_ascii_digit());
        let is_in_word = before.ends_with(char::is_alphabetic)
            && rest.starts_with(|it: char| it.is_alphabetic() || it == ' ');
        name += before;
        name += if is_in_word { &number[..number.len() - rest.len()] } else { "*" };
    }
    name + rest
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pools_numbers_go_and_a_words_digits_stay() {
        for (thread, pool) in [
            ("worker-12", "worker-*"),
            ("pool-3-thread-7", "pool-*-thread-*"),
            ("C2 CompilerThre", "C2 CompilerThre"),
            ("GC Thread#0", "GC Thread#*"),
            ("rocksdb:low12", "rocksdb:low*"),
            ("1_scheduler", "*_scheduler"),
            ("s3upload", "s3upload"),
        ] {
            assert_eq!(pool_name(thread), pool);
        }
    }

    #[test]
    fn one_services_values_leave_room_for_anothers_and_give_way_in_time() {
        let (mut values, start) = (Values::new(2), Instant::now());
        let admitted = ["a", "b", "c", "a"].map(|value| values.admit("web", "user", value, start));
        assert_eq!(admitted, [true, true, false, true]);
        assert!(values.admit("web", "route", "c", start) && values.admit("db", "user", "c", start));
        assert!(values.admit("web", "user", "a", start + MEMORY));
        values.expire(start + MEMORY);
        let admitted =
            ["c", "b", "a"].map(|value| values.admit("web", "user", value, start + MEMORY));
        assert_eq!(admitted, [true, false, true]);
    }
}

//! What a JIT has said it put where, and when. Pure.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::rc::Rc;

use cairn_profile::Line;
use cairn_profile::units::{Address, AddressRange, Timestamp};

use crate::profiler::model::Vacancy;

/// The functions that are remembered for one address, newest last.
const HISTORY: usize = 64;
/// An address that more functions than this have covered is not named.
const MAX_CANDIDATES: usize = 1024;
const ENTRY_BYTES: usize = 256;

#[derive(Clone, Debug)]
pub struct Function {
    pub range: AddressRange,
    /// The code was put there at some time from the first to the second.
    pub written: (Timestamp, Timestamp),
    pub line: Rc<Line>,
}

pub struct Entry {
    /// Its place among the records.
    pub order: u64,
    pub function: Function,
    /// When it was last listed, if it has been listed again.
    listed: (Timestamp, Timestamp),
}

#[derive(Default)]
pub struct Table {
    /// By the bits of the length, so that a search knows how far back to look, and by range.
    functions: BTreeMap<(u32, Address, Address), VecDeque<Entry>>,
    lengths: u64,
    added: u64,
    bytes: usize,
    /// Of the functions that had to go for lack of room.
    pub evicted_bytes: usize,
}

impl Table {
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn add(&mut self, function: Function) {
        let length = function.range.end.0.saturating_sub(function.range.start.0);
        let Some(bits) = length.checked_ilog2() else { return };
        let key = (bits, function.range.start, function.range.end);
        // A map that is written anew repeats most of itself.
        let is_repeated = self.functions.contains_key(&key)
            && self.latest_in(&function.range).is_some_and(|latest| {
                latest.range == function.range && latest.line == function.line
            });
        let history = self.functions.entry(key).or_default();
        if let Some(entry) = history.back_mut().filter(|_| is_repeated) {
            entry.listed = function.written;
            return;
        }
        if history.len() == HISTORY {
            self.bytes -= history.pop_front().map_or(0, |gone| footprint(&gone.function));
        }
        self.added += 1;
        self.bytes += footprint(&function);
        self.lengths |= 1 << bits;
        history.reserve_exact(1);
        history.push_back(Entry { order: self.added, listed: function.written, function });
    }

    /// Above `max_bytes`, forgets the oldest functions. Newer ones win anyway, so no name gets wrong.
    pub fn trim(&mut self, max_bytes: usize) {
        if self.bytes <= max_bytes {
            return;
        }
        let entries = self.functions.values().flatten();
        let mut sizes =
            Vec::from_iter(entries.map(|entry| (entry.order, footprint(&entry.function))));
        sizes.sort_unstable();
        let mut last_gone = 0;
        for (order, bytes) in sizes {
            if self.bytes > max_bytes / 4 * 3 {
                (self.bytes, self.evicted_bytes, last_gone) =
                    (self.bytes - bytes, self.evicted_bytes + bytes, order);
            }
        }
        self.functions.retain(|_, history| {
            history.retain(|entry| entry.order > last_gone);
            !history.is_empty()
        });
    }

    /// The function that held `address` throughout `during`, unless another may have.
    pub fn find(
        &self,
        address: Address,
        during: &Range<Timestamp>,
        vacancy: Vacancy,
    ) -> Option<&Entry> {
        let mut covering =
            self.overlapping(&(address..Address(address.0.checked_add(1)?)), during)?;
        // The first function that can be the one which the last unmapping removed.
        let removed = covering
            .iter()
            .find(|it| it.listed.1 > vacancy.previous)
            .map(|it| (it.order, it.function.written));
        let ever_listed = covering.len();
        covering.retain(|it| it.listed.1 > vacancy.last.max(vacancy.reset));

        let is_before = |entry: &&Entry| entry.function.written.1 <= during.start;
        let may_be_before = |entry: &Entry| entry.function.written.0 < during.end;
        let holder = covering.iter().rposition(is_before);
        let first = *covering.get(holder.unwrap_or(0))?;
        let rivals = self.overlapping(&first.function.range, during)?;
        let mut rivals = rivals.iter().filter(|it| it.order > first.order && may_be_before(it));
        let is_only = |it: &&Entry| it.function.line == first.function.line;
        // The first record for an address may only have been late. But where the address has been
        // reused, a later record may be of code that came after one more unmapping.
        let is_first_ever = self.evicted_bytes == 0
            && covering.len() == ever_listed
            && vacancy.last < first.function.written.0;
        let is_sure = holder.is_some()
            || may_be_before(first)
            || (is_first_ever && covering.iter().all(is_only));

        // A record from about the time of an unmapping is of the new code only if the old had one too.
        let is_of_new_code = first.listed.0 >= vacancy.last
            || (first.listed.0 >= vacancy.previous && removed != Some((first.order, first.listed)));
        let is_back = first.function.written.1 > vacancy.last || first.listed.0 < during.end;
        (is_sure && is_of_new_code && is_back && rivals.all(is_only)).then_some(first)
    }

    pub fn latest_in(&self, range: &AddressRange) -> Option<&Function> {
        let now = Timestamp(u64::MAX);
        self.overlapping(range, &(now..now))?.pop().map(|entry| &entry.function)
    }

    /// In the order of their records. `None` if those of that time are not all remembered.
    fn overlapping(&self, range: &AddressRange, during: &Range<Timestamp>) -> Option<Vec<&Entry>> {
        let (mut found, mut looked_at) = (Vec::new(), 0);
        for bits in self.classes() {
            let earliest = Address(range.start.0.saturating_sub((2_u64 << bits).wrapping_sub(1)));
            for history in self
                .functions
                .range((bits, earliest, Address(0))..(bits, range.end, Address(0)))
                .map(|it| it.1)
            {
                looked_at += history.len();
                let has_forgotten =
                    history.len() == HISTORY && history[0].function.written.1 > during.start;
                if has_forgotten || looked_at > MAX_CANDIDATES {
                    return None;
                }
                found.extend(history.iter().filter(|it| it.function.range.end > range.start));
            }
        }
        found.sort_unstable_by_key(|entry| entry.order);
        Some(found)
    }

    fn classes(&self) -> impl Iterator<Item = u32> {
        (0..u64::BITS).filter(|bits| self.lengths >> bits & 1 == 1)
    }
}

fn footprint(Function { line, .. }: &Function) -> usize {
    ENTRY_BYTES + line.function.len() + line.file.as_ref().map_or(0, String::len)
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    fn function(range: Range<u64>, from: u64, to: u64, name: &str) -> Function {
        let (range, line) = (Address(range.start)..Address(range.end), Line::function(name).into());
        Function { range, written: (Timestamp(from), Timestamp(to)), line }
    }

    fn find(table: &Table, address: u64, during: Range<u64>) -> Option<String> {
        let during = Timestamp(during.start)..Timestamp(during.end);
        table
            .find(Address(address), &during, Vacancy::default())
            .map(|it| it.function.line.function.clone())
    }

    #[test]
    fn an_address_is_unnamed_while_two_names_are_possible() {
        let mut table = Table::default();
        table.add(function(100..200, 0, 10, "old"));
        table.add(function(150..180, 50, 60, "new"));
        let names = [5..6, 20..30, 45..55, 55..58, 60..70].map(|during| find(&table, 160, during));
        assert_eq!(
            names.each_ref().map(Option::as_deref),
            [Some("old"), Some("old"), None, None, Some("new")]
        );
        assert_eq!((find(&table, 110, 60..70), find(&table, 200, 20..30)), (None, None));
    }

    #[test]
    fn a_name_ends_with_its_mapping() {
        let name = |table: &Table, reset, last| {
            let vacancy =
                Vacancy { reset: Timestamp(reset), last: Timestamp(last), ..Vacancy::default() };
            let found = table.find(Address(160), &(Timestamp(70)..Timestamp(71)), vacancy);
            found.map(|it| it.function.line.function.clone()).unwrap_or_default()
        };
        let mut table = Table::default();
        table.add(function(100..200, 1, 10, "old"));
        let names = [(0, 0), (5, 0), (20, 0), (0, 5), (0, 20)]
            .map(|(reset, last)| name(&table, reset, last));
        assert_eq!(names, ["old", "old", "", "", ""]);
        // Each is listed at about the time when the one before it is unmapped.
        table.add(function(100..200, 15, 25, "old"));
        assert_eq!(name(&table, 0, 20), "old");
        table.add(function(100..200, 35, 45, "new"));
        assert_eq!([name(&table, 0, 40), name(&table, 0, 50)], ["new", ""]);
    }

    #[test]
    fn a_later_record_does_not_name_earlier_code_at_a_reused_address() {
        let mut table = Table::default();
        table.add(function(100..200, 1, 10, "unmapped"));
        table.add(function(100..200, 90, 100, "later"));
        let vacancy = Vacancy { last: Timestamp(20), ..Vacancy::default() };
        let find = |at| table.find(Address(160), &(Timestamp(at)..Timestamp(at + 1)), vacancy);
        assert_eq!([50, 110].map(|at| find(at).is_some()), [false, true]);
    }

    #[test]
    fn a_full_table_keeps_its_newest_functions() {
        let mut table = Table::default();
        (0..100).for_each(|n| table.add(function(n * 10..n * 10 + 10, n, n, "f")));
        table.trim(table.bytes() / 2);
        assert_eq!(
            [5, 995].map(|address| find(&table, address, 200..201)),
            [None, Some("f".into())]
        );
    }

    proptest! {
        #![proptest_config(crate::testing::seeded(300))]

        #[test]
        fn a_name_is_that_of_the_code_which_was_really_there(
            loads in vec((0..60_u64, 1..30_u64, 1..20_u64, 0..4_u8), 1..200),
            poll in prop_oneof![Just(1_u64), 2..40_u64],
            asked in vec((0..90_u64, 0..2000_u64), 50),
        ) {
            let (mut table, mut truth, mut time) = (Table::default(), Vec::new(), 0);
            for (start, length, pause, name) in loads {
                time += pause;
                let read = time.next_multiple_of(poll);
                table.add(function(start..start + length, read - poll, read, &name.to_string()));
                truth.push((time, start..start + length, name.to_string()));
            }
            for (address, moment) in asked {
                let there = truth.iter().rfind(|(at, range, _)| *at <= moment && range.contains(&address));
                if let (Some(found), Some((_, _, name))) = (find(&table, address, moment..moment + 3), there) {
                    prop_assert_eq!(&found, name);
                }
            }
        }
    }
}

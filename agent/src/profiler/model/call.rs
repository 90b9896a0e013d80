//! A call that may remove or move code.
//!
//! Nobody knows at which instant of a call its code goes. So the code is withdrawn when the call
//! begins, and what turns out to have moved or survived is put back when it ends.

use cairn_profile::units::{Address, AddressRange, Timestamp};

use super::{Layout, Mapping};

pub struct Call {
    pub began: Timestamp,
    withdrawn: Layout,
    target: AddressRange,
    destination: AddressRange,
    moved: bool,
    /// The code in the target that the call is expected to move, unless it is reported to have
    /// survived in place.
    leaving: Vec<AddressRange>,
    /// Where anonymous code has been mapped during the call.
    covered: Vec<AddressRange>,
}

impl Call {
    pub fn begin(
        began: Timestamp,
        layout: &mut Layout,
        target: AddressRange,
        destination: AddressRange,
    ) -> Self {
        let withdrawn =
            [&target, &destination].into_iter().flat_map(|range| layout.remove(range)).collect();
        let (leaving, covered) = Default::default();
        Self { began, withdrawn, target, destination, moved: false, leaving, covered }
    }

    pub fn holds_code(&self) -> bool {
        !self.withdrawn.is_empty()
    }

    pub fn cover(&mut self, range: &AddressRange) {
        if self.withdrawn.overlapping(range).next().is_some() {
            self.covered.push(range.clone());
        }
    }

    pub fn expect_to_move(&mut self, range: AddressRange) {
        self.leaving.push(range);
    }

    pub fn complete_move(&mut self, layout: &mut Layout, from: &AddressRange, to: &AddressRange) {
        self.moved = true;
        self.cover_destinations();
        self.shift(layout, from, to);
    }

    /// Restores the withdrawn code in `range`, which has survived the call. Code that has been
    /// mapped or moved into the range meanwhile is not overwritten.
    ///
    /// The hook reports the target's survivors before the destination's. So once a survivor lies in
    /// the destination, all other code from the target has been moved, even if a move of several
    /// mappings has failed midway.
    pub fn put_back(&mut self, layout: &mut Layout, range: &AddressRange) {
        if are_apart(&self.target, &self.destination) && self.destination.contains(&range.start) {
            self.cover_destinations();
            if !self.moved && length(&self.target) == length(&self.destination) {
                self.shift(layout, &carried(range, &self.destination, &self.target), range);
            }
        } else {
            self.leaving.retain(|leaving| are_apart(leaving, range));
        }
        let mut survivors: Layout = self.withdrawn.remove(range).into_iter().collect();
        for newer in layout.overlapping(range).map(|newer| &newer.range).chain(&self.covered) {
            survivors.remove(newer);
        }
        for survivor in survivors.iter() {
            layout.insert(survivor.clone());
        }
    }

    /// Takes the code that was expected to move as moved, so that what it replaced is not put back.
    fn cover_destinations(&mut self) {
        for range in std::mem::take(&mut self.leaving) {
            // Code that the model knows needs no mark: it goes into the layout, which also keeps
            // the destination's old code from being restored.
            if self.withdrawn.overlapping(&range).next().is_none() {
                self.cover(&carried(&range, &self.target, &self.destination));
            }
        }
    }

    fn shift(&self, layout: &mut Layout, from: &AddressRange, to: &AddressRange) {
        for piece in self.withdrawn.overlapping(from).filter_map(|piece| piece.within(from)) {
            layout.insert(Mapping { range: carried(&piece.range, from, to), ..piece });
        }
    }
}

/// Where a part of `from` comes to lie in `to`. The last part takes up a change of length.
fn carried(part: &AddressRange, from: &AddressRange, to: &AddressRange) -> AddressRange {
    let shift =
        |address: Address| Address(address.0.wrapping_sub(from.start.0).wrapping_add(to.start.0));
    shift(part.start)..if part.end == from.end { to.end } else { shift(part.end).min(to.end) }
}

fn length(range: &AddressRange) -> u64 {
    range.end.0.wrapping_sub(range.start.0)
}

fn are_apart(one: &AddressRange, other: &AddressRange) -> bool {
    one.end <= other.start || other.end <= one.start
}

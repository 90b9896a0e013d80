//! Turns a sample's addresses into locations, which no longer depend on its address space.

use super::found::{FoundFiles, Lookup};
use super::{Ledger, Location, RawSample};
use crate::model::Layout;
use crate::profile::Truncation;
use crate::runtimes::{Alignment, python, weave};

/// Leaf first, and why there are no more.
pub fn frames(
    sample: &RawSample,
    layout: &Layout,
    found: &FoundFiles,
    ledger: &mut Ledger,
) -> (Vec<Location>, Option<Truncation>) {
    let (pid, is_interpreted) = (sample.moment().pid, !sample.interpreted.is_empty());
    let mut is_on_own_stack = true;
    let native = layout.mappings_of(&sample.user).zip(&sample.user).map(|(mapping, &address)| {
        let Some(mapping) = mapping else {
            return (Location::Unknown, false);
        };
        let file = match found.get(&mapping.file, pid) {
            Lookup::Found(file) => Some(file),
            _ => None,
        };
        let offset = mapping.offset_of(address);
        is_on_own_stack &= !(is_interpreted && python::switches_stacks(&mapping.file.path));
        let runtime = file.and_then(|file| file.runtime());
        (ledger.locate(&mapping.file, file, offset), runtime.is_some_and(|it| it.is_loop(offset)))
    });
    let native = native.collect();
    let cut = Truncation::from_code(sample.header.interpreted_truncation as u8);
    let alignment = match (cut, sample.truncation) {
        (Some(_), _) => Alignment::LeafOnly,
        (None, None) if is_on_own_stack => Alignment::Root,
        _ => Alignment::Leaf,
    };
    let user = weave(native, &sample.interpreted, alignment, Location::Interpreted);
    let kernel = sample.kernel.iter().copied().map(Location::Kernel);
    (kernel.chain(user).collect(), cut.or(sample.truncation))
}

//! Turns a sample's addresses into locations, which no longer depend on its address space.

use cairn_profile::Truncation;

use super::found::{FoundFiles, Lookup};
use super::{Ledger, Location, RawSample};
use crate::profiler::model::Layout;
use crate::profiler::runtimes::jit::{Scene, Subject};
use crate::profiler::runtimes::{Alignment, merge_frames, python};

/// Leaf first, and why there are no more.
pub fn frames(
    sample: &RawSample,
    layout: &Layout,
    found: &FoundFiles,
    ledger: &mut Ledger,
) -> (Vec<Location>, Option<Truncation>) {
    let (pid, is_interpreted) = (sample.moment().pid, !sample.interpreted.is_empty());
    let mut is_on_own_stack = true;
    let (moment, mut left) = (sample.moment(), sample.user.len());
    let scene = Scene::new(Subject { pid, born: moment.born }, moment.time);
    let native = layout.mappings_of(&sample.user).zip(&sample.user).map(|(mapping, &address)| {
        left -= 1;
        let lookup = mapping.map(|mapping| found.get(&mapping.file, pid));
        let (Some(mapping), false) = (mapping, is_generated(lookup.as_ref())) else {
            // The sampler dates only the frames that it has a rule for. And during a change, the
            // address may be that of a file which is being unmapped.
            let is_dated = left > 0 || !sample.ends_in_a_guess();
            let is_known = is_dated && moment.generation.is_settled();
            let generated = is_known.then(|| ledger.locate_generated(scene, address));
            return (generated.unwrap_or(Location::Unknown), false);
        };
        let file = match lookup {
            Some(Lookup::Found(file)) => Some(file),
            _ => None,
        };
        let offset = mapping.offset_of(address);
        is_on_own_stack &= !(is_interpreted && python::switches_stacks(&mapping.file.path));
        let runtime = file.and_then(crate::profiler::runtimes::Runtime::of);
        (ledger.locate(&mapping.file, file, offset), runtime.is_some_and(|it| it.is_loop(offset)))
    });
    let native = native.collect();
    let cut = Truncation::from_code(sample.header.interpreted_truncation as u8);
    let alignment = match (cut, sample.truncation) {
        (Some(_), _) => Alignment::LeafOnly,
        (None, None) if is_on_own_stack => Alignment::Root,
        _ => Alignment::Leaf,
    };
    let user = merge_frames(native, &sample.interpreted, alignment, Location::Interpreted);
    let kernel = sample.kernel.iter().copied().map(Location::Kernel);
    (kernel.chain(user).collect(), cut.or(sample.truncation))
}

/// Whether the code is in anonymous memory, or in a file that a JIT writes to.
fn is_generated(lookup: Option<&Lookup<'_>>) -> bool {
    match lookup {
        None | Some(Lookup::Generated) => true,
        Some(Lookup::Found(file)) => file.is_known_not_to_be_elf(),
        Some(_) => false,
    }
}

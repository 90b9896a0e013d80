//! Finishes a cold sample's stack, and finds the file and offset of each frame.

use cairn_ebpf::sampling::MAX_FRAMES;
use cairn_ebpf::unwind::{Rule, Step, trampoline_rule};
use cairn_profile::Truncation;
use cairn_profile::units::{Address, FileOffset};

use super::sample::RawSample;
use crate::profiler::model::{Layout, Mapping, Place};

/// Unwinds the rest of a cold sample.
///
/// `rule` gives the rule at an offset of a mapping's file, or what must be fetched first. The
/// frames so far are kept then, and a later call goes on from there.
/// `is_behind_trampoline` says whether generated code that calls an address is a trampoline.
pub fn unwind<Missing>(
    sample: &mut RawSample,
    layout: &Layout,
    is_behind_trampoline: impl Fn(Address) -> bool,
    mut rule: impl FnMut(&Mapping, FileOffset) -> Result<Rule, Missing>,
) -> Result<(), Missing> {
    let settled = sample.moment().generation.is_settled();
    let Some(rest) = &mut sample.rest else {
        return Ok(());
    };
    sample.truncation = loop {
        if sample.kernel.len() + sample.user.len() >= MAX_FRAMES {
            break Some(Truncation::Depth);
        }
        let mut address = Address(rest.registers.instruction());
        let outcome = match layout.find(address) {
            Place::File(mapping) => {
                let rule = rule(mapping, mapping.offset_of(address))?;
                address = Address(rest.registers.frame_address(&rule.pack()));
                rest.step(rule)
            }
            Place::Between(_)
                if sample.user.last().is_some_and(|&callee| is_behind_trampoline(callee)) =>
            {
                rest.step(trampoline_rule(&rest.registers))
            }
            Place::Between(_) if settled => rest.step(Rule::FramePointer),
            // This may be a file's code that is being unmapped or moved, which need not have a
            // frame pointer.
            Place::Between(_) => Err(Truncation::UnknownCode),
        };
        sample.user.push(address);
        match outcome {
            Ok(Step::Caller) => {}
            Ok(Step::Outermost) => break None,
            Err(reason) => break Some(reason),
        }
    };
    sample.rest = None;
    Ok(())
}

/// Ends a cold sample's stack at the frame that it has reached.
pub fn abandon(sample: &mut RawSample, reason: Truncation) {
    if let Some(rest) = sample.rest.take() {
        sample.user.push(Address(rest.registers.instruction()));
        sample.truncation = Some(reason);
    }
}

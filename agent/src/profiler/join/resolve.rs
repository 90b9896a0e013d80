//! Finishes a cold sample's stack, and finds the file and offset of each frame.

use cairn_ebpf::runtimes::{CodeId, CodeKind};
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
    // A frame that adds nothing to the stack takes a turn too.
    let mut turns = 0..2 * MAX_FRAMES;
    sample.truncation = loop {
        if sample.kernel.len() + sample.user.len() + sample.vm.len() >= MAX_FRAMES
            || turns.next().is_none()
        {
            break Some(Truncation::Depth);
        }
        let mut address = Address(rest.registers.instruction());
        let place = layout.find(address);
        let is_in_file = matches!(place, Place::File(_));
        let kind = if is_in_file { CodeKind::Builtin } else { CodeKind::Generated };
        if let Some((frame, has_caller)) = rest.step_as_scouted(kind) {
            sample.user.extend(frame.has_address().then_some(address));
            sample.vm.extend((frame.code() != CodeId::NONE).then_some((sample.user.len(), frame)));
            // The sampler must be told of this range, though the stack may not have its address.
            sample.passed.push(address);
            match has_caller {
                true => continue,
                false => break Some(Truncation::VmFrame),
            }
        }
        let outcome = match place {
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
            // A VM's compiled code need not have a frame pointer.
            Place::Between(_) if rest.has_vm() => Err(Truncation::VmFrame),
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

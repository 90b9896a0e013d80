//! Finishes a cold sample's stack, and finds the file and offset of each frame.

use cairn_ebpf::fatal::INNERMOST_FRAMES;
use cairn_ebpf::runtimes::{CodeId, CodeKind, JitFrames};
use cairn_ebpf::sampling::MAX_FRAMES;
use cairn_ebpf::unwind::{Rule, Step, saved_registers_rule, trampoline_rule};
use cairn_profile::Truncation;
use cairn_profile::units::{Address, FileOffset};

use super::sample::RawSample;
use crate::profiler::model::{Layout, Mapping, Place};

/// A stack that has overflowed keeps both its ends, and loses its middle in steps of so many frames.
const LEFT_OUT_AT_ONCE: usize = 100;
const MAX_CRASH_FRAMES: usize = 1 << 20;

/// Unwinds the rest of a cold sample.
///
/// `rule` gives the rule at an offset of a mapping's file, or what must be fetched first. The
/// frames so far are kept then, and a later call goes on from there.
/// `is_behind_trampoline` says whether generated code that calls an address is a trampoline, and
/// `jit` how to leave the code of the process's interpreter's JIT.
pub fn unwind<Missing>(
    sample: &mut RawSample,
    layout: &Layout,
    is_behind_trampoline: impl Fn(Address) -> bool,
    jit: impl Fn() -> Option<JitFrames>,
    mut rule: impl FnMut(&Mapping, FileOffset) -> Result<Rule, Missing>,
) -> Result<(), Missing> {
    let settled = sample.moment().generation.is_settled();
    let keeps_root = sample.is_crash() && sample.interpreted.is_empty();
    let Some(rest) = &mut sample.rest else {
        return Ok(());
    };
    // A frame that adds nothing to the stack takes a turn too.
    let mut turns = 0..if keeps_root { MAX_CRASH_FRAMES } else { 2 * MAX_FRAMES };
    sample.truncation = loop {
        // One place is for the marker that says so.
        if keeps_root && sample.vm.is_empty() && sample.user.len() >= MAX_FRAMES - 1 {
            sample.user.drain(INNERMOST_FRAMES..INNERMOST_FRAMES + LEFT_OUT_AT_ONCE);
            sample.left_out += LEFT_OUT_AT_ONCE as u32;
        }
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
                false => break (!frame.is_outermost()).then_some(Truncation::VmFrame),
            }
        }
        if !is_in_file
            && settled
            && !rest.has_vm()
            && let Some(jit) = jit()
        {
            let in_loop = Some(Address(jit.in_loop)).filter(|at| at.0 != 0);
            let rule = match in_loop.map(|at| (at, layout.find(at))) {
                Some((at, Place::File(mapping))) => rule(mapping, mapping.offset_of(at))?,
                _ => saved_registers_rule(),
            };
            sample.passed.extend(in_loop.into_iter().chain([address]));
            // Only the sampler can tell whether code that was interrupted runs in the loop's frame.
            let is_sure = in_loop.is_none() || rest.registers.has_called();
            // After a step through foreign code, the stack pointer is only a guess.
            let has_met_foreign_code = layout.mappings_of(&sample.user).any(|it| it.is_none());
            if is_sure && !has_met_foreign_code && rest.leave_jit_frame(&jit, rule) {
                sample.user.extend(in_loop);
                continue;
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

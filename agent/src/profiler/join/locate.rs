//! Turns a sample's addresses into a trace, which no longer depends on its address space.

use std::sync::Arc;

use cairn_ebpf::fatal::INNERMOST_FRAMES;
use cairn_ebpf::runtimes::{RuntimeId, VmFrame};
use cairn_ebpf::sampling::MAX_FRAMES;
use cairn_profile::{Attributes, Dictionary, Process, Tag, Truncation};

use super::found::{FoundFiles, Lookup};
use super::sample::RawSample;
use super::trace::{Frames, RawFrame, Source, Trace};
use crate::profiler::files::File;
use crate::profiler::model::{Layout, MappedFile, Vacated, View};
use crate::profiler::runtimes::{
    self, Alignment, GeneratedFrame, ProcessId, TimeSlice, merge_frames,
};

pub fn trace(
    sample: &RawSample,
    view: Option<&View>,
    found: &FoundFiles,

    dictionary: &Dictionary,
) -> Trace {
    let (header, moment) = (&sample.header, sample.moment());
    let (layout, vacated) =
        view.map(|view| (view.layout.clone(), view.vacated.clone())).unwrap_or_default();
    let (mut frames, cut) = frames(sample, &layout, &vacated, found, dictionary);
    // Markers such as `[truncated: depth]` count towards the limit on frames.
    let room = MAX_FRAMES - usize::from(frames.fault_mapping.is_some());
    let truncation = cut.or((frames.raw.len() > room).then_some(Truncation::Depth));
    frames.raw.truncate(room - usize::from(truncation.is_some()));

    let executable = view.and_then(|view| view.executable.as_ref());
    let process = dictionary.intern(Process {
        pid: moment.pid,
        name: sample.comm(),
        executable: executable.map(|file| file.path.to_string_lossy().into_owned()),
        kernel_thread: header.kernel_thread != 0,
        cgroups: sample.cgroups(),
        identity: header.identity,
        script: None,
        service: None,
        labels: None,
    });
    let mut interpreters = frames.sources.iter().filter_map(|it| it.file.as_ref()?.interpreter());
    let unread_runtime =
        interpreters.find_map(|it| it.layout.as_ref().err()).map(|name| dictionary.text(name));
    let attributes = Attributes {
        tag: Tag::from_code(header.tag),
        truncation,
        unread_runtime,
        ..Attributes::of(process)
    };
    Trace::new(header.key.event as usize, dictionary.intern(attributes), frames)
}

/// The frames, and why there are no more.
fn frames(
    sample: &RawSample,
    layout: &Layout,
    vacated: &Vacated,
    found: &FoundFiles,
    dictionary: &Dictionary,
) -> (Frames, Option<Truncation>) {
    let moment = sample.moment();
    let mut frames = Frames { fault_mapping: sample.fault_mapping.clone(), ..Frames::default() };
    // The mapped file behind each of the sources.
    let mut mapped: Vec<&Arc<MappedFile>> = Vec::new();
    // Each native frame, with whether it is an interpreter's loop.
    let mut native = Vec::with_capacity(sample.user.len());
    let mut hides_caller = false;
    let mut vm = sample.vm.iter().peekable();
    let of_vm = |&(_, frame): &(usize, VmFrame)| (RawFrame::Vm(frame.code()), false);
    for (depth, (mapping, &address)) in
        layout.mappings_of(&sample.user).zip(&sample.user).enumerate()
    {
        while let Some(frame) = vm.next_if(|(position, _)| *position <= depth) {
            native.push(of_vm(frame));
        }
        if depth == INNERMOST_FRAMES && sample.left_out != 0 {
            native.push((RawFrame::LeftOut(sample.left_out), false));
        }
        let label = vm.next_if(|&&(position, frame)| position == depth + 1 && frame.is_label());
        let label = label.map(|(_, frame)| frame.code());
        let source = mapping.and_then(|mapping| {
            mapped.iter().rposition(|known| Arc::ptr_eq(known, &mapping.file)).or_else(|| {
                let file = match found.get(&mapping.file, moment.pid) {
                    // A JIT writes its code to these.
                    Lookup::Generated => return None,
                    Lookup::Found(file) if file.is_known_to_be_raw_code() => return None,
                    Lookup::Found(file) => Some(file.clone()),
                    _ => None,
                };
                frames.sources.push(Source { path: found.path(&mapping.file, dictionary), file });
                mapped.push(&mapping.file);
                Some(mapped.len() - 1)
            })
        });
        if let Some((mapping, source)) = mapping.zip(source) {
            let offset = mapping.offset_of(address);
            let interpreter = frames.sources[source].file.as_ref().and_then(File::interpreter);
            let is_loop = interpreter.is_some_and(|it| it.is_loop(offset));
            // The interpreter's own frames say more than its trampolines' names.
            hides_caller = is_loop
                && interpreter.is_some_and(|it| it.has_trampolines)
                && !sample.interpreted.is_empty();
            native.push((RawFrame::File { source: source as u32, offset }, is_loop));
            continue;
        }
        if std::mem::take(&mut hides_caller) {
            continue;
        }
        // JIT code can be named only if its time slice is known. The sampler adds the slice to the
        // key only for frames that it has a rule for. And while the process's code is changing, the
        // address may belong to a file that is being unmapped.
        let is_dated = depth + 1 < sample.user.len() || !sample.ends_in_a_guess();
        if is_dated && moment.generation.is_settled() {
            let process = ProcessId { pid: moment.pid, born: moment.born };
            let (slice, vacancy) = (TimeSlice::around(moment.time), vacated.at(address));
            native.push((RawFrame::Generated(frames.generated.len() as u32), false));
            frames.generated.push(GeneratedFrame { process, slice, address, vacancy, label });
        } else {
            native.push((label.map_or(RawFrame::Unknown, RawFrame::Vm), false));
        }
    }
    native.extend(vm.map(of_vm));

    let switches_stacks = || {
        let interpreters = frames.sources.iter().filter_map(|it| it.file.as_ref()?.interpreter());
        let mut runtimes = interpreters.filter_map(|it| runtimes::with_id(RuntimeId(it.runtime)));
        runtimes.any(|runtime| mapped.iter().any(|file| runtime.switches_stacks(&file.path)))
    };
    let cut = Truncation::from_code(sample.header.interpreted_truncation as u8);
    let alignment = match (cut, sample.truncation) {
        (Some(_), _) => Alignment::LeafOnly,
        (None, None) if sample.interpreted.is_empty() || !switches_stacks() => Alignment::Root,
        _ => Alignment::Leaf,
    };
    let user = merge_frames(native, &sample.interpreted, alignment, RawFrame::Interpreted);
    frames.raw = sample.kernel.iter().copied().map(RawFrame::Kernel).chain(user).collect();
    (frames, cut.or(sample.truncation))
}

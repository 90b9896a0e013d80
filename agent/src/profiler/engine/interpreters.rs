//! Tells the sampler which processes run an interpreter or a VM, and where.

use std::collections::HashSet;

use bytemuck::Zeroable;
use cairn_ebpf::runtimes::{InterpreterEntry, JitFrames, RuntimeId};
use cairn_ebpf::tracking::Span;
use cairn_profile::units::{Address, FileOffset, Pid};
use cairn_worker::protocol::Interpreter;

use crate::profiler::files::File;
use crate::profiler::kernel::InterpreterMap;
use crate::profiler::model::Mapping;
use crate::profiler::runtimes::{self, Memory, ProcessId, VmFile, Vms};
use crate::profiler::stats::{Fallback, Stats};

const MAX_WARNINGS: usize = 16;

pub struct Interpreters {
    map: InterpreterMap,
    pub vms: Vms,
    settings: runtimes::Settings,
    /// The living processes that have been seen to run an interpreter.
    seen: HashSet<Pid>,
    warned: HashSet<String>,
}

impl Interpreters {
    pub fn new(map: InterpreterMap, vms: Vms, settings: runtimes::Settings) -> Self {
        Self { map, vms, settings, seen: HashSet::new(), warned: HashSet::new() }
    }

    /// The hooks copy an interpreter's entry to each child of the process, and remove it at an exec.
    pub fn announce(&mut self, process: ProcessId, file: &File, mapping: &Mapping, stats: &Stats) {
        let (pid, Some(interpreter)) = (process.pid, file.interpreter()) else { return };
        let id = RuntimeId(interpreter.runtime);
        let Some(runtime) = runtimes::with_id(id).filter(|it| it.is_enabled(&self.settings)) else {
            return;
        };
        let fallback = match &interpreter.layout {
            Ok(layout) if runtime.is_vm() => {
                let bias = mapping.range.start.0.wrapping_sub(mapping.offset.0);
                let layout = layout.clone();
                let attach =
                    Box::new(move |memory: &mut Memory| runtime.attach(&layout, bias, memory));
                let file = VmFile { runtime: id, id: file.id().0, attach };
                self.vms.attach(process, file).err()
            }
            Ok(layout) => {
                let first_loop = first_loop(interpreter, mapping);
                let Some(state) = first_loop.and_then(|at| runtime.sampler_state(layout, at))
                else {
                    return;
                };
                let address = |offset: FileOffset| {
                    offset.0.wrapping_sub(mapping.offset.0).wrapping_add(mapping.range.start.0)
                };
                let behind_trampolines = std::array::from_fn(|at| {
                    let part = interpreter.loops.get(at).filter(|_| interpreter.has_trampolines);
                    part.map_or(Span::EMPTY, |part| Span {
                        start: address(part.start),
                        end: address(part.end),
                    })
                });
                let jit =
                    runtimes::jit_frames(interpreter, mapping).unwrap_or_else(JitFrames::zeroed);
                let entry =
                    InterpreterEntry { runtime: id, padding: 0, state, behind_trampolines, jit };
                self.map.publish(pid, &entry).err().map(|_| Fallback::NoRoom)
            }
            Err(name) => {
                self.warn(pid, name);
                Some(Fallback::Unsupported)
            }
        };
        if let (true, Some(reason)) = (self.seen.insert(pid), fallback) {
            stats.count_fallback(reason);
        }
    }

    /// The processes whose VM has turned out to be unreadable since the last call, with its name.
    pub fn take_refusals(&mut self, stats: &Stats) -> Vec<(Pid, String)> {
        let refusals = self.vms.take_refusals();
        for (pid, name) in &refusals {
            self.warn(*pid, name);
            stats.count_fallback(Fallback::Unsupported);
        }
        refusals
    }

    fn warn(&mut self, pid: Pid, name: &str) {
        if self.warned.len() < MAX_WARNINGS && self.warned.insert(name.to_owned()) {
            tracing::warn!("process {pid} runs {name}, which has native frames only");
        }
    }

    /// The process may have ended just before it was announced, and so have left its entry behind.
    pub fn forget(&mut self, pid: Pid) {
        if self.seen.remove(&pid) {
            self.map.withdraw(pid);
            self.vms.forget(pid);
        }
    }

    pub fn has(&self, pid: Pid) -> bool {
        self.seen.contains(&pid)
    }

    pub fn len(&self) -> usize {
        self.seen.len()
    }
}

/// `None` if this mapping of the file does not hold it.
fn first_loop(interpreter: &Interpreter, mapping: &Mapping) -> Option<Address> {
    let within = interpreter.loops.first()?.start.0.checked_sub(mapping.offset.0)?;
    mapping.range.start.0.checked_add(within).map(Address).filter(|at| mapping.range.contains(at))
}

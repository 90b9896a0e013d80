//! Finds the current thread among the interpreter's, whether it holds the GIL or not.
//!
//! A thread's state has its `pthread_self()`, which in every C library is at or just below its
//! thread pointer. So nothing need be known of how that library keeps thread-local values.

use core::hint::black_box;
use core::ops::ControlFlow;

use cairn_ebpf::runtimes::python::{ABSENT, Interpreter};
use cairn_ebpf::sampling::mix;

use crate::arch::THREAD_DESCRIPTOR_BYTES;
use crate::helpers::{read_user, repeat};
use crate::task::Task;

const MAX_STEPS: u32 = 1024;
const REMEMBERED: usize = 128;

#[repr(C)]
pub struct Search {
    /// How far it has got in the list of subinterpreters, and in that one's threads.
    interpreter: u64,
    thread: u64,
    wanted: u64,
    frame: u64,
    /// The last state with frames that a search has found, and how many it has.
    found: u64,
    matches: u64,
    /// Where threads' states were last found. Each is checked before its use.
    states: [u64; REMEMBERED],
}

impl Search {
    /// Zero if the thread runs no Python, or is inside several interpreters in an unknown order.
    #[inline(always)]
    pub fn innermost_frame(&mut self, python: &Interpreter, pid: u32) -> u64 {
        self.wanted = Task::current().thread_pointer();
        self.interpreter = pointer(python.runtime, python.layout.runtime_interpreters);
        let is_alone = pointer(self.interpreter, python.layout.interpreter_next) == 0;
        self.thread = if is_alone { *self.remembered(pid) } else { 0 };
        self.look_at_thread(python);
        if self.frame == 0 {
            self.search(python);
            self.thread = if self.matches == 1 { self.found } else { 0 };
            *self.remembered(pid) = self.thread;
            self.look_at_thread(python);
        }
        self.frame
    }

    #[inline(always)]
    fn remembered(&mut self, pid: u32) -> &mut u64 {
        &mut self.states[black_box(mix(self.wanted, pid.into()) as usize) % REMEMBERED]
    }

    #[inline(always)]
    fn search(&mut self, python: &Interpreter) {
        let layout = &python.layout;
        (self.thread, self.matches) = (0, 0);
        repeat(MAX_STEPS, |_| {
            if self.thread != 0 {
                self.thread = pointer(self.thread, layout.thread_next);
            } else if self.interpreter != 0 {
                self.thread = pointer(self.interpreter, layout.interpreter_threads);
                self.interpreter = pointer(self.interpreter, layout.interpreter_next);
            } else {
                return ControlFlow::Break(());
            }
            self.look_at_thread(python);
            if self.frame != 0 {
                // On to the next interpreter.
                (self.found, self.matches, self.thread) = (self.thread, self.matches + 1, 0);
            }
            ControlFlow::Continue(())
        });
    }

    #[inline(always)]
    fn is_wanted(&self, thread_id: u64) -> bool {
        (0..=THREAD_DESCRIPTOR_BYTES).contains(&self.wanted.wrapping_sub(thread_id))
    }

    #[inline(always)]
    fn look_at_thread(&mut self, Interpreter { layout, .. }: &Interpreter) {
        self.frame = 0;
        if self.thread != 0 && self.is_wanted(pointer(self.thread, layout.thread_id)) {
            self.frame = pointer(self.thread, layout.thread_frame);
            if layout.cframe_frame != ABSENT {
                self.frame = pointer(self.frame, layout.cframe_frame);
            }
        }
    }
}

#[inline(always)]
fn pointer(object: u64, offset: u16) -> u64 {
    read_user(object.wrapping_add(offset.into())).unwrap_or(0)
}

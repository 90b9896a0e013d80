//! What a terminal shows during a recording. Off a terminal, nothing.

use std::io::{self, IsTerminal};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish};

use super::{Request, Target};
use crate::console::say;

pub struct Progress {
    line: ProgressBar,
    ending: String,
}

impl Progress {
    /// A command shares the terminal, where redrawing would erase its output: it gets one line.
    pub fn begin(request: &Request) -> Self {
        let line = if matches!(request.target, Target::Command(..)) {
            if io::stderr().is_terminal() {
                say("cairn: recording; Ctrl-C stops");
            }
            ProgressBar::hidden()
        } else {
            ProgressBar::new_spinner().with_finish(ProgressFinish::AndClear)
        };
        let of = |duration| format!(" of {}", humantime::format_duration(duration));
        Self { line, ending: request.duration.map(of).unwrap_or_default() }
    }

    /// How often to call `show`, if at all.
    pub fn period(&self) -> Option<Duration> {
        (!self.line.is_hidden()).then_some(Duration::from_millis(200))
    }

    pub fn show(&self, elapsed: Duration, samples: u64) {
        let (seconds, ending) = (elapsed.as_secs(), &self.ending);
        self.line
            .set_message(format!("recording: {seconds}s{ending}, {samples} samples; Ctrl-C stops"));
        self.line.tick();
    }

    pub fn show_naming(&self) {
        self.line.set_message("naming the last samples");
    }
}

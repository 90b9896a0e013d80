//! `cairn top`: the hottest functions of the last few seconds, live.

mod draw;
mod feed;
mod keys;

mod plain;
mod ranking;
mod screen;
mod table;
#[cfg(test)]
mod tests;
mod transcript;
mod view;
mod window;

use std::io::{self, IsTerminal};
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use cairn_profile::text::printable;
use cairn_profile::{Dictionary, Event};

use crate::commands::target::{Target, Wake, Watch};
use crate::config::{Config, Mode};
use crate::console;
use crate::profiler::{Profiler, Settings, context};
use feed::Feed;
pub use ranking::{Grouping, Order, Query};
use screen::{Keyboard, Screen};
pub use transcript::Transcript;
use view::{Action, View};

/// How soon a new round or a new size of the terminal is noticed.
const TICK: Duration = Duration::from_millis(100);

#[derive(Debug)]
pub struct Request {
    pub target: Target,
    pub holds_children: bool,
    pub event: Event,
    pub duration: Option<Duration>,
    /// The time between two updates.
    pub interval: Duration,
    /// The time that the figures cover.
    pub window: Duration,
    pub query: Query,
    /// The rows of a table in plain text.
    pub lines: usize,
    pub plain: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Ending {
    /// The target ended, or the time was up.
    Over,
    Signalled,
    /// The user quit, or whoever read the output did.
    Left,
    ProfilerFailed,
}

struct Live<'a> {
    request: &'a Request,
    watch: &'a Watch,
    profiler: &'a Profiler,
    feed: &'a Feed,
    view: &'a mut View,
    /// The longest that a round may last.
    cut_interval: Duration,
}

/// Must run on the main thread, before any other thread exists. Logs must go to `transcript`.
pub fn top(
    config: &Config,
    request: &Request,
    transcript: &Transcript,
) -> anyhow::Result<ExitCode> {
    let keyboard = (!request.plain).then(Keyboard::find).flatten();
    let mut watch = match keyboard {
        Some(_) => Watch::prepare_apart(&request.target, || transcript.pipe())?,
        None => Watch::prepare(&request.target)?,
    };

    let registry = crate::metrics::registry()?;
    let dictionary = Dictionary::default();
    let (feed, intake) = Feed::start(config, request, dictionary.clone(), &registry)?;
    let settings = Settings {
        dictionary,
        new_cgroups: Some(intake.new_cgroups()),
        keeps_exits: !matches!(request.target, Target::All | Target::Cgroup(_)),
        context: context::Settings { threads: true, ..Default::default() },
        ..config.profiler(Mode::Record, watch.scope.clone(), vec![request.event.clone()])
    };
    let profiler = Profiler::start(settings, &registry, move |batch| intake.offer(batch))?;

    let held = (keyboard.is_some() && io::stderr().is_terminal()).then(|| transcript.hold());
    watch.hold_for(&profiler, request.holds_children)?;
    if let Some(status) = watch.launch()? {
        profiler.stop();
        return Ok(status);
    }
    let mut view = View::new(heading(request), request.event.unit(), request.query.clone());
    let mut live = Live {
        request,
        watch: &watch,
        profiler: &profiler,
        feed: &feed,
        view: &mut view,
        cut_interval: config.interval(Mode::Record).min(request.interval),
    };
    let ending = match keyboard {
        Some(keyboard) => Screen::enter(keyboard, transcript.clone())
            .and_then(|mut screen| live.run(Some(&mut screen)))
            .context("cannot use the terminal; try --plain"),
        None => live.run(None).context("cannot write the table"),
    };
    let abandons = !matches!(ending, Ok(Ending::Over | Ending::Signalled));
    if abandons {
        watch.terminate()?;
    }
    let unattached = profiler.stop();
    let last = feed.finish();
    drop(held);
    unattached.iter().for_each(|why| watch.say(format!("cairn: {why}")));

    let ending = ending?;
    ensure!(ending != Ending::ProfilerFailed, "the profiler failed; see the log for the cause");
    if ending == Ending::Over || (ending == Ending::Signalled && console::has_room(io::stdout())) {
        view.conclude(last);
        _ = console::print(plain::report(&view, request.lines))
            .context("cannot write the table")?;
    }
    drop(profiler);
    let status = watch.finish()?;
    transcript.drain();
    Ok(if abandons { ExitCode::SUCCESS } else { status })
}

fn heading(request: &Request) -> String {
    let target = match &request.target {
        Target::All => "all processes".to_owned(),
        Target::Processes(pids) => format!("process {}", listed(pids)),
        Target::Threads(tids) => format!("thread {}", listed(tids)),
        Target::Named(name) => name.clone(),
        Target::Cgroup(path) => path.file_name().unwrap_or(path.as_ref()).display().to_string(),
        Target::Command(program, _) => {
            program.to_string_lossy().rsplit('/').next().unwrap_or_default().to_owned()
        }
    };
    format!("{} in {}", request.event.title(), printable(&target))
}

fn listed(ids: &[impl ToString]) -> String {
    Vec::from_iter(ids.iter().map(ToString::to_string)).join(", ")
}

impl Live<'_> {
    fn run(&mut self, mut screen: Option<&mut Screen>) -> io::Result<Ending> {
        let start = Instant::now();
        let end = self.request.duration.unwrap_or(Duration::MAX);
        let (mut next_cut, mut next_update) = (self.cut_interval, self.request.interval);
        let mut awaited = None;
        loop {
            let elapsed = start.elapsed();
            if elapsed >= end {
                return Ok(Ending::Over);
            }
            if self.feed.has_ended() {
                return Ok(Ending::ProfilerFailed);
            }
            if elapsed >= next_cut {
                let round = self.profiler.cut();
                if elapsed >= next_update {
                    awaited = awaited.or(Some(round));
                    next_update = elapsed + self.request.interval;
                }
                next_cut = next_update.min(elapsed + self.cut_interval);
            }
            if let Some(snapshot) = awaited.and_then(|round| self.feed.after(round)) {
                awaited = None;
                self.view.has_lost_probes = self.profiler.has_lost_probes();
                self.view.update(snapshot);
                // A reader that has stalled misses a table, and Cairn still hears signals.
                if screen.is_none()
                    && console::has_room(io::stdout())
                    && console::print(plain::report(self.view, self.request.lines) + "\n")?
                        .is_break()
                {
                    return Ok(Ending::Left);
                }
            }
            let timeout = TICK.min(next_cut.min(end).saturating_sub(elapsed));
            let wake = match &mut screen {
                Some(screen) => {
                    if self.converse(screen)? == Action::Quit {
                        return Ok(Ending::Left);
                    }
                    self.watch.wait_beside(screen.keyboard(), timeout)?
                }
                None => self.watch.wait(timeout)?,
            };
            match wake {
                Wake::Exited => return Ok(Ending::Over),
                Wake::Signalled => return Ok(Ending::Signalled),
                Wake::TimedOut => {}
            }
        }
    }

    /// Obeys the keys that were typed, and shows the outcome.
    fn converse(&mut self, screen: &mut Screen) -> io::Result<Action> {
        let Some(keys) = screen.keys()? else {
            return Ok(Action::Quit);
        };
        for key in keys {
            match self.view.press(key) {
                Action::Quit => return Ok(Action::Quit),
                Action::Suspend => screen.suspend()?,
                Action::Repaint => screen.forget(),
                Action::Stay => {}
            }
        }
        screen.show(self.view).map(|()| Action::Stay)
    }
}

//! An interactive flame graph in one file.

use std::io;
use std::time::Duration;

use inferno::flamegraph::color::{MultiPalette, Palette};
use inferno::flamegraph::{self, Direction, Options, TextTruncateDirection};

use super::folded;
use crate::{Event, Sample, Unit};

const EMPTY: &str = r#"<svg xmlns="http://www.w3.org/2000/svg" width="100%" height="80">
<text x="50%" y="45" text-anchor="middle" font-family="sans-serif">No samples: the event did not occur in anything that was profiled.</text>
</svg>
"#;

pub fn encode<'a>(
    event: &Event,
    samples: impl IntoIterator<Item = &'a Sample>,
    duration: Duration,
) -> io::Result<Vec<u8>> {
    let lines = folded::lines(event, samples);
    if lines.is_empty() {
        return Ok(EMPTY.into());
    }
    let mut options = options(event.unit());
    let when = if event.is_gauge() { "after" } else { "over" };
    options.title = format!("{} {when} {:.1} s", event.title(), duration.as_secs_f64());
    if matches!(event, Event::Cpu { .. }) {
        (options.count_name, options.factor) = ("samples".to_owned(), 1.0);
    }
    let mut svg = Vec::new();
    flamegraph::from_lines(&mut options, lines.iter().map(String::as_str), &mut svg)?;
    Ok(svg)
}

/// The look of every flame graph whose lines end in this unit.
pub fn options(unit: Unit) -> Options<'static> {
    let mut options = Options::default();
    (options.count_name, options.factor) = match unit {
        Unit::Nanoseconds => ("µs".to_owned(), 1e-3),
        Unit::Bytes => ("bytes".to_owned(), 1.0),
        Unit::Count => ("events".to_owned(), 1.0),
    };
    // The one palette that sets kernel frames apart.
    options.colors = Palette::Multi(MultiPalette::Java);
    options.hash = true;
    // With the root at the bottom, one deep stack would push all else off the first screen.
    options.direction = Direction::Inverted;
    options.text_truncate_direction = TextTruncateDirection::Right;
    options
}

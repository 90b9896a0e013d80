//! An interactive flame graph in one file, with the root at the top.
//!
//! Only the widest frames are drawn, so the file's size has a limit whatever the profile holds.

use std::io::{self, Write};

use crate::event::{Event, Unit};
use crate::folded;
use crate::frame::FrameKind;
use crate::merge::Profile;
use crate::names::Names;
use crate::text::{printable, shortened};
use crate::tree::{self, Label, Node, Path, Weights};

const MAX_FRAMES: usize = 16_384;
const MAX_NAME_BYTES: usize = 512;
/// The pixels above the first row, and of each row.
const TOP: usize = 64;
const ROW: usize = 16;
/// On a screen of 1,200 pixels. Where the script runs, it fits each text to the real width.
const CHARACTERS_PER_PERCENT: f64 = 1.6;

const EMPTY: &str = r#"<svg xmlns="http://www.w3.org/2000/svg" width="100%" height="80">
<text x="50%" y="45" text-anchor="middle" font-family="sans-serif">No samples: the event did not occur in anything that was profiled.</text>
</svg>
"#;

const STYLE: &str = "text{font:12px monospace}#frames svg,.button{cursor:pointer}\
#frames rect{width:100%;height:100%;stroke:#fff;stroke-width:.5}#frames text{pointer-events:none}\
.found rect{fill:#e600e6}.caller{opacity:.5}.hidden{display:none}";

pub struct FlameGraph {
    pub title: String,
    pub subtitle: String,
    /// `None` if the weights are numbers of samples.
    pub unit: Option<Unit>,
    /// Whether each frame is coloured by how its own weight differs from the baseline.
    pub is_comparison: bool,
}

pub fn write(profile: &Profile, out: &mut dyn Write) -> io::Result<()> {
    write_with(profile, "", out)
}

pub fn write_with(profile: &Profile, subtitle: &str, out: &mut dyn Write) -> io::Result<()> {
    let Profile { event, duration, samples, .. } = profile;
    let when = if event.is_gauge() { "after" } else { "over" };
    let graph = FlameGraph {
        title: format!("{} {when} {:.1} s", event.title(), duration.as_secs_f64()),
        subtitle: subtitle.to_owned(),
        unit: (!matches!(event, Event::Cpu { .. })).then(|| event.unit()),
        is_comparison: false,
    };
    let names = Names::new(samples.iter().map(|sample| &sample.stack));
    graph.write(&names, &Vec::from_iter(folded::paths(event, samples)), out)
}

impl FlameGraph {
    pub fn write(&self, names: &Names, paths: &[Path], out: &mut dyn Write) -> io::Result<()> {
        let mut whole = Weights::default();
        paths.iter().for_each(|path| whole += path.weights);
        if whole.range == 0 {
            return out.write_all(EMPTY.as_bytes());
        }
        let (mut nodes, omitted) = tree::widest(names, paths, MAX_FRAMES);
        nodes.retain(|node| node.total.range > 0);
        nodes.iter_mut().for_each(|node| node.depth += 1);
        let own = Weights::default();
        nodes.insert(0, Node { label: Label::Root("all"), depth: 0, start: 0, total: whole, own });

        let height = TOP + ROW * (2 + nodes.iter().map(|node| node.depth).max().unwrap_or(0));
        let (title, mut subtitle) = (escape(&self.title), escape(&self.subtitle));
        if omitted > 0 {
            subtitle += &format!(" The {omitted} narrowest frames are left out.");
        }
        write!(
            out,
            r##"<svg xmlns="http://www.w3.org/2000/svg" width="100%" height="{height}">
<style>{STYLE}</style><rect width="100%" height="100%" fill="#fafafa"/>
<text x="50%" y="20" text-anchor="middle" style="font-size:16px">{title}</text>
<text x="50%" y="38" text-anchor="middle">{subtitle}</text><text id="details" x="1%" y="56"/>
<text id="reset" class="button hidden" x="1%" y="20">Reset zoom</text>
<text id="search" class="button" x="99%" y="20" text-anchor="end">Search</text>
<svg id="frames" x="1%" width="98%">
"##
        )?;
        let change = |node: &Node| node.own.range as f64 - node.own.baseline as f64;
        let largest_change = nodes.iter().map(|node| change(node).abs()).fold(1.0, f64::max);
        for node in &nodes {
            let kind = match node.label {
                Label::Function(at) => names.all[at].function.kind,
                _ => FrameKind::Marker,
            };
            let plain = node.label.text(names).into_owned();
            let name = escape(&plain);
            let percent = |weight: f64| 100.0 * weight / whole.range as f64;
            let (x, width) = (percent(node.start as f64), percent(node.total.range as f64));
            let mut figures = format!("{}, {width:.2}%", self.show(node.total.range));
            let mut colour = colour_of(kind, &name);
            if self.is_comparison {
                figures += &format!("; {:+.2}%", percent(change(node)));
                let rest = (220.0 - 140.0 * change(node).abs() / largest_change) as u8;
                colour = match change(node) {
                    0.0 => [220; 3],
                    ..0.0 => [rest, rest, 255],
                    _ => [255, rest, rest],
                };
            }
            let (y, [red, green, blue]) = (TOP + ROW * node.depth, colour);
            let room = (width * CHARACTERS_PER_PERCENT) as usize;
            let text = if room < 3 { String::new() } else { escape(&fitted(plain, room)) };
            let mark = if kind == FrameKind::Kernel { "_[k]" } else { "" };
            writeln!(
                out,
                r#"<svg x="{x:.6}%" y="{y}" width="{width:.6}%" height="15"><title>{name}{mark} ({figures})</title><rect width="100%" height="15" fill="rgb({red},{green},{blue})"/><text x="3" y="11">{text}</text></svg>"#
            )?;
        }
        write!(out, "</svg>\n<script><![CDATA[\n{}]]></script></svg>", include_str!("svg.js"))
    }

    fn show(&self, weight: u64) -> String {
        match self.unit {
            None => format!("{weight} samples"),
            Some(Unit::Count) => format!("{weight} events"),
            Some(unit) => unit.show(weight),
        }
    }
}

/// A hue for each kind of code, and a shade that one name keeps from graph to graph.
fn colour_of(kind: FrameKind, name: &str) -> [u8; 3] {
    let shade = name.bytes().fold(0_u8, |hash, byte| hash.wrapping_mul(31).wrapping_add(byte)) % 50;
    match kind {
        FrameKind::Kernel => [205 + shade, 120 + shade, 20],
        FrameKind::Interpreted | FrameKind::Generated => [70 + shade, 195 + shade, 70 + shade],
        FrameKind::Native if name.contains("::") => [190 + shade, 190 + shade, 60],
        FrameKind::Native => [205 + shade, 85 + shade, 85 + shade],
        FrameKind::Marker => [180 + shade; 3],
    }
}

/// Ends in `..` if it is cut, so that it does not read as another name.
fn fitted(mut text: String, characters: usize) -> String {
    if text.chars().count() > characters {
        text = text.chars().take(characters - 2).chain("..".chars()).collect();
    }
    text
}

fn escape(text: &str) -> String {
    let text = printable(text);
    shortened(&text, MAX_NAME_BYTES).replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}

//! speedscope's format, with one of its "profiles" for each thread.

use std::io::{self, Write};

use cairn_ebpf::sampling::Tag;
use serde_json::json;

use crate::event::Unit;
use crate::merge::Profile;
use crate::names::Names;
use crate::text::printable;
use crate::tracks::{self, Track};
use crate::tree::Label;

const SCHEMA: &str = "https://www.speedscope.app/file-format-schema.json";

pub fn write(profile: &Profile, out: &mut dyn Write) -> io::Result<()> {
    let names = Names::new(profile.samples.iter().map(|sample| &sample.stack));
    let functions = names.all.iter().map(|name| match &name.function.source {
        Some(file) => json!({"name": name.text, "file": printable(file)}),
        None => json!({"name": name.text}),
    });
    let tags = Tag::ALL.map(|tag| json!({"name": Label::Tag(tag).text(&names)}));
    let shared = json!({"frames": Vec::from_iter(functions.chain(tags))});
    let title = json!(profile.event.title());
    write!(out, r#"{{"$schema":"{SCHEMA}","exporter":"cairn","name":{title},"shared":{shared}"#)?;
    write!(out, r#","profiles":["#)?;
    for (track, number) in tracks::of(profile).iter().zip(0..) {
        write!(out, "{}", if number == 0 { "" } else { "," })?;
        write_track(profile, track, &names, out)?;
    }
    writeln!(out, "]}}")
}

/// The format has only weights. So that its axis is the time, a gap is a sample with no frames.
fn write_track(
    profile: &Profile,
    track: &Track,
    names: &Names,
    out: &mut dyn Write,
) -> io::Result<()> {
    let unit = profile.event.unit();
    let (mut weights, mut end) = (Vec::new(), 0_u64);
    write!(out, r#"{{"type":"sampled","samples":["#)?;
    for &(time, sample) in &track.samples {
        write!(out, "{}", if weights.is_empty() { "" } else { "," })?;
        let gap = time.saturating_sub(end);
        if unit == Unit::Nanoseconds && gap > profile.event.period() / 2 {
            write!(out, "[],")?;
            weights.push(gap);
            end = time;
        }
        let functions = sample.stack.functions_root_first().map(|it| names.position(it));
        let tag = sample.attributes.tag.map(|tag| names.all.len() + tag as usize - 1);
        serde_json::to_writer(&mut *out, &Vec::from_iter(functions.chain(tag)))?;
        weights.push(sample.weight);
        end = end.saturating_add(sample.weight);
    }
    let Track { process, pid, thread, tid, .. } = track;
    let name = json!(format!("{process} {pid}: {thread} {tid}"));
    let (unit, weights) = (if unit == Unit::Count { "none" } else { unit.name() }, json!(weights));
    write!(
        out,
        r#"],"weights":{weights},"name":{name},"unit":"{unit}","startValue":0,"endValue":{end}}}"#
    )
}

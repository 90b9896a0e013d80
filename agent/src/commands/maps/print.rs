//! The stream's lines. Scripts read both forms.

use std::io::{self, Write};
use std::time::SystemTime;

use bytesize::ByteSize;
use cairn_profile::text::{printable, printable_json};
use cairn_profile::units::{Address, AddressRange, Timestamp};
use clap::ValueEnum;
use serde::Serialize;

use super::change::{Change, Kind};

pub struct Printer<W> {
    pub out: W,
    json: bool,
    start: (Timestamp, SystemTime),
}

#[derive(Serialize)]
struct Object<'a> {
    time: String,
    kind: Kind,
    pid: u32,
    tid: u32,
    process: &'a str,
    start: Option<String>,
    end: Option<String>,
    bytes: Option<u64>,
    old_start: Option<String>,
    old_end: Option<String>,
    permissions: Option<&'a str>,
    contents: Option<&'a str>,
    offset: Option<u64>,
    file: Option<&'a str>,
}

impl<W: Write> Printer<W> {
    pub fn begin(mut out: W, json: bool) -> io::Result<Self> {
        if !json {
            writeln!(
                out,
                "{:>11} {:>7} {:15} {:8} {:25} {:>10} PERM {:>8} FILE",
                "SECONDS", "PID", "PROCESS", "KIND", "RANGE", "SIZE", "OFFSET"
            )?;
        }
        out.flush()?;
        Ok(Self { out, json, start: (Timestamp::now(), SystemTime::now()) })
    }

    pub fn change(&mut self, change: &Change) -> io::Result<()> {
        let line = if self.json { self.object(change)? } else { self.row(change) };
        self.line(line.trim_end())
    }

    pub fn loss(&mut self, records: u64) -> io::Result<()> {
        self.line(&if self.json {
            format!(r#"{{"kind":"lost","records":{records}}}"#)
        } else {
            format!("lost {records} records; read faster, or raise limits.event_ring")
        })
    }

    /// In one piece, so that a command's own output cannot land inside it.
    fn line(&mut self, line: &str) -> io::Result<()> {
        self.out.write_all(format!("{line}\n").as_bytes())
    }

    fn row(&self, change: &Change) -> String {
        let span = |range: &AddressRange| format!("{:012x}-{:012x}", range.start.0, range.end.0);
        let kind = change.kind.to_possible_value();
        let file = match (&change.file, change.kind, change.contents) {
            (Some(file), ..) => printable(file),
            (_, Kind::Brk, _) => "[heap]".into(),
            (.., Some(_)) => "[anon]".into(),
            _ => "".into(),
        };
        format!(
            "{:11.6} {:7} {:15} {:8} {:25} {:>10} {:4} {:>8} {file}{}",
            change.time.since(self.start.0).as_secs_f64(),
            change.pid.0,
            printable(&change.process),
            kind.as_ref().map_or("", |kind| kind.get_name()),
            change.range.as_ref().map(span).unwrap_or_default(),
            bytes(change).map(|bytes| ByteSize(bytes).to_string()).unwrap_or_default(),
            change.permissions.as_deref().unwrap_or_default(),
            change.offset.map(|offset| format!("{:08x}", offset.0)).unwrap_or_default(),
            change.old_range.as_ref().map(|old| format!(" from {}", span(old))).unwrap_or_default(),
        )
    }

    fn object(&self, change: &Change) -> serde_json::Result<String> {
        let hex = |address: Address| format!("{:#x}", address.0);
        let (range, old) = (change.range.as_ref(), change.old_range.as_ref());
        let time = self.start.1 + change.time.since(self.start.0);
        let json = serde_json::to_string(&Object {
            time: humantime::format_rfc3339_nanos(time).to_string(),
            kind: change.kind,
            pid: change.pid.0,
            tid: change.tid.0,
            process: &change.process,
            start: range.map(|range| hex(range.start)),
            end: range.map(|range| hex(range.end)),
            bytes: bytes(change),
            old_start: old.map(|range| hex(range.start)),
            old_end: old.map(|range| hex(range.end)),
            permissions: change.permissions.as_deref(),
            contents: change.contents.map(|tag| tag.label().1),
            offset: change.offset.map(|offset| offset.0),
            file: change.file.as_deref(),
        });
        json.map(|json| printable_json(&json))
    }
}

fn bytes(change: &Change) -> Option<u64> {
    change.range.as_ref().map(|range| range.end.0 - range.start.0)
}

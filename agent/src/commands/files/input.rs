//! Reads a pprof or a folded file, which may be compressed.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use std::time::{Duration, SystemTime};

use anyhow::{anyhow, ensure};
use cairn_profile::pprof::{self, Corrupt, Options};
use cairn_profile::text::{cause, printable};
use cairn_profile::{Dictionary, Event, Module, Profile, Unit, folded};
use cairn_profile::{FrameKind, Location, StackRewriter};
use flate2::read::MultiGzDecoder;

const MAX_BYTES: u64 = 256 << 20;
const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];

pub struct Input {
    /// Safe to show.
    pub name: String,
    /// Not compressed. A folded file has become one, with the one sample type `samples`.
    pub pprof: Vec<u8>,
    pub was_folded: bool,
}

impl Input {
    /// What the stacks of one command's files may take.
    pub const MAX_MEMORY: u64 = 1 << 30;

    /// `-` is the standard input.
    pub fn read(path: &Path) -> anyhow::Result<Self> {
        let name = printable(&path.to_string_lossy()).into_owned();
        let limited = |reader: &mut dyn Read| -> io::Result<_> {
            let mut bytes = Vec::new();
            reader.take(MAX_BYTES + 1).read_to_end(&mut bytes).map(|_| bytes)
        };
        let bytes = match path.as_os_str() == "-" {
            true => limited(&mut io::stdin()),
            false => File::open(path).and_then(|mut file| limited(&mut file)),
        };
        let mut bytes = bytes
            .map_err(|error| anyhow!("cannot read {name}: {}; check the path", cause(&error)))?;
        if bytes.starts_with(&GZIP_MAGIC) && bytes.len() as u64 <= MAX_BYTES {
            bytes = limited(&mut MultiGzDecoder::new(&*bytes)).map_err(|error| {
                anyhow!("cannot unpack {name}: {}; it is damaged, so copy it again", cause(&error))
            })?;
        }
        ensure!(
            bytes.len() as u64 <= MAX_BYTES,
            "cannot read {name}: it holds more than 256 MiB; use shorter profiles"
        );
        Self::new(name, bytes)
    }

    pub fn new(name: String, bytes: Vec<u8>) -> anyhow::Result<Self> {
        ensure!(
            !bytes.starts_with(b"\xff\xfe") && !bytes.starts_with(b"\xfe\xff"),
            "cannot read {name}: it is UTF-16 text; save it as UTF-8"
        );
        // Every pprof has an empty string, and so a zero for its length.
        if bytes.is_empty() || bytes.iter().any(|&byte| byte < b'\t') {
            return Ok(Self { name, pprof: bytes, was_folded: false });
        }
        let text = String::from_utf8_lossy(&bytes).replace("\r\n", "\n").replace('\r', "\n");
        let pprof = from_folded(&text).map_err(|mistake| {
            if text.trim_end().ends_with("</svg>") {
                return anyhow!("cannot read {name}: it is a picture; record to a .pb.gz file too");
            }
            anyhow!(
                "cannot read {name} as a pprof or as folded stacks: in line {}, {}; give a .pb.gz \
                 file, or lines such as `main;work 12`",
                mistake.line,
                mistake.why
            )
        })?;
        Ok(Self { name, pprof: pprof?, was_folded: true })
    }

    pub fn blame(&self) -> impl Fn(Corrupt) -> anyhow::Error {
        |Corrupt(why)| {
            anyhow!(
                "cannot read {} as a pprof: {why}; give a whole .pb.gz or .pprof file",
                self.name
            )
        }
    }
}

fn from_folded(text: &str) -> Result<io::Result<Vec<u8>>, folded::Mistake> {
    let dictionary = Dictionary::default();
    let mut samples = folded::read(text, &dictionary, Input::MAX_MEMORY)?;
    // A pprof tells the kinds of code apart by their mappings.
    let module =
        |path: &str| dictionary.intern(Module { path: path.into(), build_id: None, code: None });
    let (kernel, user) = (module("[kernel]"), module(""));
    let mut rewriter = StackRewriter::new(&dictionary, |location| {
        let module = match location.function().kind {
            FrameKind::Kernel => &kernel,
            FrameKind::Marker => return location.clone(),
            _ => &user,
        };
        dictionary.intern(Location::new(Some(module.clone()), 0, location.lines.clone()))
    });
    samples.iter_mut().for_each(|it| it.stack = rewriter.rewrite(it.stack.leaf_first()));
    let event = Event::Other { name: "samples".into(), unit: Unit::Count };
    let profile =
        Profile { event, start: SystemTime::UNIX_EPOCH, duration: Duration::ZERO, samples };
    let (parts, mut bytes) = ([(&profile.event, &profile.samples[..])], Vec::new());
    Ok(pprof::write_uncompressed(&parts, Options::of(&profile), &mut bytes).map(|()| bytes))
}

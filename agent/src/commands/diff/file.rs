//! Reads a pprof file, which may be compressed.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use anyhow::{anyhow, ensure};
use cairn_profile::text::cause;
use flate2::read::MultiGzDecoder;

const MAX_BYTES: u64 = 256 << 20;
const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];

/// A file's bytes, without their compression.
pub fn read(path: &Path) -> anyhow::Result<Vec<u8>> {
    let name = path.display();
    let limited = |reader: &mut dyn Read| -> io::Result<_> {
        let mut bytes = Vec::new();
        reader.take(MAX_BYTES + 1).read_to_end(&mut bytes).map(|_| bytes)
    };
    let mut bytes = (File::open(path).and_then(|mut file| limited(&mut file)))
        .map_err(|error| anyhow!("cannot read {name}: {}; check the path", cause(&error)))?;
    if bytes.starts_with(&GZIP_MAGIC) && bytes.len() as u64 <= MAX_BYTES {
        bytes = limited(&mut MultiGzDecoder::new(&*bytes)).map_err(|error| {
            anyhow!("cannot unpack {name}: {}; it is damaged, so copy it again", cause(&error))
        })?;
    }
    ensure!(
        bytes.len() as u64 <= MAX_BYTES,
        "cannot read {name}: it holds more than 256 MiB; compare shorter profiles"
    );
    Ok(bytes)
}

//! Asks a parser at which of a file's instructions to put probes.

use cairn_worker::protocol::{MAX_SITES, MAX_TEXT_BYTES, Request, Sites, Wanted};

use super::File;
use super::content::Feature;
use super::reader::Reader;
use super::scope::Purpose;

/// `None` if the parser has failed.
pub fn fetch(reader: &mut Reader, file: &File, wanted: &Wanted) -> Option<Sites> {
    if !file.0.content.has(Feature::Sites) {
        return None;
    }
    let check = |sites: Sites| match &sites {
        Ok(list) => (list.len() <= MAX_SITES).then_some(sites),
        Err(why) => (why.len() <= 8 * MAX_TEXT_BYTES).then_some(sites),
    };
    let sites = reader.with(file, Purpose::Names, |reader, key| {
        reader.ask(&Request::Sites(key, wanted.clone()), check).map_err(|it| (Feature::Sites, it))
    });
    sites.ok()
}

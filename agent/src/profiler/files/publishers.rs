//! Asks a parser where a file's code publishes its threads' context.

use cairn_worker::protocol::{Key, Published, Request};

use super::File;
use super::content::Feature;
use super::reader::Reader;

/// `None` if the parser has failed.
pub fn fetch(reader: &mut Reader, file: &File) -> Option<Option<Published>> {
    let content = &file.0.content;
    if !content.has(Feature::Publishers) {
        return None;
    }
    let was_used = reader.has_parser();
    let published = reader.with_file(file, Key(content.id.0), was_used, |reader, key| {
        reader.ask(&Request::Publishers(key), Some).map_err(|it| (Feature::Publishers, it))
    });
    published.ok().inspect(|&published| _ = content.published.set(published))
}

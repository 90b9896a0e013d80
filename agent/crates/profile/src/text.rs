//! Keeps what workloads and servers write from being taken for anything but text.

use std::borrow::Cow;
use std::io;

/// Spells out, as `\n` or `\u{1b}`, each character that a terminal would obey or XML would refuse.
pub fn printable(text: &str) -> Cow<'_, str> {
    if !text.contains(is_unprintable) {
        return Cow::Borrowed(text);
    }
    let mut spelt = String::with_capacity(text.len());
    for character in text.chars() {
        if is_unprintable(character) {
            spelt.extend(character.escape_default());
        } else {
            spelt.push(character);
        }
    }
    Cow::Owned(spelt)
}

/// Does the same within a line of JSON, which allows some of them to stand as they are.
pub fn printable_json(line: &str) -> String {
    let mut spelt = String::with_capacity(line.len());
    for character in line.chars() {
        if is_unprintable(character) {
            spelt.push_str(&format!("\\u{:04x}", u32::from(character)));
        } else {
            spelt.push(character);
        }
    }
    spelt
}

fn is_unprintable(character: char) -> bool {
    let steers_layout = matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    character.is_control() || steers_layout || matches!(character, '\u{fffe}' | '\u{ffff}')
}

/// The text in one of the kernel's buffers.
pub fn until_zero(padded: &[u8]) -> String {
    String::from_utf8_lossy(padded.split(|&byte| byte == 0).next().unwrap_or_default()).into_owned()
}

/// Cuts text to `max_bytes`, including the ellipsis that marks the cut.
pub fn shortened(text: &str, max_bytes: usize) -> Cow<'_, str> {
    if text.len() <= max_bytes {
        return Cow::Borrowed(text);
    }
    let end = text.floor_char_boundary(max_bytes.saturating_sub('…'.len_utf8()));
    Cow::Owned(format!("{}…", &text[..end]))
}

/// The system's words for an error, without its number or the name of a temporary file.
pub fn cause(error: &io::Error) -> String {
    let text = error.to_string().to_lowercase();
    text.split(" (os error").next().unwrap_or(&text).to_owned()
}

/// Lines cells up. The first `figures` columns are flush right, and the last is not padded.
pub fn columns(figures: usize, rows: Vec<Vec<String>>) -> String {
    const MAX_WIDTH: usize = 64;
    let mut widths = Vec::new();
    for row in &rows {
        widths.resize(widths.len().max(row.len()), 0);
        for (width, cell) in widths.iter_mut().zip(row) {
            *width = cell.chars().count().clamp(*width, MAX_WIDTH);
        }
    }
    let mut text = String::new();
    for row in &rows {
        for (column, (cell, &width)) in row.iter().zip(&widths).enumerate() {
            text += &match column {
                _ if column + 1 == row.len() => format!("{cell}\n"),
                _ if column < figures => format!("{cell:>width$}  "),
                _ => format!("{cell:width$}  "),
            };
        }
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_characters_are_spelt_out() {
        assert_eq!(printable("a\n\x1b[2J\u{9b}é"), r"a\n\u{1b}[2J\u{9b}é");
        assert_eq!(printable("\u{202e}\u{ffff}"), r"\u{202e}\u{ffff}");
    }

    #[test]
    fn json_keeps_its_meaning_without_them() {
        let text = "é\u{9b}\x7f\n\u{202e}";
        let json = printable_json(&serde_json::to_string(text).unwrap());
        assert!(!json.contains(is_unprintable));
        assert_eq!(serde_json::from_str::<String>(&json).unwrap(), text);
    }

    #[test]
    fn a_cut_falls_between_characters() {
        assert_eq!(shortened("ééééé", 10), "ééééé");
        assert_eq!(shortened("ééééé", 8), "éé…");
    }
}

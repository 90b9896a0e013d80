//! Reads the YAML file. Nothing else knows which library does that.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, anyhow, ensure};
use cairn_profile::text::{printable, shortened};

use super::values::MIB;
use super::{Config, Log};

pub fn load(path: &Path) -> anyhow::Result<Config> {
    interpret(path, &read(path)?)
}

pub fn read(path: &Path) -> anyhow::Result<Vec<u8>> {
    let name = path.display();
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MIB + 1).read_to_end(&mut bytes))
        .with_context(|| format!("cannot read the configuration file {name}"))?;
    ensure!(
        bytes.len() as u64 <= MIB,
        "{name} is larger than 1 MiB; check that it is the configuration file"
    );
    Ok(bytes)
}

/// `path` is where the bytes came from.
pub fn interpret(path: &Path, bytes: &[u8]) -> anyhow::Result<Config> {
    let name = path.display();
    parse(bytes).map_err(|Mistake { line, message }| match line {
        Some(line) => anyhow!("{name}, line {line}: {message}"),
        None => anyhow!("{name}: {message}"),
    })
}

/// The `log` section of a file that may be wrong elsewhere. A pipe is not read a second time.
pub fn log_section(path: &Path) -> Option<Log> {
    let bytes = path.is_file().then(|| read(path).ok())??;
    let mut sections: serde_yaml::Mapping = serde_yaml::from_slice(&bytes).ok()?;
    serde_yaml::from_value(sections.remove("log")?).ok()
}

#[derive(Debug)]
pub struct Mistake {
    pub line: Option<usize>,
    pub message: String,
}

pub fn parse(bytes: &[u8]) -> Result<Config, Mistake> {
    let text = str::from_utf8(bytes).map_err(|error| Mistake {
        line: Some(bytes[..error.valid_up_to()].split(|&b| b == b'\n').count()),
        message: "expected UTF-8 text; save the file with that encoding".to_owned(),
    })?;
    serde_yaml::from_str::<Option<Config>>(text.trim_start_matches('\u{feff}'))
        .map(Option::unwrap_or_default)
        .map_err(|error| name_invisible_character(text, explain(&error)))
}

/// A tab, or a space that is not the usual one, looks right in an editor and breaks YAML. The parser
/// may notice only on a later line, so the nearest one at or before the mistake is named.
fn name_invisible_character(text: &str, mistake: Mistake) -> Mistake {
    let lines =
        text.trim_start_matches('\u{feff}').lines().zip(1..=mistake.line.unwrap_or(usize::MAX));
    let found = lines.filter_map(|(line, number)| {
        // In a comment or after a quote, it is only text.
        let structure = line.split(['#', '"', '\'']).next()?;
        let name = structure.char_indices().find_map(|(at, character)| match character {
            '\t' if structure[..at].trim_matches([' ', '-']).is_empty()
                && !structure.trim().is_empty() =>
            {
                Some("a tab".to_owned())
            }
            '\u{a0}' => Some("a no-break space (U+00A0)".to_owned()),
            '\u{2000}'..='\u{200d}'
            | '\u{202f}'
            | '\u{205f}'
            | '\u{2060}'
            | '\u{3000}'
            | '\u{feff}' => Some(format!("an unusual space (U+{:04X})", u32::from(character))),
            _ => None,
        });
        Some((number, name?))
    });
    match found.last() {
        Some((line, name)) if Some(line) == mistake.line => Mistake {
            message: format!("it has {name}, where YAML needs plain spaces: {}", mistake.message),
            ..mistake
        },
        Some((line, name)) => Mistake {
            message: format!(
                "{}; line {line} has {name}, where YAML needs plain spaces",
                mistake.message
            ),
            ..mistake
        },
        None => mistake,
    }
}

fn explain(error: &serde_yaml::Error) -> Mistake {
    let mut message = error.to_string();
    if let Some(at) = error.location() {
        let place = format!(" at line {} column {}", at.line(), at.column());
        message = message.replacen(&place, "", 1);
    }
    // A value that stands where a section belongs may be a password.
    if let Some((key, rest)) = message.split_once("invalid type: ")
        && let Some((_, expected)) = rest.rsplit_once(", expected ")
    {
        message = format!("{key}expected {expected}");
    }
    // So may what reads as a key, after a missing space or a comma in a server's entry.
    if let Some((key, rest)) = message.split_once("unknown field `")
        && (key.contains("basic_auth")
            || rest.split('`').next().is_some_and(|name| name.contains(':')))
        && let Some((_, expected)) = rest.rsplit_once("`, expected ")
    {
        message = format!("{key}unknown field, expected {expected}");
    }
    let message = message
        .replace("unknown field", "unknown key")
        .replace("missing field", "missing key")
        .replace("duplicate field", "duplicate key")
        .replace("a sequence", "a list");
    Mistake {
        line: error.location().map(|at| at.line()),
        message: printable(&shortened(&message, 1000)).into_owned(),
    }
}

#[cfg(test)]
impl Config {
    pub fn from_text(text: &str) -> Self {
        parse(text.as_bytes()).unwrap()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_invisible_character_is_named() {
        for (text, expected) in [
            ("log:\n\tlevel: info", "a tab"),
            ("log:\n  level: info\n\tformat: json", "a tab"),
            ("log:\n\u{a0}\u{a0}level: info", "a no-break space"),
            ("interval:\u{a0}15s\nfrequency: 9", "a no-break space"),
            ("interval: 15s\u{200b}", "U+200B"),
        ] {
            let message = parse(text.as_bytes()).unwrap_err().message;
            assert!(message.contains(expected), "{text:?}: {message}");
        }
        assert!(
            !parse("# a\u{a0}b\nnonsense: 1".as_bytes()).unwrap_err().message.contains("space")
        );
    }

    #[test]
    fn a_password_that_reads_as_a_key_is_not_quoted() {
        for auth in ["password:hunter2", "password: ab,hunter2"] {
            let text = format!(
                "pyroscope: [{{url: 'http://localhost', basic_auth: {{username: u, {auth}}}}}]"
            );
            let message = explain(&serde_yaml::from_str::<Config>(&text).err().unwrap()).message;
            assert!(message.contains("unknown key") && !message.contains("hunter2"), "{message}");
        }
    }
}

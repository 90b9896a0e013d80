//! Finds the sample type that two profiles can be compared by.

use std::fmt;

use anyhow::bail;
use cairn_profile::Unit;
use cairn_profile::pprof::Reader;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Kind {
    pub name: String,
    pub unit: String,
}

/// The position of a sample type in a file, and the factor that converts its values to the common
/// unit.
#[derive(Clone, Copy)]
pub struct Column {
    pub position: usize,
    pub factor: i64,
}

pub struct Choice {
    pub kind: Kind,
    pub columns: [Column; 2],
}

impl Kind {
    /// This type in its smallest unit, such as nanoseconds for a time, and the factor that converts
    /// to it.
    fn base(&self) -> (Self, i64) {
        let Some((unit, factor)) = Unit::base_of(&self.unit) else { return (self.clone(), 1) };
        (Self { name: self.name.clone(), unit: unit.name().to_owned() }, factor)
    }

    pub fn known_unit(&self) -> Unit {
        let known = [Unit::Nanoseconds, Unit::Bytes].into_iter().find(|u| u.name() == self.unit);
        known.unwrap_or(Unit::Count)
    }

    pub fn show(&self, amount: i128) -> String {
        let size = u64::try_from(amount.unsigned_abs()).unwrap_or(u64::MAX);
        match amount {
            0 => "0".to_owned(),
            ..0 => format!("-{}", self.known_unit().show(size)),
            _ => self.known_unit().show(size),
        }
    }

    pub fn show_change(&self, change: i128) -> String {
        format!("{}{}", if change > 0 { "+" } else { "" }, self.show(change))
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.name, self.unit)
    }
}

/// Without a `wanted` name, the first file's own default.
pub fn choose(
    files: [&Reader<'_>; 2],
    [first, second]: &[String; 2],
    wanted: Option<&str>,
) -> anyhow::Result<Choice> {
    let kinds = files.map(|file| {
        Vec::from_iter(
            file.sample_types
                .iter()
                .map(|it| Kind { name: it.name.clone(), unit: it.unit.clone() }),
        )
    });
    let position = wanted.map_or(Some(files[0].default_type), |name| files[0].position(name));
    let name = position.map(|at| &*kinds[0][at].name).or(wanted).unwrap_or_default();
    let found = kinds.each_ref().map(|kinds| {
        let position = kinds.iter().rposition(|kind| kind.name == name)?;
        let (kind, factor) = kinds[position].base();
        Some((kind, Column { position, factor }))
    });
    if let [Some((kind, before)), Some((other, after))] = found
        && kind == other
    {
        return Ok(Choice { kind, columns: [before, after] });
    }

    let is_shared = |kind: &&Kind| kinds[1].iter().any(|k| k.base().0 == kind.base().0);
    let shared = Vec::from_iter(kinds[0].iter().filter(is_shared).map(|kind| &*kind.name));
    let advice = match shared.is_empty() {
        true => "give two profiles of the same event".to_owned(),
        false => format!("give profiles of one event, or --sample-type {}", shared.join(" or ")),
    };
    let [before, after] =
        kinds.each_ref().map(|kinds| Vec::from_iter(kinds.iter().map(Kind::to_string)).join(", "));
    let name = cairn_profile::text::printable(name);
    bail!("cannot compare by {name}: {first} has {before}, and {second} has {after}; {advice}")
}

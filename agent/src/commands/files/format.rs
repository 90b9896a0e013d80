//! The formats in which a profile can be written.

use std::io::{self, Write};
use std::path::Path;

use cairn_profile::{Profile, firefox, folded, pprof, speedscope, svg};
use clap::ValueEnum;

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Format {
    Pprof,
    Folded,
    Svg,
    Firefox,
    Speedscope,
}

impl Format {
    pub fn of(path: &Path) -> Option<Self> {
        let name = path.to_string_lossy().to_lowercase();
        let formats = [
            (".pb.gz", Self::Pprof),
            (".pprof", Self::Pprof),
            (".pgo", Self::Pprof),
            (".folded", Self::Folded),
            (".svg", Self::Svg),
            ("speedscope.json", Self::Speedscope),
            (".speedscope", Self::Speedscope),
            (".json", Self::Firefox),
        ];
        formats.into_iter().find(|(ending, _)| name.ends_with(ending)).map(|(_, format)| format)
    }

    /// Whether it has a track for each thread, along the time.
    pub fn is_timeline(self) -> bool {
        matches!(self, Self::Firefox | Self::Speedscope)
    }

    /// Only pprof holds more than one profile.
    pub fn write(self, profiles: &[Profile], out: &mut dyn Write) -> io::Result<()> {
        let Some(profile) = profiles.first() else { return Ok(()) };
        match self {
            Self::Pprof => pprof::write_several(profiles, out),
            Self::Folded => folded::write(&profile.event, &profile.samples, out),
            Self::Svg => svg::write(profile, out),
            Self::Firefox => firefox::write(profile, out),
            Self::Speedscope => speedscope::write(profile, out),
        }
    }
}

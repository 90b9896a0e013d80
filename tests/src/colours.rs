//! The red, green and blue workloads, whose stacks prove their own names right or wrong.
//!
//! Code of one colour only ever runs as `call_red`, `red_entry`, `red_work`, and lies where the
//! other colours' files have `idle` functions, which never run. See `workloads/colour.c`.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::Write;

use anyhow::{Result, bail};

use crate::profile::{Frame, Profile, Sample};
use crate::sandbox::Sandbox;
use crate::workload::Workload;

const COLOURS: [&str; 3] = ["red", "green", "blue"];

/// `actor.c`, named after its colour. It is not PIE, so all colours share their addresses.
pub fn actor(colour: &str) -> Workload {
    coloured("actor.c", colour).named(colour).flags(&["-no-pie"])
}

/// `dozer.c`, named after its colour.
pub fn dozer(colour: &str) -> Workload {
    coloured("dozer.c", colour).named(colour)
}

/// Makes `count` files of different contents from `programs` in turn, each under its program's name.
/// Returns their paths from the sandbox's folder.
pub fn variants(sandbox: &Sandbox, programs: &[String], count: usize) -> Result<Vec<String>> {
    let variant = |(number, program): (usize, &String)| {
        let path = format!("v{number}/{}", program.rsplit('/').next().unwrap_or_default());
        fs::create_dir(sandbox.path(&format!("v{number}")))?;
        fs::copy(program, sandbox.path(&path))?;
        write!(File::options().append(true).open(sandbox.path(&path))?, "{number}")?;
        Ok(path)
    };
    programs.iter().cycle().take(count).enumerate().map(variant).collect()
}

/// `colour.c` as a library, with its entry function as the ELF entry point.
pub fn library(colour: &str) -> Workload {
    coloured("colour.c", colour)
        .named(&format!("lib{colour}.so"))
        .flags(&["-shared", "-fPIC", "-fno-stack-protector"])
        .flags(&[&format!("-Wl,-e,{colour}_entry")])
}

/// The command line of `swap.c`, with it and its libraries built with `flags`.
pub fn swap(how: &str, turns: u32, flags: &[&str]) -> Result<Vec<String>> {
    let program = Workload::new("swap.c").flags(flags).build()?;
    let mut words = vec![program, how.into(), turns.to_string()];
    for colour in COLOURS {
        words.push(library(colour).flags(flags).build()?);
    }
    Ok(words)
}

pub fn coloured(source: &str, colour: &str) -> Workload {
    Workload::new(source).flags(&["-fno-toplevel-reorder", &format!("-DCOLOUR_{colour}")])
}

impl Sample {
    /// Whether the stack has this colour's whole chain of calls.
    pub fn runs(&self, colour: &str) -> bool {
        let (entry, work) = (format!("{colour}_entry"), format!("{colour}_work"));
        self.has_chain(&[&format!("call_{colour}"), &entry, &work])
    }

    pub fn runs_any_colour(&self) -> bool {
        COLOURS.iter().any(|colour| self.runs(colour))
    }

    pub fn has_wrong_name(&self) -> bool {
        let colours: BTreeSet<_> = self.frames.iter().flat_map(colours_of).collect();
        let idle = |frame: &Frame| {
            let before = frame.function.split_once("_idle").map(|(before, _)| before);
            before.is_some_and(|before| COLOURS.iter().any(|colour| before.ends_with(colour)))
        };
        colours.len() > 1 || self.frames.iter().any(idle)
    }
}

/// The colours that a frame's name and its file's name mention.
fn colours_of(frame: &Frame) -> impl Iterator<Item = &'static str> {
    COLOURS.into_iter().filter(|colour| {
        let name = frame.function.as_str();
        name.strip_prefix("call_") == Some(colour)
            || ["_entry", "_work", "_program"].iter().any(|role| {
                name == format!("{colour}{role}") || name.ends_with(&format!("_{colour}{role}"))
            })
            || frame.file_name() == *colour
            || frame.file_name() == format!("lib{colour}.so")
    })
}

impl Profile {
    /// Holds under emulation too.
    pub fn ensure_no_wrong_name(&self) -> Result<()> {
        let wrong = self.only(Sample::has_wrong_name);
        if !wrong.samples.is_empty() {
            bail!("{} of {} samples have a wrong name:\n{wrong}", wrong.count(), self.count());
        }
        Ok(())
    }

    /// No wrong name, and over 90% of all samples in the whole chain of `colour`.
    pub fn ensure_runs(&self, colour: &str) -> Result<()> {
        self.ensure_no_wrong_name()?;
        self.ensure_share(&format!("in {colour}"), 90, |sample| sample.runs(colour))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sample(root_first: &str) -> Sample {
        let frame = |name: &str| Frame { function: name.into(), ..Frame::default() };
        let frames = root_first.rsplit(';').map(frame).collect();
        Sample { frames, ..Sample::default() }
    }

    #[test]
    fn wrong_names_are_told_from_missing_ones() {
        for stack in [
            "main;call_red;green_entry",
            "[unknown];red_idle1_work",
            "call_red;bpf_prog_1_green_program",
        ] {
            assert!(sample(stack).has_wrong_name(), "{stack}");
        }
        for stack in [
            "main;call_red;[unknown]",
            "call_red;red_entry;[unknown]",
            "call_green;deferred_work",
            "release_idle",
        ] {
            assert!(!sample(stack).has_wrong_name(), "{stack}");
            assert!(!sample(stack).runs_any_colour(), "{stack}");
        }
        assert!(sample("main;call_red;red_entry;red_work;read").runs("red"));
    }
}

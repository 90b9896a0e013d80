//! A small service in each of six languages, whose stacks prove their own names right or wrong.
//!
//! In each, `route0` calls only `view0`, and so on for 1 and 2. See `workloads/services`.

use std::collections::BTreeSet;

use anyhow::Result;

use crate::profile::Sample;
use crate::workload::{SOURCES, Workload};

/// Each language, and the name of its service's process.
pub const PROCESSES: [(&str, &str); 6] = [
    ("Java", "java"),
    ("Node.js", "node"),
    ("Python", "python3"),
    ("Ruby", "ruby"),
    ("PHP", "php"),
    ("Go", "service"),
];

/// A shell command for each, which runs it for so many seconds.
pub fn commands(seconds: u32) -> Result<[String; 6]> {
    let classes = Workload::new("services/Service.java").named("Service").build()?;
    let commands = [
        format!("java -cp {classes} Service"),
        format!("node {SOURCES}/services/service.js"),
        format!("/usr/bin/python3 {SOURCES}/services/service.py"),
        format!("ruby {SOURCES}/services/service.rb"),
        format!("php {SOURCES}/services/service.php"),
        Workload::new("services/service.go").named("service").build()?,
    ];
    Ok(commands.map(|command| format!("{command} {seconds}")))
}

impl Sample {
    /// Whether both the route and the view of a request have their names.
    pub fn names_its_request(&self) -> bool {
        !self.numbers_of("route").is_empty() && !self.numbers_of("view").is_empty()
    }

    /// Whether it has frames of two requests, as no true stack has.
    pub fn mixes_requests(&self) -> bool {
        self.numbers_of("route").union(&self.numbers_of("view")).count() > 1
    }

    fn numbers_of(&self, role: &str) -> BTreeSet<u8> {
        let names = ["0", "1", "2"].map(|number| role.to_owned() + number);
        let has = |name: &str| self.frames.iter().any(|frame| frame.function.contains(name));
        (0..).zip(names).filter(|(_, name)| has(name)).map(|(number, _)| number).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::profile::Frame;

    #[test]
    fn a_wrong_name_is_told_from_a_missing_one() {
        let judge = |stack: &str| {
            let frame = |name: &str| Frame { function: name.into(), ..Frame::default() };
            let sample =
                Sample { frames: stack.split(';').map(frame).collect(), ..Sample::default() };
            (sample.names_its_request(), sample.mixes_requests())
        };
        assert_eq!(judge("main.route1;main.view1;fmt.Sprint"), (true, false));
        assert_eq!(judge("Service.route1;[unknown]"), (false, false));
        assert_eq!(judge("route1;view2"), (true, true));
    }
}

//! The upstream version of the running kernel, for the faults that no probe can safely find.

use std::{fmt, fs};

/// Major, minor and patch level.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version(pub [u32; 3]);

impl Version {
    pub fn running() -> Option<Self> {
        let uname = rustix::system::uname();
        let signature = fs::read_to_string("/proc/version_signature").unwrap_or_default();
        Self::of(&uname.release().to_string_lossy(), &uname.version().to_string_lossy(), &signature)
    }

    /// Ubuntu's and Debian's releases, such as `6.1.0-18-amd64`, have 0 for every patch level.
    /// Ubuntu has the real one in the last word of its signature, and Debian in its version string.
    fn of(release: &str, version: &str, signature: &str) -> Option<Self> {
        let release = Self::parse(release)?;
        let package = version.split_once("Debian ").and_then(|(_, rest)| rest.split(' ').next());
        let without_epoch = package.and_then(|package| package.rsplit(':').next());
        let texts = [signature.split_whitespace().next_back(), without_epoch];
        let mut versions = texts.into_iter().flatten().filter_map(Self::parse);
        versions.find(|it| it.0[..2] == release.0[..2]).or(Some(release))
    }

    fn parse(text: &str) -> Option<Self> {
        let mut numbers = text.split(|c: char| !c.is_ascii_digit()).map(|it| it.parse().ok());
        Some(Self([numbers.next()??, numbers.next()??, numbers.next().flatten().unwrap_or(0)]))
    }

    /// On these kernels, hardened usercopy takes a lock that the interrupted code may hold.
    pub fn can_freeze(self) -> bool {
        ([5, 19, 0]..[6, 1, 36]).contains(&self.0) || ([6, 2, 0]..[6, 3, 10]).contains(&self.0)
    }

    /// Whether the verifier can check the programs for Linux 5.15. That of 5.15.100 compares too
    /// many of their states, and spins for a long time, so trying would not do. Later releases of
    /// 5.15 took the cure from 6.2, and 5.16 never did. 5.15.167 is the earliest that is known to.
    pub fn can_verify_fallbacks(self) -> bool {
        ([5, 15, 167]..[5, 16, 0]).contains(&self.0)
    }
}

impl fmt::Display for Version {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [major, minor, patch] = self.0;
        write!(formatter, "{major}.{minor}.{patch}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn refuses_exactly_the_kernels_that_can_freeze() {
        for (release, version, refused) in [
            ("5.18.19", "#1 SMP", false),
            ("5.19.0-46-generic", "#47-Ubuntu SMP", true),
            ("6.1.35", "#1 SMP", true),
            ("6.1.36", "#1 SMP", false),
            ("6.1.0-9-amd64", "#1 SMP PREEMPT_DYNAMIC Debian 6.1.27-1 (2023-05-08)", true),
            ("6.1.0-18-amd64", "#1 SMP PREEMPT_DYNAMIC Debian 6.1.76-1 (2024-02-01)", false),
            ("6.1.0-rpi3-rpi-v7", "#1 SMP PREEMPT Debian 1:6.1.21-1+rpt1 (2023-04-05)", true),
            ("6.1.0-rpi4-rpi-2712", "#1 SMP PREEMPT Debian 1:6.1.54-1+rpt2 (2023-10-05)", false),
            ("6.2.16", "#1 SMP Debian 12.4", true),
            ("6.3.9-arch1-1", "#1 SMP", true),
            ("6.3.10", "#1 SMP", false),
            ("6.4", "#1 SMP", false),
        ] {
            let found = Version::of(release, version, "").unwrap();
            assert_eq!(found.can_freeze(), refused, "{release}");
        }
    }

    #[test]
    fn an_early_5_15_is_told_from_a_late_one() {
        for (signature, is_early) in [
            ("Ubuntu 5.15.0-25.25-generic 5.15.30", true),
            ("Ubuntu 5.15.0-130.140-generic 5.15.168", false),
        ] {
            let found = Version::of("5.15.0-1-generic", "#1-Ubuntu SMP", signature).unwrap();
            assert_eq!(found.can_verify_fallbacks(), !is_early);
        }
    }

    #[test]
    fn ubuntus_patch_level_is_in_its_signature() {
        for (release, signature, expected, refused) in [
            ("6.1.0-1015-oem", "Ubuntu 6.1.0-1015.15-oem 6.1.29\n", "6.1.29", true),
            ("6.1.0-1036-oem", "Ubuntu 6.1.0-1036.36-oem 6.1.78\n", "6.1.78", false),
            ("6.2.0-39-generic", "Ubuntu 6.2.0-39.40-generic 6.2.16\n", "6.2.16", true),
            ("6.1.0-1015-oem", "no version here\n", "6.1.0", true),
        ] {
            let found = Version::of(release, "#1-Ubuntu SMP", signature).unwrap();
            assert_eq!((found.to_string().as_str(), found.can_freeze()), (expected, refused));
        }
    }
}

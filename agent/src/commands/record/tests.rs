use cairn_profile::fixtures::{process, sample, sample_of, with};
use cairn_profile::{Frame, FrameKind, Truncation};

use super::summary::Reasons;
use super::*;

#[test]
fn the_summary_has_its_documented_wording() {
    let cut = sample_of(process(1, "app"), vec![Frame::unknown(FrameKind::Native)], 2);
    let cut = with(cut, |it| it.truncation = Some(Truncation::NoRules));
    let summary = Summary {
        event: &profile::fixtures::EVENT,
        taken: 11,
        skipped: 0,
        dropped: &Reasons::from([("counts_full", 1), ("profile_full", 0)]),
        samples: &[sample("app", &["hot\x1b", "a"], 5), cut, sample("app", &["hot\x1b", "b"], 3)],
    };
    let expected = r"samples: 11 taken, 10 written, 1 dropped (counts_full 1)
named: 80.0%
truncated: 20.0% (no_rules 2)
hottest functions:
   80.0%        8  hot\u{1b}
   20.0%        2  [unknown]";
    assert_eq!(summary.to_string(), expected);
}

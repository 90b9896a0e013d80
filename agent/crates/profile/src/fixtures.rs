//! Small profiles for the tests of the stages that consume them.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::units::Pid;

pub static DICTIONARY: std::sync::LazyLock<Dictionary> =
    std::sync::LazyLock::new(Dictionary::default);

/// Each sample weighs 10 ms.
pub const EVENT: Event = Event::Cpu { frequency: 100 };

pub fn seeded() -> ProptestConfig {
    ProptestConfig {
        cases: 64,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    }
}

pub fn process(pid: u32, name: &str) -> Process {
    Process {
        pid: Pid(pid),
        name: name.to_owned(),
        executable: Some(format!("/bin/{name}")),
        kernel_thread: false,
        cgroups: Cgroups::default(),
        identity: pid.into(),
        script: None,
        service: None,
        labels: None,
    }
}

pub fn frame(path: &str, address: u64, function: &str) -> Frame {
    Frame {
        kind: FrameKind::Native,
        runtime: None,
        module: Some(Arc::new(Module {
            path: path.to_owned(),
            build_id: Some("ab12".to_owned()),
            code: None,
        })),
        address,
        lines: vec![Line::function(function)],
        named: true,
    }
}

/// `frames` are leaf first.
pub fn sample_of(process: Process, frames: Vec<Frame>, count: u64) -> Sample {
    let frames = Vec::from_iter(frames.iter().map(|frame| DICTIONARY.location(frame)));
    let attributes = Attributes::of(DICTIONARY.intern(process));
    let (stack, attributes) = (DICTIONARY.stack(&frames), DICTIONARY.intern(attributes));
    Sample::new(stack, attributes, count, count * EVENT.period())
}

/// The sample with other attributes.
pub fn with(mut sample: Sample, change: impl FnOnce(&mut Attributes)) -> Sample {
    let mut attributes = Attributes::clone(&sample.attributes);
    change(&mut attributes);
    sample.attributes = DICTIONARY.intern(attributes);
    sample
}

/// The lines of folded output, with a count of samples at the end of each.
pub fn folded_lines(samples: &[Sample]) -> Vec<String> {
    let mut text = Vec::new();
    assert!(folded::write(&EVENT, samples, &mut text).is_ok());
    String::from_utf8_lossy(&text).lines().map(str::to_owned).collect()
}

/// `functions` are leaf first.
pub fn sample(name: &str, functions: &[impl AsRef<str>], count: u64) -> Sample {
    let frames = functions.iter().map(|f| frame("/lib.so", 16, f.as_ref()));
    sample_of(process(7, name), frames.collect(), count)
}

pub fn batch(round: u64, samples: Vec<Sample>) -> Batch {
    Batch {
        round: Round(round),
        event: EVENT,
        start: SystemTime::UNIX_EPOCH + Duration::from_secs(1_700_000_000 + round),
        duration: Duration::from_secs(1),
        accounts: SampleCounts { taken: count(&samples), ..SampleCounts::default() },
        samples,
    }
}

pub fn profile(samples: Vec<Sample>) -> Profile {
    let mut merger = Merger::new(EVENT, u64::MAX);
    assert_eq!(merger.add(&batch(0, samples)), 0);
    merger.finish()
}

/// Samples of a few processes and functions, so that stacks repeat.
pub fn samples() -> impl Strategy<Value = Vec<Sample>> {
    let functions = prop::collection::vec("[f-h]{1,2}", 1..4);
    let one = ("[a-c]", functions, 1..1000u64).prop_map(|(name, f, n)| sample(&name, &f, n));
    prop::collection::vec(one, 0..80)
}

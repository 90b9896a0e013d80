use cairn_profile::fixtures::{self, sample};
use cairn_profile::pprof::{self, Options, messages};
use cairn_profile::{Frame, Module, Sample};
use proptest::prelude::*;
use prost::Message;

use super::*;

fn request() -> Request {
    Request {
        before: "a".into(),
        after: "b".into(),
        output: None,
        sample_type: None,
        normalize: false,
        order: Order::Own,
        lines: 9,
    }
}

fn message(stacks: &[(&[&str], u64)]) -> messages::Profile {
    encoded(stacks.iter().map(|(functions, count)| sample("p", functions, *count)).collect())
}

fn encoded(samples: Vec<Sample>) -> messages::Profile {
    let (profile, mut bytes) = (fixtures::profile(samples), Vec::new());
    pprof::write_uncompressed(&profile.samples, Options::of(&profile), &mut bytes).unwrap();
    messages::Profile::decode(&*bytes).unwrap()
}

fn drawn(comparison: &Comparison) -> anyhow::Result<Vec<u8>> {
    let mut image = Vec::new();
    graph::Graph::of(comparison)?.write(&mut image)?;
    Ok(image)
}

fn compared(before: &messages::Profile, after: &messages::Profile) -> anyhow::Result<Comparison> {
    compare(&request(), [&before.encode_to_vec(), &after.encode_to_vec()])
}

#[test]
fn units_of_one_family_are_converted_and_others_refused() {
    let before = message(&[(&["f"], 3)]);
    let in_unit = |unit: &str| {
        let mut profile = before.clone();
        profile.string_table[profile.sample_type[1].unit as usize] = unit.to_owned();
        profile.sample[0].value[1] = 40;
        compared(&before, &profile)
    };
    assert_eq!(in_unit("milliseconds").unwrap().totals(), [30_000_000, 40_000_000]);
    let refusal = in_unit("bytes").err().unwrap().to_string();
    assert!(refusal.contains("cpu/nanoseconds") && refusal.contains("cpu/bytes"), "{refusal}");
}

#[test]
fn a_function_is_one_box_whatever_its_neighbours_are_called() {
    let profile = message(&[(&["f"], 1), (&["f.cold"], 1), (&["g", "f"], 1)]);
    let image = drawn(&compared(&profile, &profile).unwrap()).unwrap();
    assert_eq!(String::from_utf8(image).unwrap().matches("<title>f (").count(), 1);
}

#[test]
fn unnamed_code_is_matched_by_offset_only_within_one_build() {
    let run = |name: &str, build: &str, offset: u64| {
        let module =
            Module { path: format!("/bin/{name}"), build_id: Some(build.to_owned()), code: None };
        let frame = fixtures::frame("", offset, &format!("{name}+{offset:#x}"));
        let frame = Frame { module: Some(module.into()), named: false, ..frame };
        encoded(vec![fixtures::sample_of(fixtures::process(1, name), vec![frame], 5)])
    };
    let table =
        |after| table::render(&compared(&run("app", "a1", 0x10), &after).unwrap(), Order::Own, 9);
    assert!(table(run("app", "a1", 0x20)).contains("app+0x20"));
    assert!(table(run("app", "b2", 0x20)).contains("No function has changed"));
    assert!(table(run("app-2", "b2", 0x20)).contains("No function has changed"));
}

#[test]
fn functions_that_share_a_name_are_compared_apart() {
    let run = |counts: [u64; 2]| {
        let samples = ["/a.so", "/b.so"].into_iter().zip(counts).map(|(path, count)| {
            fixtures::sample_of(
                fixtures::process(1, "p"),
                vec![fixtures::frame(path, 1, "work")],
                count,
            )
        });
        encoded(samples.collect())
    };
    let table = table::render(&compared(&run([1, 5]), &run([5, 1])).unwrap(), Order::Own, 9);
    assert!(table.contains("work (a.so)") && table.contains("work (b.so)"), "{table}");
}

#[test]
fn a_small_file_cannot_describe_an_endless_stack() {
    let mut profile = message(&[(&["f"], 1)]);
    profile.location[0].line = vec![profile.location[0].line[0].clone(); 100_000];
    profile.sample[0].location_id = vec![1; 100_000];
    assert!(compared(&profile, &profile).err().unwrap().to_string().contains("too many frames"));
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 2000, ..fixtures::seeded() })]

    #[test]
    fn a_damaged_file_is_compared_or_refused_by_name(
        values in prop::array::uniform2(prop_oneof![0..9i64, any::<i64>()]),
        damage in prop::collection::vec(any::<(prop::sample::Index, u8)>(), 0..3),
        normalize: bool,
    ) {
        let mut profile = message(&[(&["f", "g 1", "main"], 2), (&["a;b", "", "main"], 1)]);
        let intact = profile.encode_to_vec();
        profile.sample.iter_mut().zip(values).for_each(|(sample, value)| sample.value[1] = value);
        let mut damaged = profile.encode_to_vec();
        damage.iter().for_each(|(at, byte)| *at.get_mut(&mut damaged) = *byte);
        for files in [[&*intact, &damaged], [&damaged, &intact]] {
            let shown = compare(&Request { normalize, ..request() }, files).and_then(|comparison| {
                let table = table::render(&comparison, Order::Total, 9);
                assert!(!table.contains(|c: char| c.is_control() && c != '\n'), "{table:?}");
                drawn(&comparison)
            });
            match shown {
                Ok(image) => prop_assert!(image.ends_with(b"</svg>")),
                Err(error) => prop_assert!(error.to_string().starts_with("cannot "), "{error}"),
            }
        }
    }
}

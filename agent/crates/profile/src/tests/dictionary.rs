use proptest::collection::vec;
use proptest::prelude::*;

use crate::fixtures::{frame, process, seeded};
use crate::*;

/// `functions` are leaf first.
fn sample(dictionary: &Dictionary, functions: &[u8]) -> Sample {
    let locations = functions.iter().map(|f| dictionary.location(&frame("/a", 1, &f.to_string())));
    let attributes = dictionary.intern(Attributes::of(dictionary.intern(process(1, "a"))));
    Sample::new(dictionary.stack(&Vec::from_iter(locations)), attributes, 1, 1)
}

fn names<'a>(functions: impl Iterator<Item = &'a Id<Function>>) -> Vec<u8> {
    functions.map(|function| function.name.parse().unwrap()).collect()
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_stack_has_one_id_for_as_long_as_it_is_held_and_is_freed_afterwards(
        stacks in vec((vec(0..2_u8, 0..40), any::<bool>()), 0..30),
    ) {
        let dictionary = Dictionary::default();
        let mut held = Vec::from_iter(stacks.iter().map(|it| (it, sample(&dictionary, &it.0))));
        held.retain(|((_, is_kept), _)| *is_kept);
        dictionary.sweep();

        let fresh = Dictionary::default();
        for ((functions, _), held) in &held {
            prop_assert_eq!(&sample(&dictionary, functions).stack, &held.stack);
            prop_assert_eq!(&names(held.stack.functions_leaf_first()), functions);
            prop_assert!(names(held.stack.functions_root_first()).iter().eq(functions.iter().rev()));
            sample(&fresh, functions);
        }
        prop_assert_eq!(dictionary.bytes(), fresh.bytes());
        drop(held);
        dictionary.sweep();
        prop_assert_eq!(dictionary.bytes(), 0);
    }

    #[test]
    fn a_footprint_is_that_of_what_is_left_in_it(
        stacks in vec((vec(0..3_u8, 0..40), any::<bool>()), 0..30),
    ) {
        let dictionary = Dictionary::default();
        let samples = Vec::from_iter(stacks.iter().map(|it| (sample(&dictionary, &it.0), it.1)));
        let (mut changed, mut direct) = (Footprint::default(), Footprint::default());
        samples.iter().for_each(|(sample, _)| changed.add(sample));
        for (sample, is_kept) in &samples {
            if *is_kept { direct.add(sample) } else { changed.remove(sample) }
        }
        prop_assert_eq!(changed.bytes(), direct.bytes());
    }
}

#[test]
fn stacks_share_their_callers() {
    let dictionary = Dictionary::default();
    let _deep = [sample(&dictionary, &[0; 801]), sample(&dictionary, &[1])];
    let before = dictionary.bytes();
    let _other = sample(&dictionary, &[&[1], &[0; 800][..]].concat());
    assert!(dictionary.bytes() - before < 200);
}

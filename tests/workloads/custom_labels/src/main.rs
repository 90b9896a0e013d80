//! Has Parca's label `step=K` exactly while it is in `step_K`, for three seconds.

use std::hint::black_box;
use std::time::{Duration, Instant};

macro_rules! steps {
    ($($name:ident),*) => {
        $(#[inline(never)]
        fn $name() {
            let end = Instant::now() + Duration::from_millis(2);
            while Instant::now() < end {
                black_box(stringify!($name));
            }
        })*
        const STEPS: [fn(); 3] = [$($name),*];
    };
}

steps!(step_0, step_1, step_2);

fn main() {
    for turn in 0..1500 {
        custom_labels::with_label("step", (turn % 3).to_string(), STEPS[turn % 3]);
    }
}

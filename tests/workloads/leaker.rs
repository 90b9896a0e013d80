//! Leaks a little and frees a lot, or aborts.

use std::hint::black_box;

#[inline(never)]
fn leak() {
    for _ in 0..100 {
        black_box(Box::leak(Box::new([1_u8; 48])));
    }
}

#[inline(never)]
fn churn() {
    for _ in 0..100 {
        let mut numbers = black_box(vec![0_u64; 100]);
        numbers.extend(0..1000);
        black_box(numbers);
    }
}

#[inline(never)]
fn give_up(word: &str) {
    assert_ne!(word, "panic");
}

#[inline(never)]
fn descend(depth: u64) -> u64 {
    if black_box(depth) == u64::MAX { 0 } else { black_box(descend(depth + 1)) + 1 }
}

fn main() {
    match std::env::args().nth(1).as_deref() {
        Some("overflow") => _ = black_box(descend(0)),
        Some(word) => give_up(word),
        None => {
            leak();
            churn();
        }
    }
}

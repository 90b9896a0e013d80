//! sorter MS: sorts, formats and allocates, as an ordinary release build does.

use std::collections::BTreeMap;
use std::hint::black_box;

mod ledger {
    pub struct Ledger(pub super::BTreeMap<String, u64>);

    impl Ledger {
        #[inline(never)]
        pub fn fill(&mut self) {
            let mut numbers: Vec<u64> = (0..20_000).map(|n| n * 7919 % 10_007).collect();
            numbers.sort();
            for number in numbers {
                *self.0.entry(format!("{number:x}")).or_default() += 1;
            }
        }
    }
}

fn cpu_ms() -> u64 {
    let stat = std::fs::read_to_string("/proc/self/stat").unwrap();
    let ticks = stat.split(' ').skip(13).take(2);
    ticks.map(|ticks| ticks.parse::<u64>().unwrap() * 10).sum()
}

fn main() {
    let budget: u64 = std::env::args().nth(1).unwrap().parse().unwrap();
    let start = cpu_ms();
    while cpu_ms() - start < budget {
        black_box(&mut ledger::Ledger(BTreeMap::new())).fill();
    }
}

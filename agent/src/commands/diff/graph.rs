//! A differential flame graph: the second profile, coloured by how it differs from the first.

use std::convert::Infallible;
use std::io::{self, Write};

use anyhow::ensure;
use cairn_profile::Names;
use cairn_profile::svg::FlameGraph;
use cairn_profile::tree::{self, Path, Weights};

use super::comparison::Comparison;

pub struct Graph<'a> {
    drawing: FlameGraph,
    names: &'a Names,
    paths: Vec<Path<'a>>,
}

impl<'a> Graph<'a> {
    pub fn of(comparison: &'a Comparison) -> anyhow::Result<Self> {
        let (names, [first, second]) = (&comparison.names, &comparison.files);
        let [before, after] = comparison.totals();
        let refusal =
            |why: &str| format!("cannot draw a flame graph: {why}; leave -o out for a table");
        ensure!(!comparison.has_negatives(), refusal("a profile has negative values"));
        ensure!(after > 0, refusal(&format!("{second} has no samples")));
        ensure!(before.max(after) <= u64::MAX.into(), refusal("the values are too large"));

        let mut sum = 0;
        let paths = Vec::from_iter(comparison.stacks().map(|(stack, [before, range], _)| {
            // What one stack loses in rounding, the next gains.
            let [start, end] = [sum, sum + before].map(|it| comparison.scaled([it, 0])[0]);
            let baseline = end - start;
            sum += before;
            let weights = Weights { range: range as u64, baseline: baseline as u64 };
            Path { root: None, stack, tag: None, weights }
        }));
        let mut gone = 0;
        let Ok(()) = tree::walk(names, paths.iter().copied(), |node| {
            gone += if node.own.range == 0 { node.own.baseline } else { 0 };
            Ok::<_, Infallible>(())
        });
        let mut subtitle = format!("Widths are those of {second}. Red grew and blue shrank.");
        if gone > 0 {
            let share = 100.0 * gone as f64 / before as f64;
            subtitle += &format!(" {share:.1}% of {first} is in stacks that are gone.");
        }
        let (title, unit) = (comparison.summary(), Some(comparison.kind.known_unit()));
        Ok(Self {
            drawing: FlameGraph { title, subtitle, unit, is_comparison: true },
            names,
            paths,
        })
    }

    pub fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        self.drawing.write(self.names, &self.paths, out)
    }
}

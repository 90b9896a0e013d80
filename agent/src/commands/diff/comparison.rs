//! The stacks of two profiles side by side, matched by their functions' names.

use anyhow::ensure;
use cairn_profile::pprof::{Corrupt, Reader};
use cairn_profile::{
    Builds, Dictionary, Frame, Id, Location, Names, Stack, StackRewriter, Tag, noise,
};
use foldhash::HashMap;

use super::kind::{Choice, Kind};
use crate::commands::files::Input;

/// A value before and after. No sum of a file's values overflows it.
pub type Pair = [i128; 2];

/// One file's values. No stack is empty.
pub type Stacks = HashMap<Id<Stack>, Amount>;

#[derive(Clone, Copy, Default)]
pub struct Amount {
    value: i128,
    /// From sampling. Zero if the file does not say how many samples a value is the sum of.
    variance: f64,
}

impl Amount {
    pub fn add(&mut self, more: Self) {
        self.value += more.value;
        self.variance += more.variance;
    }
}

pub type Rewrite = fn(&Location, &Dictionary) -> Id<Location>;

pub struct Comparison {
    pub kind: Kind,
    pub files: [String; 2],
    pub names: Names,
    sides: [Stacks; 2],
    sums: Pair,
    /// What sums of the first file's values are multiplied by. One stack's is too small to round.
    scale: Option<f64>,
}

/// The stacks of one of the two files, in a form that matches those of the other. If either
/// was folded, each stack is rooted in its process, and `plain` rewrites its locations.
pub fn read(
    files: [&Reader<'_>; 2],
    side: usize,
    choice: &Choice,
    plain: Option<Rewrite>,
    dictionary: &Dictionary,
) -> Result<Stacks, Corrupt> {
    let [before, after] = files.map(|file| file.modules.first().map(|it| it.file_name()));
    let builds = Builds::of(files.map(|file| &*file.modules), before.zip(after).map(Into::into));
    let mut rewriter = StackRewriter::new(dictionary, |location| match plain {
        Some(rewrite) => rewrite(location, dictionary),
        None => builds.comparable(location, dictionary),
    });
    let no_stack = dictionary.location(&Frame::marker("[no stack]"));
    let (column, mut stacks) = (choice.columns[side], Stacks::default());
    let counts = files[side].count_type(column.position);
    let event = files[side].event(column.position, &[]);
    files[side].each_sample(|sample| {
        let value = i128::from(sample.values[column.position]) * i128::from(column.factor);
        if value != 0 {
            let frames = &sample.frames;
            let is_running = sample.label("thread_state") == Some(Tag::Running.label().1);
            let charged =
                event.charged_caller(is_running.then_some(Tag::Running), frames.iter().copied());
            let first = charged.map_or(0, |(depth, _)| depth);
            let stand_in = frames.is_empty().then_some(&no_stack);
            let process =
                sample.label("process").filter(|name| plain.is_some() && !name.is_empty());
            let root = process.map(|name| dictionary.location(&Frame::marker(name)));
            let frames = frames[first..].iter().copied().chain(stand_in).chain(&root);
            let amount = stacks.entry(rewriter.rewrite(frames)).or_default();
            amount.value += value;
            let count = counts.map(|position| sample.values[position].unsigned_abs());
            amount.variance += count.map_or(0.0, |count| noise::variance(value as f64, count));
        }
        let has_room = dictionary.bytes() <= Input::MAX_MEMORY;
        has_room.then_some(()).ok_or(Corrupt("it has too many stacks"))
    })?;
    Ok(stacks)
}

impl Comparison {
    pub fn new(kind: Kind, files: [String; 2], sides: [Stacks; 2]) -> Self {
        let stacks = (0..2).flat_map(|side| sides[side].keys().map(move |stack| (side, stack)));
        let sums = sides.each_ref().map(|it| it.values().map(|amount| amount.value).sum());
        Self { kind, files, names: Names::of_sides(stacks), sides, sums, scale: None }
    }

    /// Each stack has a value on one side only, which is yet to be scaled, and its scaled variance.
    pub fn stacks(&self) -> impl Iterator<Item = (&Stack, Pair, f64)> {
        let before = self.sides[0].iter().map(|(stack, it)| (&**stack, [it.value, 0], it.variance));
        before.chain(self.sides[1].iter().map(|(stack, it)| (&**stack, [0, it.value], it.variance)))
    }

    pub fn totals(&self) -> Pair {
        self.scaled(self.sums)
    }

    pub fn scaled(&self, [before, after]: Pair) -> Pair {
        [self.scale.map_or(before, |scale| (before as f64 * scale).round() as i128), after]
    }

    /// Scales the first file to the second one's total.
    pub fn normalize(&mut self) -> anyhow::Result<()> {
        let [before, after] = self.totals();
        ensure!(
            before > 0 && after > 0 && !self.has_negatives(),
            "cannot normalize a profile that is empty or has negative values; leave --normalize out"
        );
        let scale = after as f64 / before as f64;
        self.sides[0].values_mut().for_each(|amount| amount.variance *= scale * scale);
        self.scale = Some(scale);
        Ok(())
    }

    pub fn has_negatives(&self) -> bool {
        self.sides.iter().flat_map(HashMap::values).any(|amount| amount.value < 0)
    }

    /// A change as a share of the first file's total.
    pub fn percent(change: i128, [before, _]: Pair) -> String {
        match before {
            0 => "-".to_owned(),
            _ => format!("{:+.1}%", 100.0 * change as f64 / before.abs() as f64),
        }
    }

    pub fn summary(&self) -> String {
        let (kind, [first, second]) = (&self.kind, &self.files);
        let totals @ [before, after] = self.totals();
        let scaled = self.scale.map(|scale| format!(" (scaled by {scale:.3})")).unwrap_or_default();
        let (change, share) =
            (kind.show_change(after - before), Self::percent(after - before, totals));
        let (name, before, after) = (&kind.name, kind.show(before), kind.show(after));
        format!("{name}: {before} in {first}{scaled}, {after} in {second}, {change} ({share})")
    }
}

//! The stacks of two profiles side by side, matched by their functions' names.

use anyhow::ensure;
use cairn_profile::pprof::{Corrupt, Reader};
use cairn_profile::{
    Builds, Dictionary, Frame, FrameKind, Id, Location, Names, Stack, StackRewriter,
};
use foldhash::HashMap;

use super::kind::{Choice, Kind};

const MAX_DEPTH: usize = 1 << 14;
const MAX_BYTES: u64 = 1 << 30;

/// A value before and after. No sum of a file's values overflows it.
pub type Pair = [i128; 2];

/// One file's values. No stack is empty.
pub type Stacks = HashMap<Id<Stack>, i128>;

pub struct Comparison {
    pub kind: Kind,
    pub files: [String; 2],
    pub names: Names,
    sides: [Stacks; 2],
    /// What the first file's values were multiplied by.
    scale: Option<f64>,
}

/// The stacks of one of the two files, in a form that matches those of the other.
pub fn read(
    files: [&Reader<'_>; 2],
    side: usize,
    choice: &Choice,
    dictionary: &Dictionary,
) -> Result<Stacks, Corrupt> {
    let [before, after] = files.map(|file| file.modules.first().map(|it| it.file_name()));
    let builds = Builds::of(files.map(|file| &*file.modules), before.zip(after).map(Into::into));
    let mut rewriter =
        StackRewriter::new(dictionary, |location| builds.comparable(location, dictionary));
    let no_stack = dictionary.location(&Frame::marker("[no stack]"));
    let is_own_code =
        |it: &&Id<Location>| it.function().kind != FrameKind::Kernel && !it.is_in_c_library();
    let (column, mut stacks) = (choice.columns[side], Stacks::default());
    files[side].each_sample(column.position, |frames, value| {
        if frames.len() > MAX_DEPTH {
            return Err(Corrupt("a stack has over 16,384 frames"));
        }
        if value != 0 {
            let first =
                choice.kind.ends_alike().then(|| frames.iter().position(is_own_code)).flatten();
            let stand_in = frames.is_empty().then_some(&no_stack);
            let stack =
                rewriter.rewrite(frames[first.unwrap_or(0)..].iter().copied().chain(stand_in));
            *stacks.entry(stack).or_default() += i128::from(value) * i128::from(column.factor);
        }
        if dictionary.bytes() > MAX_BYTES { Err(Corrupt("it has too many stacks")) } else { Ok(()) }
    })?;
    Ok(stacks)
}

impl Comparison {
    pub fn new(kind: Kind, files: [String; 2], sides: [Stacks; 2]) -> Self {
        let stacks = (0..2).flat_map(|side| sides[side].keys().map(move |stack| (side, stack)));
        Self { kind, files, names: Names::of_sides(stacks), sides, scale: None }
    }

    /// Each stack has a value on one side only.
    pub fn stacks(&self) -> impl Iterator<Item = (&Stack, Pair)> {
        let before = self.sides[0].iter().map(|(stack, &value)| (&**stack, [value, 0]));
        before.chain(self.sides[1].iter().map(|(stack, &value)| (&**stack, [0, value])))
    }

    pub fn totals(&self) -> Pair {
        self.sides.each_ref().map(|stacks| stacks.values().sum())
    }

    /// Scales the first file to the second one's total.
    pub fn normalize(&mut self) -> anyhow::Result<()> {
        let [before, after] = self.totals();
        ensure!(
            before > 0 && after > 0 && !self.has_negatives(),
            "cannot normalize a profile that is empty or has negative values; leave --normalize out"
        );
        let scale = after as f64 / before as f64;
        self.sides[0]
            .values_mut()
            .for_each(|value| *value = (*value as f64 * scale).round() as i128);
        self.scale = Some(scale);
        Ok(())
    }

    pub fn has_negatives(&self) -> bool {
        self.sides.iter().flat_map(HashMap::values).any(|&value| value < 0)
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

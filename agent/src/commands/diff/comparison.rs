//! The stacks of two profiles side by side, matched by their functions' names.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::rc::Rc;

use anyhow::ensure;
use cairn_profile::text::printable;

use super::kind::{Column, Kind};
use super::source::{Corrupt, Source, Symbol, require};

/// In all of one file's samples. Inlined calls let a small file describe far more.
const MAX_FRAMES: usize = 1 << 27;
const MAX_STACKS: usize = 1 << 23;

#[derive(Clone, Copy)]
pub enum Side {
    Before,
    After,
}

/// A value before and after. No sum of a file's values overflows it.
pub type Pair = [i128; 2];

/// A position in [`Comparison::functions`].
pub type FunctionId = u32;

pub struct Comparison {
    pub kind: Kind,
    pub files: [String; 2],
    /// Safe to show.
    pub functions: Vec<Rc<str>>,
    /// Root first, and never empty.
    pub stacks: HashMap<Box<[FunctionId]>, Pair>,
    ids: HashMap<Rc<str>, FunctionId>,
    /// What the first file's values were multiplied by.
    scale: Option<f64>,
}

impl Comparison {
    pub fn new(kind: Kind, files: [String; 2]) -> Self {
        let (stacks, ids) = Default::default();
        Self { kind, files, functions: Vec::new(), stacks, ids, scale: None }
    }

    pub fn add(&mut self, side: Side, source: &Source<'_>, column: Column) -> Result<(), Corrupt> {
        let (mut locations, mut named) = (HashMap::new(), HashMap::new());
        let (mut frames, mut in_system) = (0, HashMap::new());
        source.each_sample(column.position, |ids, value| {
            if value == 0 {
                return Ok(());
            }
            let mut stack = Vec::new();
            let first =
                if self.kind.ends_alike() { caller(ids, source, &mut in_system)? } else { 0 };
            for &id in &ids[first..] {
                let functions = match locations.entry(id) {
                    Entry::Occupied(known) => known.into_mut(),
                    Entry::Vacant(new) => new.insert(self.resolve(source, id, &mut named)?),
                };
                frames += functions.len();
                require(frames <= MAX_FRAMES, "its stacks have too many frames")?;
                stack.extend_from_slice(functions);
            }
            if stack.is_empty() {
                stack.push(self.id("[no stack]"));
            }
            stack.reverse();
            self.stacks.entry(stack.into()).or_default()[side as usize] +=
                i128::from(value) * i128::from(column.factor);
            require(self.stacks.len() <= MAX_STACKS, "it has too many stacks")
        })
    }

    /// `named` spares reading a long name once for each location that has it.
    fn resolve(
        &mut self,
        source: &Source<'_>,
        location: u64,
        named: &mut HashMap<u64, FunctionId>,
    ) -> Result<Vec<FunctionId>, Corrupt> {
        let ids = source.symbols(location)?.into_iter().map(|symbol| match symbol {
            Symbol::Unnamed(place) => Ok(self.id(&place)),
            Symbol::Named(position) => {
                let name = source.string(position)?;
                Ok(*named
                    .entry(position)
                    .or_insert_with(|| self.id(&String::from_utf8_lossy(name))))
            }
        });
        ids.collect()
    }

    fn id(&mut self, name: &str) -> FunctionId {
        *self.ids.entry(printable(name).into()).or_insert_with_key(|name| {
            self.functions.push(name.clone());
            self.functions.len() as FunctionId - 1
        })
    }

    pub fn totals(&self) -> Pair {
        self.stacks.values().fold([0, 0], |sum, pair| [sum[0] + pair[0], sum[1] + pair[1]])
    }

    /// Scales the first file to the second one's total.
    pub fn normalize(&mut self) -> anyhow::Result<()> {
        let [before, after] = self.totals();
        ensure!(
            before > 0 && after > 0 && !self.has_negatives(),
            "cannot normalize a profile that is empty or has negative values; leave --normalize out"
        );
        let scale = after as f64 / before as f64;
        self.stacks
            .values_mut()
            .for_each(|[value, _]| *value = (*value as f64 * scale).round() as i128);
        self.scale = Some(scale);
        Ok(())
    }

    pub fn has_negatives(&self) -> bool {
        self.stacks.values().flatten().any(|&value| value < 0)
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

/// The place of the innermost location outside the kernel and the C library, or else of the leaf.
fn caller(
    locations: &[u64],
    source: &Source<'_>,
    in_system: &mut HashMap<u64, bool>,
) -> Result<usize, Corrupt> {
    for (place, &id) in locations.iter().enumerate() {
        let is_in_system = match in_system.entry(id) {
            Entry::Occupied(known) => *known.get(),
            Entry::Vacant(new) => *new.insert(source.is_in_system(id)?),
        };
        if !is_in_system {
            return Ok(place);
        }
    }
    Ok(0)
}

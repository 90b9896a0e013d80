//! Matches code by its name alone, which is all that a folded file says of it.

use cairn_profile::{Dictionary, Frame, FrameKind, Id, Line, Location, StackRewriter, folded};
use foldhash::HashSet;

use super::comparison::Stacks;

/// The location as any folded file would have it, whatever else that file holds.
pub fn location(location: &Location, dictionary: &Dictionary) -> Id<Location> {
    let is_kernel = location.function().kind == FrameKind::Kernel;
    let kind = if is_kernel { FrameKind::Kernel } else { FrameKind::Native };
    let lines = location.lines.iter().map(|line| Line::function(name(&line.function.name)));
    dictionary.location(&Frame { lines: lines.collect(), named: true, ..Frame::unknown(kind) })
}

/// Without the place that tells it from a namesake, or an offset that only one build has.
fn name(name: &str) -> String {
    let place = name.strip_suffix(')').and_then(|rest| rest.rsplit_once(" ("));
    let name = place.filter(|(_, place)| !place.contains(['(', ')'])).map_or(name, |it| it.0);
    match name.rsplit_once("+0x") {
        Some((file, offset)) if offset.bytes().all(|it| it.is_ascii_hexdigit()) => {
            folded::field(&format!("{file}+0x…"))
        }
        _ => folded::field(name),
    }
}

/// A line's first field is usually its process. If one such has gone and one has come, the program
/// has been renamed, and the first file gets the new name.
pub fn match_roots([before, after]: &mut [Stacks; 2], dictionary: &Dictionary) {
    let roots = [&*before, &*after].map(|stacks| {
        let roots = stacks.keys().filter_map(|stack| stack.leaf_first().skip(1).last());
        HashSet::from_iter(roots.map(|root| &*root.function().name))
    });
    let only_in = |side: usize| Vec::from_iter(&roots[side] - &roots[1 - side]);
    let ([old], [new]) = (&only_in(0)[..], &only_in(1)[..]) else { return };
    let (old, new) =
        (dictionary.text(old), Frame::of_line(FrameKind::Native, Some(Line::function(*new))));
    let mut rewriter = StackRewriter::new(dictionary, |location| {
        if location.function().name == old { dictionary.location(&new) } else { location.clone() }
    });
    for (stack, amount) in std::mem::take(before) {
        before.entry(rewriter.rewrite(stack.leaf_first())).or_default().add(amount);
    }
}

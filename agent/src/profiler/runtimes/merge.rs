//! Puts an interpreter's frames in the places of the native frames that run them.

use cairn_ebpf::runtimes::{CodeId, InterpretedFrame};

/// Each call of the interpreter's loop runs one group of frames. This says which end of the two
/// stacks is known to match.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Alignment {
    /// Both are whole. The innermost loop may be between two groups.
    Root,
    /// The native stack may be cut, or go on into another coroutine's.
    Leaf,
    /// The interpreter's is cut, so the native frames beyond it are left out.
    LeafOnly,
}

/// All three are leaf first. Each native frame comes with whether it is the interpreter's loop.
pub fn merge_frames<T>(
    native: Vec<(T, bool)>,
    interpreted: &[InterpretedFrame],
    alignment: Alignment,
    convert: impl Fn(InterpretedFrame) -> T,
) -> Vec<T> {
    let mut groups = Vec::from_iter(interpreted.split_inclusive(|frame| frame.is_entry()));
    // Beyond the last entry, a whole stack has only functions that are written in C.
    if let ([.., inner, outer], Alignment::Root) = (&groups[..], alignment)
        && !outer.iter().any(|frame| frame.is_entry())
    {
        let both = &interpreted[interpreted.len() - inner.len() - outer.len()..];
        groups.splice(groups.len() - 2.., [both]);
    }
    let loops = native.iter().filter(|(_, is_loop)| *is_loop).count();
    // The loops at the leaf that have no group, or the groups that have no loop of their own.
    let (mut idle, mut extra) = match alignment {
        Alignment::Root => (loops.saturating_sub(groups.len()), groups.len().saturating_sub(loops)),
        _ => (0, 0),
    };
    let (mut groups, mut merged) = (groups.into_iter().peekable(), Vec::new());
    let add = |merged: &mut Vec<T>, group: &[InterpretedFrame]| {
        let frames = group.iter().filter(|frame| frame.code() != CodeId::NONE);
        merged.extend(frames.map(|&frame| convert(frame)));
    };
    for (frame, is_loop) in native {
        if groups.peek().is_none() && alignment == Alignment::LeafOnly {
            break;
        }
        let before = merged.len();
        if is_loop && idle > 0 {
            idle -= 1;
        } else if is_loop {
            let count = 1 + std::mem::take(&mut extra);
            groups.by_ref().take(count).for_each(|group| add(&mut merged, group));
        }
        if merged.len() == before {
            merged.push(frame);
        }
    }
    if alignment != Alignment::Root {
        groups.for_each(|group| add(&mut merged, group));
    }
    merged
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Native frames are letters, with `*` for the loop. Interpreted ones are digits, with a space
    /// after each group.
    fn merged(native: &str, interpreted: &str, alignment: Alignment) -> String {
        let native = native.chars().map(|frame| (frame, frame == '*')).collect();
        let frame = |digit: char| InterpretedFrame::new(CodeId::from_hash(1), digit.into(), false);
        let mark = InterpretedFrame::new(CodeId::NONE, 0, true);
        let frames =
            Vec::from_iter(interpreted.chars().map(|c| if c == ' ' { mark } else { frame(c) }));
        let digit = |frame: InterpretedFrame| char::from_u32(frame.position().unwrap()).unwrap();
        String::from_iter(merge_frames(native, &frames, alignment, digit))
    }

    #[test]
    fn each_group_takes_the_place_of_its_loop() {
        assert_eq!(merged("a*b*c", "12 3 ", Alignment::Root), "a12b3c");
        assert_eq!(merged("*b*c", "3 ", Alignment::Root), "*b3c");
        assert_eq!(merged("*b*c", " 3 ", Alignment::Root), "*b3c");
        assert_eq!(merged("ab*c", "12 3 ", Alignment::Root), "ab123c");
        assert_eq!(merged("a*b*c", "1 2 3", Alignment::Root), "a1b23c");
        assert_eq!(merged("abc", "12 ", Alignment::Root), "abc");
        assert_eq!(merged("a*b", "12 3 ", Alignment::Leaf), "a12b3");
        assert_eq!(merged("a*b*c", "12 ", Alignment::Leaf), "a12b*c");
        assert_eq!(merged("a*b*c*d", "1 23", Alignment::LeafOnly), "a1b23");
    }
}

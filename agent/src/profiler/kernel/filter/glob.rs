//! Compiles a text, or a pattern with `*`, `?` and `[a-z]`.

use bytemuck::Zeroable;
use cairn_ebpf::filter::Glob;

pub fn literal(text: &str) -> Result<Glob, String> {
    text.bytes().try_fold(empty(), |glob, byte| followed_by(glob, |it| it == byte))
}

pub fn pattern(text: &str) -> Result<Glob, String> {
    let (mut glob, mut rest) = (empty(), text.as_bytes());
    while let Some(&first) = rest.split_off_first() {
        glob = match first {
            b'*' => Glob { stars: glob.stars | glob.end, ..glob },
            b'?' => followed_by(glob, |_| true)?,
            b'[' => {
                let end = rest.iter().position(|&it| it == b']').ok_or("a [ is not closed")?;
                let class = &rest[..end];
                rest = &rest[end + 1..];
                let (listed, wanted) =
                    class.strip_prefix(b"!").map_or((class, true), |it| (it, false));
                followed_by(glob, |byte| is_listed(listed, byte) == wanted)?
            }
            _ => followed_by(glob, |it| it == first)?,
        };
    }
    Ok(glob)
}

fn is_listed(class: &[u8], byte: u8) -> bool {
    match class {
        [] => false,
        [low, b'-', high, rest @ ..] => (*low..=*high).contains(&byte) || is_listed(rest, byte),
        [one, rest @ ..] => *one == byte || is_listed(rest, byte),
    }
}

fn empty() -> Glob {
    Glob { end: Glob::START, ..Glob::zeroed() }
}

fn followed_by(mut glob: Glob, matches: impl Fn(u8) -> bool) -> Result<Glob, String> {
    glob.end = glob.end.checked_mul(2).ok_or("a text in it has over 63 bytes")?;
    for byte in (0..=u8::MAX).filter(|&byte| matches(byte)) {
        glob.steps[usize::from(byte)] |= glob.end;
    }
    Ok(glob)
}

//! Chooses a function's name where symbols and DWARF offer several.
//!
//! Several symbols have one address for two reasons. A function has aliases, such as `malloc` and
//! `__libc_malloc`, and then the public name is best. Or the linker has folded different functions
//! whose code is identical. The lines and inlined calls are then those of one of them, and only
//! that function's name may go with them.

use super::dwarf::{Declaration, Source};
use super::text;

/// A symbol that covers an address.
pub struct Alias {
    /// Mangled, and without a version.
    pub name: String,
    pub is_exported: bool,
}

impl Alias {
    pub fn new(name: &[u8], is_exported: bool) -> Self {
        let name = String::from_utf8_lossy(name);
        Self { name: text::unversioned(&name).to_owned(), is_exported }
    }

    /// Without the suffix of a part or a clone, as in `parse.cold`.
    fn stem(&self) -> &str {
        // Rust's first scheme has dots within names, and they come in pairs. GCC's name for a
        // coroutine's state ends in `.Frame`.
        let is_suffix = |&(at, _): &(usize, &str)| {
            at > 0
                && !self.name[..at].ends_with('.')
                && !["..", ".Frame"].iter().any(|it| self.name[at..].starts_with(it))
        };
        self.name.match_indices('.').find(is_suffix).map_or(&self.name, |(at, _)| &self.name[..at])
    }

    pub fn is_of(&self, function: &Declaration) -> bool {
        let Some(name) = &function.name else { return false };
        if function.is_linkage_name || !is_mangled(&self.name) {
            return self
                .name
                .strip_prefix(name)
                .is_some_and(|it| it.is_empty() || it.starts_with('.'));
        }
        // GCC gives a static function no linkage name. Its symbol has the identifier's length.
        let identifier = name.trim_start_matches('~').split('<').next().unwrap_or(name);
        name.starts_with("operator")
            || self.name.contains(&format!("{}{identifier}", identifier.len()))
    }
}

fn is_mangled(name: &str) -> bool {
    name.starts_with("_Z") || name.starts_with("_R")
}

/// The mangled name that goes with the lines of `source`. `None` if they may be another function's.
/// `aliases` has the best first.
pub fn function<'a>(aliases: &'a [Alias], source: &'a Source) -> Option<&'a str> {
    let declared = source.function.as_ref().and_then(|it| Some((it, it.name.as_deref()?)));
    let Some((function, name)) = declared else {
        return only(aliases.iter())
            .or(aliases.first().filter(|_| source.is_assembly).map(Alias::stem));
    };
    let own = aliases.iter().filter(|alias| alias.is_of(function));
    match aliases.first() {
        Some(first) if !first.is_of(function) && is_internal(name, aliases) => Some(&first.name),
        Some(first)
            if !function.is_linkage_name && aliases.iter().any(|it| is_mangled(&it.name)) =>
        {
            // Without a linkage name, DWARF has `solve` for `geometry::solve(int)`.
            let fallback = || only(aliases.iter()).filter(|_| !first.is_exported);
            let qualified = source.qualified_name.as_deref();
            let has_that_name = |alias: &&Alias| {
                qualified
                    .is_some_and(|it| text::function(alias.stem()).starts_with(&format!("{it}(")))
            };
            (only(own.clone()).or_else(|| only(own.filter(has_that_name))))
                .or_else(fallback)
                .or(qualified)
                .or(Some(name))
        }
        _ => Some(name),
    }
}

/// Whether functions that share this one's identifier were folded with it.
pub fn is_ambiguous(aliases: &[Alias], function: &Declaration) -> bool {
    let own = || aliases.iter().filter(|alias| is_mangled(&alias.name) && alias.is_of(function));
    !function.is_linkage_name && own().nth(1).is_some() && only(own()).is_none()
}

/// The name of all of these, if they have one. A constructor has two symbols for one name.
fn only<'a>(mut aliases: impl Iterator<Item = &'a Alias>) -> Option<&'a str> {
    let first = aliases.next()?.stem();
    let is_same = |other: &str| other == first || text::function(other) == text::function(first);
    aliases.all(|alias| is_same(alias.stem())).then_some(first)
}

/// Whether `name` is what a C library calls a function for which its users have another name.
fn is_internal(name: &str, aliases: &[Alias]) -> bool {
    let is_hidden = !aliases.iter().any(|alias| alias.is_exported && alias.name == name);
    let is_public = |alias: &Alias| {
        let word = alias.name.trim_start_matches('_');
        (alias.is_exported && is_hidden) || (alias.stem() != name && name.ends_with(word))
    };
    name.starts_with('_') && !is_mangled(name) && aliases.iter().any(is_public)
}

#[cfg(test)]
mod tests {
    use super::Alias;

    #[test]
    fn only_the_suffix_of_a_clone_is_cut() {
        let coroutine = "_Z4coroPZ4corovE14_Z4corov.Frame";
        for (name, stem) in [("parse.cold", "parse"), (&format!("{coroutine}.actor"), coroutine)] {
            assert_eq!(Alias::new(name.as_bytes(), false).stem(), stem);
        }
    }
}

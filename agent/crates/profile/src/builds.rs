//! Matches the code of two profiles, whose programs may have been built or named differently.
//!
//! Code with no symbol is called by its offset, as in `app+0x1a2b`. In another build the same offset
//! is other code. So unless both profiles are known to have one build of a file, all its unnamed
//! code is compared as a whole, as `app+0x…`.

use foldhash::{HashMap, HashSet};

use crate::dictionary::Dictionary;
use crate::frame::Module;
use crate::id::Id;
use crate::stack::{Function, Location};

pub struct Builds<'a> {
    /// The names of the two programs, if they differ and neither profile has the other's.
    renamed: Option<[&'a str; 2]>,
    /// The files that both profiles have, but not in one known build.
    rebuilt: HashSet<&'a str>,
}

impl<'a> Builds<'a> {
    /// `programs` are the names of the two profiles' programs, where each has one.
    pub fn of(modules: [&'a [Id<Module>]; 2], programs: Option<[&'a str; 2]>) -> Self {
        let has = |side: usize, name| modules[side].iter().any(|it| it.file_name() == name);
        let renamed = programs.filter(|&[before, after]| !has(1, before) && !has(0, after));
        let mut builds = Self { renamed, rebuilt: HashSet::default() };
        let [before, after] = modules.map(|modules| {
            let mut ids = HashMap::<_, HashSet<_>>::default();
            for module in modules {
                ids.entry(builds.name_of(module)).or_default().insert(&module.build_id);
            }
            ids
        });
        let differs = |name, ids: &HashSet<_>| {
            after
                .get(name)
                .is_some_and(|other| other != ids || ids.len() > 1 || ids.contains(&None))
        };
        builds.rebuilt = before
            .iter()
            .filter(|(name, ids)| differs(*name, ids))
            .map(|(&name, _)| name)
            .collect();
        builds
    }

    pub fn any_differ(&self) -> bool {
        !self.rebuilt.is_empty()
    }

    /// The location without what would differ between the profiles although the code is the same.
    pub fn comparable(&self, location: &Id<Location>, dictionary: &Dictionary) -> Id<Location> {
        let mut plain = location.functions_only();
        if let Some(module) = &location.module {
            let binary = self.name_of(module);
            for line in &mut plain.lines {
                let mut function = Function {
                    binary: Some(dictionary.text(binary)),
                    ..Function::clone(&line.function)
                };
                if let Some(offset) =
                    function.name.strip_prefix(module.file_name()).filter(|_| !function.named)
                {
                    let offset = if self.rebuilt.contains(binary) { "+0x…" } else { offset };
                    function.name = dictionary.text(&format!("{binary}{offset}"));
                }
                line.function = dictionary.intern(function);
            }
        }
        dictionary.intern(plain)
    }

    fn name_of<'b>(&self, module: &'b Module) -> &'b str
    where
        'a: 'b,
    {
        match self.renamed {
            Some([before, after]) if module.file_name() == before => after,
            _ => module.file_name(),
        }
    }
}

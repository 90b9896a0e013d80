//! Matches the code of two profiles, whose programs may have been built or named differently.
//!
//! Code with no symbol is called by its offset, as in `app+0x1a2b`. In another build the same offset
//! is other code. So unless both profiles are known to have one build of a file, all its unnamed
//! code is compared as a whole, as `app+0x…`.

use cairn_profile::pprof::Reader;
use cairn_profile::{Dictionary, Function, Id, Location, Module};
use foldhash::{HashMap, HashSet};

pub struct Builds<'a> {
    /// The names of the two programs, if they differ and neither profile has the other's.
    renamed: Option<[&'a str; 2]>,
    /// The files that both profiles have, but not in one known build.
    rebuilt: HashSet<&'a str>,
}

impl<'a> Builds<'a> {
    pub fn of(files: [&'a Reader<'_>; 2]) -> Self {
        let has = |side: usize, name| files[side].modules.iter().any(|it| it.file_name() == name);
        let [before, after] = files.map(|file| file.modules.first().map(|it| it.file_name()));
        let renamed =
            before.zip(after).filter(|&(before, after)| !has(1, before) && !has(0, after));
        let mut builds = Self { renamed: renamed.map(Into::into), rebuilt: HashSet::default() };
        let [before, after] = files.map(|file| {
            let mut ids = HashMap::<_, HashSet<_>>::default();
            for module in &file.modules {
                ids.entry(builds.name_of(module)).or_default().insert(&module.build_id);
            }
            ids
        });
        let differs = |name, ids: &HashSet<_>| {
            after.get(name).is_some_and(|other| other != ids || ids.contains(&None))
        };
        builds.rebuilt = before
            .iter()
            .filter(|(name, ids)| differs(*name, ids))
            .map(|(&name, _)| name)
            .collect();
        builds
    }

    /// The location without what would differ between the profiles although the code is the same.
    pub fn comparable(&self, location: &Id<Location>, dictionary: &Dictionary) -> Id<Location> {
        let mut plain = location.without_address();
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

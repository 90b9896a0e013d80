//! Checks that modules depend on each other in one direction only.
//!
//! - **No cycles.** Among the children of any module, at any depth, no chain of references leads
//!   back to its start. A child counts together with everything below it.
//! - **No use of a higher layer.** The layers are the agent's top-level modules, in the order in
//!   which `agent/src/lib.rs` declares them. Each may use only those after it.
//!
//! A module may use what its parent, or any module above it, *defines*: a folder's `mod.rs` holds
//! the types that its files share, and a large `impl` may be spread over those files. What the
//! parent only *re-exports* counts as a use of the module that defines it, so that
//! `use super::Thing` cannot hide a cycle between siblings.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::fs;

use anyhow::{Result, ensure};

use super::imports::{Crate, Reference};
use crate::paths;

/// For the children of one module: the first place at which each uses each other.
type Graph<'a> = BTreeMap<&'a str, BTreeMap<&'a str, &'a str>>;

pub fn check() -> Result<()> {
    let agent = paths::workspace().join("agent");
    let main = Crate::read(&agent.join("src"))?;
    let references = main.references();
    let mut faults = [upward_uses(main.top_level(), &references), cycles(&references)].concat();
    for folder in fs::read_dir(agent.join("crates"))? {
        faults.extend(cycles(&Crate::read(&folder?.path().join("src"))?.references()));
    }
    let faults = faults.join("\n").replace(&format!("{}/", paths::workspace().display()), "");
    ensure!(faults.is_empty(), "modules must depend on each other in one direction:\n{faults}");
    Ok(())
}

fn upward_uses(layers: &[String], references: &[Reference]) -> Vec<String> {
    let depth = |layer| layers.iter().position(|it| it == layer);
    let mut faults =
        Vec::from_iter(references.iter().filter_map(|Reference { from, to, place }| {
            let (user, used) = (from.first()?, to.first()?);
            (depth(used) < depth(user))
                .then(|| format!("{place}: {user} uses the higher layer {used}"))
        }));
    faults.dedup();
    faults
}

/// The shortest cycle through each module that is on one.
fn cycles(references: &[Reference]) -> Vec<String> {
    let mut graphs = BTreeMap::<&[String], Graph>::new();
    for Reference { from, to, place } in references {
        if let Some(fork) = from.iter().zip(to).position(|(user, used)| user != used) {
            let uses = graphs.entry(&from[..fork]).or_default().entry(&from[fork]).or_default();
            uses.entry(&to[fork]).or_insert(place);
        }
    }
    let mut faults = Vec::new();
    for (parent, graph) in &graphs {
        let mut reported = BTreeSet::new();
        for cycle in graph.keys().filter_map(|start| shortest_cycle(graph, start)) {
            if reported.insert(BTreeSet::from_iter(cycle.clone())) {
                let steps = cycle.windows(2).map(|pair| {
                    format!("\n    {}: {} uses {}", graph[pair[0]][pair[1]], pair[0], pair[1])
                });
                let parent = String::from_iter(parent.iter().map(|name| format!("::{name}")));
                faults.push(format!("a cycle in crate{parent}:{}", String::from_iter(steps)));
            }
        }
    }
    faults
}

/// Begins and ends with `start`.
fn shortest_cycle<'a>(graph: &Graph<'a>, start: &'a str) -> Option<Vec<&'a str>> {
    let (mut chains, mut reached) = (VecDeque::from([vec![start]]), BTreeSet::new());
    while let Some(chain) = chains.pop_front() {
        for &next in graph.get(chain.last()?).into_iter().flat_map(BTreeMap::keys) {
            let longer = [&chain[..], &[next]].concat();
            if next == start {
                return Some(longer);
            }
            chains.extend(reached.insert(next).then_some(longer));
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The cycles and the upward uses of a crate with these files.
    fn faults(files: &[(&str, &str)]) -> [String; 2] {
        let folder = tempfile::tempdir().unwrap();
        for (name, text) in files {
            let path = folder.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        let source = Crate::read(folder.path()).unwrap();
        let references = source.references();
        [cycles(&references), upward_uses(source.top_level(), &references)]
            .map(|faults| faults.join("\n").replace(&format!("{}/", folder.path().display()), ""))
    }

    /// Whether `b` closes a cycle with its sibling `a`, which uses it.
    fn closes_a_cycle(b: &str) -> bool {
        let parent = "mod a; mod b; pub use self::a::A as Renamed; use std::fs; pub struct Shared;";
        let files = [
            ("lib.rs", "mod top;"),
            ("top/mod.rs", parent),
            ("top/a.rs", "use super::b::B;"),
            ("top/b.rs", b),
        ];
        !faults(&files)[0].is_empty()
    }

    #[test]
    fn every_way_to_name_a_sibling_counts() {
        for b in [
            "use super::a::A;",
            "use super::a::*;",
            "use crate::top::{Shared, a::{self}};",
            "use super::Renamed;",
            "use crate::top; fn f() { top::a::f() }",
            "fn f() { use super::a::A; }",
            "fn f(_: Vec<super::a::A>) {}",
            "fn f() { println!(\"{}\", [crate::top::a::f()]) }",
            "macro_rules! m { () => { $crate::top::a::f() } }",
            "mod inner { use super::super::a::A; }",
            "#[cfg(not(test))] use super::a::A;",
        ] {
            assert!(closes_a_cycle(b), "{b}");
        }
    }

    #[test]
    fn tests_and_what_the_parent_defines_do_not_count() {
        for b in [
            "use super::Shared;",
            "use super::fs;",
            "use other::a::A; fn f(a: u8) -> u8 { a }",
            "/// See [`super::a::A`].\npub(in crate::top) struct B;",
            "#[cfg(test)] mod tests;",
            "#[cfg(any(test, fuzzing))] fn fuzz() { super::a::f() }",
            "impl B { #[cfg(test)] fn f() { super::a::f() } }",
        ] {
            assert!(!closes_a_cycle(b), "{b}");
        }
    }

    #[test]
    fn a_long_cycle_is_reported_once_with_each_step() {
        let [cycles, upward] = faults(&[
            ("lib.rs", "mod c; mod b; mod a;"),
            ("c.rs", "use crate::b::deep::B;"),
            ("b.rs", "mod deep;"),
            ("b/deep.rs", "\nuse crate::a::A;"),
            ("a.rs", "use crate::c::C;"),
        ]);
        let steps = "a.rs:1: a uses c\n    c.rs:1: c uses b\n    b/deep.rs:2: b uses a";
        assert_eq!(cycles, format!("a cycle in crate:\n    {steps}"));
        assert_eq!(upward, "a.rs:1: a uses the higher layer c");
    }

    #[test]
    fn a_higher_layer_is_out_of_reach_even_without_a_cycle() {
        let [cycles, upward] = faults(&[("lib.rs", "mod high {} mod low { use crate::high; }")]);
        assert_eq!((&*cycles, &*upward), ("", "lib.rs:1: low uses the higher layer high"));
    }
}

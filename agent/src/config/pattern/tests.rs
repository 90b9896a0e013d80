use std::fs::{self, File};
use std::process::Command;

use serde_json::json;

use super::*;

/// What patterns are put together from, which is mostly where the two dialects differ.
const TOKENS: &str = r"a a b K é 1 _ - - . , : & && ~~ -- < [ [ [ ] ] ] [^ ^ $ | ( ( ) ) (?: (?i) (?i:
    (?U) (?-s) (?ii) (?x) (?P<n> * + ? *? { } {2} {1,} {0,2} {,2} {02} {a} \w \W \d \D \s \S \b \B \A
    \z \< \> \- \_ \. \\ \] \Qa.\E \101 \0 \1 \x61 \x{e9} \u{e9} \pL \p{Lu} \P{^Lu} [:alpha:] [:^digit:] #";

const CHARACTERS: &str = "aaabAKké1٣_-.,:&~<[]{}2 \n\u{a0}\x0b";

type Groups = Option<Vec<String>>;

fn ask_go(patterns: &[String], texts: &[String]) -> Vec<Option<Vec<Groups>>> {
    let folder = tempfile::tempdir().unwrap();
    let (program, input) = (folder.path().join("oracle.go"), folder.path().join("input"));
    fs::write(&program, include_str!("oracle.go")).unwrap();
    fs::write(&input, json!({"Patterns": patterns, "Texts": texts}).to_string()).unwrap();
    let mut go = Command::new("go");
    let output = go.arg("run").arg(program).stdin(File::open(input).unwrap()).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    serde_json::from_slice(&output.stdout).unwrap()
}

fn groups(regex: &Regex, text: &str) -> Groups {
    let groups = regex.captures(text)?;
    Some(groups.iter().map(|group| group.map_or("", |it| it.as_str()).to_owned()).collect())
}

#[test]
fn a_pattern_means_what_it_means_to_go_and_else_what_it_means_to_the_regex_crate() {
    let mut random = fastrand::Rng::with_seed(15);
    let mut strings = |parts: Vec<&str>, count: usize, longest: usize| {
        Vec::from_iter((0..count).map(|_| {
            let length = random.usize(1..=longest);
            String::from_iter((0..length).map(|_| parts[random.usize(..parts.len())]))
        }))
    };
    let tokens = || Vec::from_iter(TOKENS.split_whitespace());
    let mut patterns = strings(tokens(), 3000, 5);
    patterns.extend(strings(tokens(), 1500, 4).iter().map(|members| format!("[{members}]+")));
    patterns.extend(strings(tokens(), 1500, 3).iter().map(|middle| format!("(.*?)({middle})(.*)")));
    patterns.extend([r"[\w-.]+", "[[]", "{a}", "[a&&b]", r"(\d+)\s\w", ""].map(String::from));
    let characters = Vec::from_iter(CHARACTERS.split_inclusive(|_| true));
    let mut texts = Vec::from_iter(characters.iter().map(|&it| it.to_owned()));
    texts.extend(strings(characters, 60, 4).into_iter().chain(["", "{a}"].map(String::from)));

    let (mut differences, mut matches, mut kept) = (Vec::new(), 0, 0);
    for (pattern, of_go) in patterns.iter().zip(ask_go(&patterns, &texts)) {
        let in_all = |regex: &Regex| Vec::from_iter(texts.iter().map(|text| groups(regex, text)));
        let of_crate = || anchored(pattern).ok().inspect(|_| kept += 1).as_ref().map(in_all);
        let Some(expected) = of_go.or_else(of_crate) else { continue };
        matches += expected.iter().flatten().count();
        if pattern.parse::<Pattern>().ok().map(|it| in_all(&it.regex)) != Some(expected) {
            differences.push(pattern);
        }
    }
    assert!(differences.is_empty(), "{differences:#?}");
    assert!(matches > 10_000 && kept > 50, "{matches} matches, and {kept} patterns not of Go");
}

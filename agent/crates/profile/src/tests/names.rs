use crate::fixtures::{frame, process, sample_of};
use crate::*;

/// A function `f`, from a source file and a binary.
fn f(source: &str, binary: &str) -> Id<Stack> {
    let file = Some(source.to_owned()).filter(|source| !source.is_empty());
    let frame = Frame { lines: vec![Line { file, ..Line::function("f") }], ..frame(binary, 1, "") };
    sample_of(process(1, "a"), vec![frame], 1).stack
}

fn texts(sides: &[&[Id<Stack>]]) -> Vec<String> {
    let stacks = sides.iter().zip(0..).flat_map(|(it, side)| it.iter().map(move |it| (side, it)));
    Names::of_sides(stacks).all.into_iter().map(|name| name.text).collect()
}

#[test]
fn functions_that_share_a_name_show_just_enough_to_be_told_apart() {
    let cases = [
        ([f("/s/orders.c", "/a"), f("/s/billing.c", "/a")], ["f (billing.c)", "f (orders.c)"]),
        ([f("/s/x/views.c", "/a"), f("/s/y/views.c", "/a")], ["f (x/views.c)", "f (y/views.c)"]),
        ([f("", "/bin/a"), f("", "/lib/b.so")], ["f (a)", "f (b.so)"]),
        ([f("/s/f.c", "/bin/a"), f("/s/f.c", "/bin/b")], ["f (a)", "f (b)"]),
    ];
    for (stacks, expected) in cases {
        assert_eq!(texts(&[&stacks]), expected);
    }
}

#[test]
fn an_address_with_no_line_belongs_to_the_same_function() {
    assert_eq!(texts(&[&[f("/s/a.c", "/a"), f("", "/a")]]), ["f"]);
}

#[test]
fn two_releases_match() {
    assert_eq!(texts(&[&[f("/v1/a.c", "/app-1")], &[f("/v2/a.c", "/app-2")]]), ["f"]);
    let before = [f("/v1/a.c", "/app-1"), f("/v1/b.c", "/app-1")];
    assert_eq!(texts(&[&before, &[f("/v2/b.c", "/app-2")]]), ["f (a.c)", "f (b.c)"]);
}

#[test]
fn two_releases_match_where_their_paths_are_needed_to_tell_functions_apart() {
    let release = |version: &str| {
        let (shared, library) = (format!("/r{version}/x/a.c"), format!("/lib-{version}/a.c"));
        [f(&shared, "/one"), f(&shared, "/two"), f(&library, "/one")]
    };
    assert_eq!(
        texts(&[&release("1"), &release("2")]),
        ["f (lib-2/a.c in one)", "f (x/a.c in one)", "f (x/a.c in two)"]
    );
}

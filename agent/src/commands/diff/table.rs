//! The functions that changed the most, as plain text or as Markdown.

use cairn_profile::text::{columns, shortened};

use super::changes::{Change, Changes, Figure};
use super::comparison::Comparison;

const HEAD: [&str; 8] =
    ["SELF A", "SELF B", "CHANGE", "TOTAL A", "TOTAL B", "CHANGE", "OF A", "FUNCTION"];
const MAX_NAME_BYTES: usize = 1000;
const NOISE: &str = "~ marks a change that is within sampling noise.";

pub fn plain(comparison: &Comparison, changes: &Changes, lines: usize) -> String {
    let rows = changes.functions.iter().take(lines).map(|it| cells(it, comparison, changes));
    let table = columns(7, [HEAD.map(String::from).into()].into_iter().chain(rows).collect());
    let table = if changes.functions.is_empty() { "" } else { &table };
    let notes = notes(comparison, changes, lines).map(|note| note + "\n");
    format!("{}\n{table}{}", comparison.summary(), String::from_iter(notes))
}

pub fn markdown(comparison: &Comparison, changes: &Changes, lines: usize) -> String {
    let line = |cells: Vec<String>| format!("| {} |\n", cells.join(" | "));
    let mut text = escape(&comparison.summary()) + "\n";
    if !changes.functions.is_empty() {
        text += &format!("\n{}|{}---|\n", line(HEAD.map(String::from).into()), "--:|".repeat(7));
    }
    for change in changes.functions.iter().take(lines) {
        let cells = cells(change, comparison, changes).into_iter().map(|cell| escape(&cell));
        text += &line(
            cells.map(|it| if change.is_regression { format!("**{it}**") } else { it }).collect(),
        );
    }
    text.extend(notes(comparison, changes, lines).map(|note| format!("\n{}\n", escape(&note))));
    text
}

fn cells(change: &Change, comparison: &Comparison, changes: &Changes) -> Vec<String> {
    let kind = &comparison.kind;
    let figures = |figure: Figure| {
        let mark = if is_marked(figure) { "~" } else { "" };
        let [before, after] = figure.values.map(|value| kind.show(value));
        [before, after, format!("{mark}{}", kind.show_change(figure.change()))]
    };
    let share = Comparison::percent(change.figures(changes.order)[0].change(), comparison.totals());
    let figures = figures(change.own).into_iter().chain(figures(change.total));
    figures.chain([share, shortened(change.name, MAX_NAME_BYTES).into()]).collect()
}

fn is_marked(figure: Figure) -> bool {
    figure.change() != 0 && figure.is_noise()
}

fn notes(comparison: &Comparison, changes: &Changes, lines: usize) -> impl Iterator<Item = String> {
    let (functions, more) = (&changes.functions, changes.functions.len().saturating_sub(lines));
    let has_noise = functions.iter().take(lines).any(|it| is_marked(it.own) || is_marked(it.total));
    let notes = [
        functions.is_empty().then(|| "No function has changed.".to_owned()),
        (more > 0).then(|| format!("and {more} more; -n shows them")),
        has_noise.then(|| NOISE.to_owned()),
        changes.verdict(comparison),
    ];
    notes.into_iter().flatten()
}

/// A backslash keeps any ASCII punctuation from being markup.
fn escape(text: &str) -> String {
    let is_markup = |character: char| r"\`*_[]<>|~&!#@$:".contains(character);
    text.chars().flat_map(|it| is_markup(it).then_some('\\').into_iter().chain([it])).collect()
}

//! The ranking as text, for pipes and files.

use cairn_profile::text::columns;

use super::ranking::Grouping;
use super::view::{Content, View};

pub fn report(view: &View, lines: usize) -> String {
    let Content::Ranking(rows) = &view.content else {
        return String::new();
    };
    let grouping = view.query.grouping;
    let group = (grouping != Grouping::Node).then(|| grouping.name().to_uppercase());
    let head = ["SELF%", "SELF", "TOTAL%", "TOTAL"].map(String::from).into_iter().chain(group);
    let head = head.chain(["FILE", "FUNCTION"].map(String::from)).collect();
    let body = rows.iter().take(lines).map(|row| {
        let figures =
            |weight| [format!("{:.1}%", 100.0 * view.share(weight)), view.unit.show(weight)];
        let group = row.key.group.as_ref().map(|group| group.to_string());
        let function = &row.key.function;
        let file = if function.file.is_empty() { "-" } else { &function.file };
        let figures = figures(row.own).into_iter().chain(figures(row.total));
        figures.chain(group).chain([file.to_owned(), function.name.clone()]).collect()
    });
    let table = columns(4, [head].into_iter().chain(body).collect());
    format!("{}: {}\n{table}", view.heading, view.coverage().join(", "))
}

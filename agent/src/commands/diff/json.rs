//! Every function that has changed, for programs to read.

use serde_json::json;

use super::changes::{Changes, Figure};
use super::comparison::Comparison;

pub fn render(comparison: &Comparison, changes: &Changes) -> String {
    let number = |value: i128| value.clamp(i64::MIN.into(), i64::MAX.into()) as i64;
    let [before, after] = comparison.totals();
    let figure = |figure: Figure| {
        json!({
            "before": number(figure.values[0]),
            "after": number(figure.values[1]),
            "change": number(figure.change()),
            "percent": 100.0 * figure.change() as f64 / before.abs() as f64,
            "within_noise": figure.is_noise(),
        })
    };
    let functions = changes.functions.iter().map(|it| {
        json!({"name": it.name, "self": figure(it.own), "total": figure(it.total), "regression": it.is_regression})
    });
    let document = json!({
        "sample_type": comparison.kind.name,
        "unit": comparison.kind.unit,
        "before": {"file": comparison.files[0], "total": number(before)},
        "after": {"file": comparison.files[1], "total": number(after)},
        "fail_above": changes.limit,
        "regression": changes.regressions().next().is_some(),
        "functions": Vec::from_iter(functions),
    });
    format!("{document:#}\n")
}

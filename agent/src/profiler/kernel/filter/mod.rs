//! Compiles a tracepoint's filter, written as for perf's `--filter`, for the BPF programs.

mod glob;
mod syntax;
#[cfg(test)]
mod tests;

use bytemuck::Zeroable;
use cairn_ebpf::filter::{
    ACCEPT, EQUAL, FIELD_COMM, FIELD_CPU, FIELD_SIGNED, FIELD_TEXT, FIELD_TEXT_AT, FIELD_THREAD,
    FIELD_UNSIGNED, GREATER, LESS, MAX_PREDICATES, Predicate, REJECT, SHARES_A_BIT,
};

use syntax::{Comparison, Expression};

/// `format` is the tracepoint's file of that name. The predicates are for the indices from `first` on.
pub fn compile(filter: &str, format: &str, first: u32) -> Result<Vec<Predicate>, String> {
    let expression = syntax::parse(filter)?;
    if expression.comparisons() > MAX_PREDICATES as u32 {
        return Err(format!("it has over {MAX_PREDICATES} comparisons"));
    }
    let mut compiler = Compiler { fields: fields(format), first, predicates: Vec::new() };
    compiler.add(&expression, ACCEPT, REJECT)?;
    Ok(compiler.predicates)
}

struct Compiler<'a> {
    fields: Vec<(&'a str, Predicate)>,
    first: u32,
    predicates: Vec<Predicate>,
}

impl Compiler<'_> {
    fn add(&mut self, expression: &Expression, if_true: u32, if_false: u32) -> Result<(), String> {
        let next = self.first + self.predicates.len() as u32;
        match expression {
            Expression::Not(inner) => self.add(inner, if_false, if_true),
            Expression::And(left, right) => {
                self.add(left, next + left.comparisons(), if_false)?;
                self.add(right, if_true, if_false)
            }
            Expression::Or(left, right) => {
                self.add(left, if_true, next + left.comparisons())?;
                self.add(right, if_true, if_false)
            }
            Expression::Compare(comparison) => {
                let (predicate, is_negated) = self.predicate(comparison)?;
                let (if_true, if_false) =
                    if is_negated { (if_false, if_true) } else { (if_true, if_false) };
                self.predicates.push(Predicate { if_true, if_false, ..predicate });
                Ok(())
            }
        }
    }

    /// With whether it says the opposite of the comparison.
    fn predicate(&self, comparison: &Comparison) -> Result<(Predicate, bool), String> {
        let &Comparison { field: name, operator, value } = comparison;
        let Some(&(_, field)) = self.fields.iter().find(|(known, _)| *known == name) else {
            let names = Vec::from_iter(self.fields.iter().map(|&(name, _)| name)).join(", ");
            return Err(format!("there is no field {name}; the fields are {names}"));
        };
        let is_negated = matches!(operator, "!=" | "<=" | ">=");
        if matches!(field.field, FIELD_TEXT | FIELD_TEXT_AT | FIELD_COMM) {
            let glob = match operator {
                "==" | "!=" => glob::literal(value)?,
                "~" => glob::pattern(value)?,
                _ => return Err(format!("{name} is a text, and takes ==, != or ~")),
            };
            return Ok((Predicate { glob, ..field }, is_negated));
        }
        let comparison = match operator {
            "==" | "!=" => EQUAL,
            "<" | ">=" => LESS,
            ">" | "<=" => GREATER,
            "&" => SHARES_A_BIT,
            _ => return Err(format!("{name} is a number, and ~ is for texts")),
        };
        let value = number(value).ok_or(format!("{name} is a number, and {value:?} is none"))?;
        Ok((Predicate { comparison, value, ..field }, is_negated))
    }
}

/// As in C.
fn number(text: &str) -> Option<u64> {
    let digits = text.strip_prefix('-').unwrap_or(text);
    let magnitude = match digits.strip_prefix("0x") {
        Some(digits) => u64::from_str_radix(digits, 16),
        None => u64::from_str_radix(digits, if digits.starts_with('0') { 8 } else { 10 }),
    };
    magnitude.ok().map(|it| if text.starts_with('-') { it.wrapping_neg() } else { it })
}

/// Each is a line such as `field:char prev_comm[16]; offset:8; size:16; signed:0;`.
fn fields(format: &str) -> Vec<(&str, Predicate)> {
    let of = |field, offset, size| Predicate { field, offset, size, ..Predicate::zeroed() };
    let mut fields = Vec::from_iter(format.lines().filter_map(|line| {
        let mut parts = line.split(';').map(str::trim);
        let (kind, name) = parts.next()?.strip_prefix("field:")?.rsplit_once(' ')?;
        let mut number = |key| parts.next()?.strip_prefix(key)?.parse::<u32>().ok();
        let (offset, size, signed) = (number("offset:")?, number("size:")?, number("signed:")?);
        let field = match name.split_once('[') {
            _ if name == "common_pid" => FIELD_THREAD,
            // A program's record has something else in their place.
            _ if name.starts_with("common_") => return None,
            None if kind == "__data_loc char[]" => FIELD_TEXT_AT,
            Some(_) if kind == "char" => FIELD_TEXT,
            None if !kind.contains('[') && size <= 8 => {
                if signed == 1 {
                    FIELD_SIGNED
                } else {
                    FIELD_UNSIGNED
                }
            }
            _ => return None,
        };
        Some((name.split('[').next()?, of(field, offset, size)))
    }));
    for (name, field) in [("comm", of(FIELD_COMM, 0, 16)), ("cpu", of(FIELD_CPU, 0, 4))] {
        let is_free = fields.iter().all(|&(other, _)| other != name);
        fields.extend(is_free.then_some((name, field)));
    }
    fields.extend([("COMM", of(FIELD_COMM, 0, 16)), ("CPU", of(FIELD_CPU, 0, 4))]);
    fields
}

#[cfg(any(test, fuzzing))]
pub fn fuzz(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    let (filter, format) = text.split_once('\n').unwrap_or((&text, ""));
    let _ = compile(filter, format, 0);
}

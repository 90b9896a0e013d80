//! The flags of `cairn diff`.

use std::path::PathBuf;

use clap::Args;

use crate::commands::diff::{Format, Request};
use crate::commands::top::Order;

#[derive(Debug, Args)]
pub struct Diff {
    /// The pprof or folded file to compare with: before, or the good case
    #[arg(value_name = "A")]
    before: PathBuf,
    /// The pprof or folded file to look at: after, or the bad case
    #[arg(value_name = "B")]
    after: PathBuf,
    /// Write to this file in place of the table: .svg (a differential flame graph), .json or .md
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// What to write [default: by the file's name, or else a table]
    #[arg(long, ignore_case = true)]
    format: Option<Format>,
    /// Exit with 3 if a function has grown by more than this share of A's total, beyond sampling noise
    #[arg(long, value_name = "PERCENT", value_parser = percent)]
    fail_above: Option<f64>,
    /// The sample type to compare, such as samples or alloc_space [default: A's own]
    #[arg(short = 't', long, value_name = "NAME")]
    sample_type: Option<String>,
    /// Scale A to the total of B, to compare shares and not amounts
    #[arg(long)]
    normalize: bool,
    /// The figure whose change to rank by
    #[arg(long, value_name = "FIGURE", default_value = "self")]
    sort: Order,
    /// The rows of the table
    #[arg(short = 'n', long, value_name = "N", default_value = "30")]
    lines: usize,
}

impl Diff {
    pub fn request(self) -> Request {
        let Self { before, after, output, format, fail_above, sample_type, normalize, sort, lines } =
            self;
        Request {
            before,
            after,
            output,
            format,
            sample_type,
            normalize,
            order: sort,
            lines,
            fail_above,
        }
    }
}

fn percent(text: &str) -> Result<f64, String> {
    let number = text.trim().trim_end_matches('%').parse().ok();
    number
        .filter(|it| (0.0..1e6).contains(it))
        .ok_or_else(|| "expected a percentage such as 5".into())
}

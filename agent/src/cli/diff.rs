//! The flags of `cairn diff`.

use std::path::PathBuf;

use clap::Args;

use crate::commands::diff::Request;
use crate::commands::top::Order;

#[derive(Debug, Args)]
pub struct Diff {
    /// The pprof file to compare with: before, or the good case
    #[arg(value_name = "A")]
    before: PathBuf,
    /// The pprof file to look at: after, or the bad case
    #[arg(value_name = "B")]
    after: PathBuf,
    /// Write a differential flame graph to this .svg file, in place of the table
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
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
        let Self { before, after, output, sample_type, normalize, sort, lines } = self;
        Request { before, after, output, sample_type, normalize, order: sort, lines }
    }
}

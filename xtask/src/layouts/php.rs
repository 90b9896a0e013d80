//! The table of PHP's fields, by each version's name and the date of its API.

use anyhow::{Context, Result, ensure};

use super::Source::{self, Conda, Debian};
use crate::tools::runtimes::PHP;

const SOURCES: [Source; 6] = [
    Conda("7.4"),
    Conda("8.0"),
    Conda("8.1"),
    Debian("bookworm", "php8.2-dev"),
    Debian("trixie", "php8.4-dev"),
    Conda("8.5"),
];

pub fn run() -> Result<()> {
    // Neither has 8.3.
    let mut outputs =
        vec![super::probe_bindings("php", "8.3", "ext-php-rs@0.13.1", "docsrs_bindings.rs")?];
    for source in SOURCES {
        let root = source.headers(&PHP, "zend_compile.h")?.with_file_name("");
        let headers = ["", "main", "Zend", "TSRM"].map(|it| root.join(it));
        let fields = super::probe("php", &headers, &[])?;
        let with_threads = super::probe("php", &headers, &["-DZTS=1", "-DPTHREADS=1"])?;
        ensure!(fields == with_threads, "threads change the fields:\n{fields}\n{with_threads}");
        outputs.push(fields);
    }
    outputs.sort();
    let row =
        |output: &String| output.split_once('\n').map(|(key, fields)| (key.into(), fields.into()));
    let rows: Vec<_> =
        outputs.iter().map(row).collect::<Option<_>>().context("a probe is silent")?;
    super::write("php", "(&str, u32)", &rows)
}

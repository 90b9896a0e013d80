//! Builds one workload for a test in a guest, where compilers are slow. The argument is the folder
//! to build in. The request comes on the standard input, and the answer goes to the standard output.

use std::{env, io};

use anyhow::{Context, Result};
use cairn_tests::workload::Workload;

fn main() -> Result<()> {
    let request = io::stdin().lines().next().context("no request")??;
    let target = env::args_os().nth(1).context("no target folder")?;
    println!("{}", Workload::from_request(&request)?.build_in(target.as_ref())?);
    Ok(())
}

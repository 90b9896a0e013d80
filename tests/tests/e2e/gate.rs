//! `cairn diff` as a gate, with the flags of the manual's recipe.

use anyhow::{Result, ensure};
use cairn_tests::record::cairn;
use cairn_tests::sandbox::Sandbox;
use cairn_tests::workload::Workload;

/// Of so many pairs, how many fail with no change, and how many when a fifth takes twice as long.
fn failures(pairs: u32) -> Result<[u32; 2]> {
    let (sandbox, shop, cairn) = (Sandbox::new()?, Workload::new("shop.c").build()?, cairn()?);
    let record = |file, render| {
        let command = [&shop, "parse", "500", "render", render, "settle", "300"];
        sandbox.run(&[&[&cairn, "record", "-F", "997", "-o", file, "--"], &command[..]].concat())
    };
    let mut failures = [0; 2];
    for _ in 0..pairs {
        record("base.pb.gz", "200")?;
        for ((file, render), failures) in
            [("same.pb.gz", "200"), ("slower.folded", "400")].iter().zip(&mut failures)
        {
            record(file, render)?;
            let flags = ["--normalize", "--fail-above", "5", "-o", "diff.md"];
            let mut diff =
                sandbox.spawn(&[&[&cairn, "diff", "base.pb.gz", file], &flags[..]].concat())?;
            let (status, said) = (diff.wait()?.code(), diff.stderr()?);
            ensure!(
                status == Some(0) || status == Some(3) && said.contains("Regression: "),
                "{status:?}: {said}"
            );
            ensure!(
                status == Some(0) || *render == "200" || said.contains("render_receipt"),
                "{said}"
            );
            *failures += u32::from(status == Some(3));
        }
    }
    eprintln!(
        "of {pairs} pairs, {} failed with no change, and {} with one",
        failures[0], failures[1]
    );
    Ok(failures)
}

#[test]
fn it_fails_a_slower_function_and_passes_the_same_program() -> Result<()> {
    ensure!(failures(1)? == [0, 1]);
    Ok(())
}

#[test]
#[ignore = "takes four minutes; run `cargo xtask compare gate`"]
fn it_errs_at_most_once_in_50_pairs() -> Result<()> {
    ensure!(matches!(failures(50)?, [0 | 1, 50]));
    Ok(())
}

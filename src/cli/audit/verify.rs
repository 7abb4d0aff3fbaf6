//! `mcpbay audit verify`

use std::{
    io::{self, Write},
    process::ExitCode,
};

use anyhow::Result;

use super::progress;
use crate::audit::{Index, Verdict};

pub async fn run(index: &Index) -> Result<ExitCode> {
    let Verdict { segments, records, torn, faults } = index.verify(progress("Verifying")).await?;
    for segment in torn {
        eprintln!("{segment}: the last line is unfinished, as a crash may leave it");
    }
    let mut out = io::stdout().lock();
    if faults.is_empty() {
        writeln!(out, "The audit log is intact. Records: {records}; segments: {segments}.")?;
        return Ok(ExitCode::SUCCESS);
    }
    // A closed pipe must not turn this into a success.
    let _ = faults.iter().try_for_each(|(segment, fault)| writeln!(out, "{segment}: {fault}"));
    Ok(ExitCode::FAILURE)
}

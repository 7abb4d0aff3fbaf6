//! `mcpbay audit verify`

use std::{
    io::{self, Write},
    process::ExitCode,
};

use anyhow::Result;

use super::progress;
use crate::{
    audit::{Index, VerifyReport},
    cli::terminal::escape,
};

pub(crate) async fn run(index: &Index) -> Result<ExitCode> {
    let local = index.verify(progress("Verifying")).await?;
    let is_intact = match index.verify_copy(progress("Verifying the store")).await? {
        None => report("The audit log", "", local),
        Some(copy) => {
            report("The audit log of all replicas, in the store,", " in the store", copy)
                & report("This machine's journal", " on this machine", local)
        }
    };
    Ok(if is_intact { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// Prints the result of a verification, and returns whether the log is intact.
fn report(what: &str, place: &str, verified: VerifyReport) -> bool {
    let VerifyReport { segments, records, torn, faults, adopted, last_adoption, index_error } =
        verified;
    if let Some(error) = index_error {
        eprintln!("The journal was checked without the index: {}", escape(&format!("{error:#}")));
    }
    for (segment, _) in adopted.iter().filter(|(_, was_checked)| !**was_checked) {
        eprintln!(
            "{segment}: its key was lost, so it is only known to be unchanged since the repair"
        );
    }
    for segment in torn {
        eprintln!("{segment}: the last line is unfinished, as a crash may leave it");
    }
    // A closed pipe must not change the exit code.
    let mut out = io::stdout().lock();
    let _ = if faults.is_empty() {
        writeln!(out, "{what} is intact. Records: {records}; segments: {segments}.")
    } else {
        faults.iter().try_for_each(|(segment, fault)| writeln!(out, "{segment}{place}: {fault}"))
    };
    if let Some(time) = last_adoption {
        let _ = writeln!(
            out,
            "Segments that count only because `mcpbay key repair` adopted them, last at \
             {time:.0}: {}.",
            adopted.len()
        );
    }
    faults.is_empty()
}

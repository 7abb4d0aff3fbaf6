//! Showing untrusted text on a terminal, and asking for confirmation.

use std::io::{self, Write};

use crate::escape::readable;

/// Escapes the control characters that a terminal would act on. Line breaks and tabs stay.
pub(crate) fn escape(text: &str) -> String {
    readable(&text.replace("\r\n", "\n"), &['\n', '\t']).into_owned()
}

/// Like [`escape`], but indents each line after the first, so that none looks like our own output.
pub(crate) fn escape_indented(text: &str) -> String {
    escape(text).replace('\n', "\n    ")
}

/// Prints an escaped message on stderr.
pub(crate) fn notify(message: &str) {
    eprintln!("{}", escape(message));
}

/// Prints a message on stderr with [`escape_indented`].
pub(crate) fn notify_indented(message: &str) {
    eprintln!("{}", escape_indented(message));
}

/// Prints a line on stdout with [`escape_indented`].
pub(crate) fn print_indented(line: &str) -> io::Result<()> {
    writeln!(io::stdout(), "{}", escape_indented(line))
}

/// Asks a yes-or-no question. The default answer is no.
pub(crate) async fn confirm(question: &str) -> anyhow::Result<bool> {
    eprint!("{question} [y/N] ");
    let read = || io::stdin().lines().next().transpose();
    let answer = tokio::task::spawn_blocking(read).await??;
    Ok(answer.is_some_and(|answer| matches!(answer.trim().to_lowercase().as_str(), "y" | "yes")))
}

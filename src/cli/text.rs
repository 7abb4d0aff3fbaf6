//! Outside text on a terminal.

/// Keeps lines and tabs, and spells out what a terminal would take as a command.
pub fn harmless(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for c in text.replace("\r\n", "\n").chars() {
        if c.is_control() && !matches!(c, '\n' | '\t') {
            shown.extend(c.escape_default());
        } else {
            shown.push(c);
        }
    }
    shown
}

/// Like [`harmless`], with each line after the first indented so that none can pass for ours.
pub fn indented(text: &str) -> String {
    harmless(text).replace('\n', "\n    ")
}

/// Asks a question at the terminal, to which the answer is no by default.
pub async fn confirm(question: &str) -> anyhow::Result<bool> {
    eprint!("{question} [y/N] ");
    let read = || std::io::stdin().lines().next().transpose();
    let answer = tokio::task::spawn_blocking(read).await??;
    Ok(answer.is_some_and(|answer| matches!(answer.trim().to_lowercase().as_str(), "y" | "yes")))
}

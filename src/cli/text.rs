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

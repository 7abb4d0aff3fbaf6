//! Helpers that format readings as text.

use std::{
    ffi::OsStr,
    fmt::{self, Display, Formatter},
};

use schemars::JsonSchema;
use serde::Serialize;

use crate::escape::readable;

pub(crate) const NOT_AVAILABLE: &str = "not available";

// Text from outside the gateway, which is escaped when it is displayed.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema)]
pub(crate) struct Label(String);

impl Label {
    /// Wraps text that someone else chose, such as a process name or a mount point.
    pub(crate) fn new(text: impl AsRef<OsStr>) -> Self {
        Self(text.as_ref().to_string_lossy().into_owned())
    }
}

/// Escapes line breaks and control characters, so that a name cannot pose as a line of the report.
impl Display for Label {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        f.write_str(&readable(&self.0, &[]))
    }
}

/// Displays a value, or "not available".
pub(crate) fn reading(value: &Option<impl Display>) -> impl Display {
    with_unit(value, "")
}

/// Displays a value followed by its unit, or "not available".
pub(crate) fn with_unit(value: &Option<impl Display>, unit: &str) -> impl Display {
    fmt::from_fn(move |f| match value {
        Some(value) => write!(f, "{value}{unit}"),
        None => f.write_str(NOT_AVAILABLE),
    })
}

/// Writes a heading and one item per line. Without items, it writes the heading and `if_empty`.
pub(crate) fn list(
    f: &mut Formatter,
    heading: &str,
    items: &[impl Display],
    if_empty: &str,
) -> fmt::Result {
    if items.is_empty() {
        return writeln!(f, "{heading}: {if_empty}");
    }
    writeln!(f, "{heading}:")?;
    items.iter().try_for_each(|item| writeln!(f, "- {item}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_label_stays_on_its_line_and_keeps_its_script() {
        let label = Label::new("D:\\数据\n- \u{1b}[2J\u{2028}");
        assert_eq!(label.to_string(), r"D:\数据\n- \u{1b}[2J\u{2028}");
    }
}

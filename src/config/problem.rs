//! Mistakes in the config, each with its line number and a fix.
//!
//! The line itself is never quoted, because it may contain a secret.

use std::{
    fmt::{self, Display},
    path::{Path, PathBuf},
};

/// The path and the text of a config file.
#[derive(Clone, Debug, PartialEq)]
pub struct Source {
    pub path: PathBuf,
    pub text: String,
}

impl Source {
    pub fn folder(&self) -> &Path {
        self.path.parent().unwrap_or(Path::new(""))
    }

    /// The number of the line that holds the byte at `offset`.
    pub fn line(&self, offset: usize) -> usize {
        1 + self.text.bytes().take(offset).filter(|&byte| byte == b'\n').count()
    }

    /// Creates a problem on the line of `offset`. An empty `fix` means that there is no advice.
    pub fn problem(&self, offset: usize, what: impl Display, fix: impl Display) -> Problem {
        let fix = Some(fix.to_string()).filter(|fix| !fix.is_empty());
        Problem { line: Some(self.line(offset)), fix, ..Problem::in_file(&self.path, what) }
    }
}

/// One mistake in the config.
#[derive(Clone, Debug, PartialEq)]
pub struct Problem {
    path: PathBuf,
    pub(super) line: Option<usize>,
    pub what: String,
    fix: Option<String>,
}

impl Problem {
    /// Creates a problem that concerns the whole file, and so has no line.
    pub fn in_file(path: &Path, what: impl Display) -> Self {
        Self { path: path.to_owned(), line: None, what: what.to_string(), fix: None }
    }
}

impl Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.path.display())?;
        self.line.map_or(Ok(()), |line| write!(f, ":{line}"))?;
        write!(f, ": {}", self.what)?;
        self.fix.as_ref().map_or(Ok(()), |fix| write!(f, "\n  fix: {fix}"))
    }
}

/// The error for a config that cannot be used, with all of its mistakes.
#[derive(Clone, Debug, thiserror::Error)]
pub struct Problems(pub Vec<Problem>);

impl Display for Problems {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the config cannot be used")?;
        self.0.iter().try_for_each(|problem| write!(f, "\n{problem}"))
    }
}

/// What is wrong with a table, as the end of a sentence about the table, and how to fix it.
pub(crate) type Mistake = (&'static str, &'static str);

/// Returns `text` if it looks like a name, and `…` otherwise. A typing mistake can put a secret
/// where a name belongs, and messages go to the log, the audit log and the model.
pub(super) fn safe_to_quote(text: &str) -> &str {
    let is_word = |word: &str| {
        let capitals = word.chars().skip(1).filter(char::is_ascii_uppercase).count();
        let digits = word.chars().filter(char::is_ascii_digit).count();
        word.chars().all(char::is_alphanumeric)
            && word.len() <= 20
            && (digits <= 1 || word.len() <= 4 || word == "sha256")
            && (capitals <= 2 || capitals + digits + 1 >= word.len())
    };
    if text.len() <= 40 && text.split(['_', '-', '.']).all(is_word) { text } else { "…" }
}

/// Returns a suggestion to append to the message that `typed` does not exist. The result is empty
/// if no candidate is similar.
pub(crate) fn did_you_mean<'c>(
    typed: &str,
    candidates: impl IntoIterator<Item = &'c str>,
) -> String {
    let near = near_miss(typed, candidates).filter(|near| *near != typed);
    near.map(|near| format!("; did you mean `{near}`?")).unwrap_or_default()
}

/// Returns the candidate that is most similar to `typed`, if any is similar enough.
pub(crate) fn near_miss<'c>(
    typed: &str,
    candidates: impl IntoIterator<Item = &'c str>,
) -> Option<&'c str> {
    let typed = typed.to_lowercase();
    let scored = |candidate: &'c str| {
        let lower = candidate.to_lowercase();
        let lacks_prefix = lower.split_once("__").is_some_and(|(_, own)| own == typed);
        (if lacks_prefix { 1.0 } else { strsim::jaro_winkler(&typed, &lower) }, candidate)
    };
    let close = candidates.into_iter().map(scored).filter(|(score, _)| *score > 0.8);
    close.max_by(|left, right| left.0.total_cmp(&right.0)).map(|(_, candidate)| candidate)
}

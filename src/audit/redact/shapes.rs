//! Credentials that can be told by their shape, or by the words before them.

use std::{ops::Range, sync::LazyLock};

use regex::bytes::{Regex, RegexBuilder};

use crate::config::secret_name_pattern;

/// Where a shape has a group, only that is secret. Each is open-ended, so that it still matches a
/// credential that runs past the text at hand.
const SHAPES: &[&str] = &[
    // The gateway's own
    r"\bmcpbay_[\w-]{32,}",
    // OpenAI, Anthropic, Stripe
    r"\b(?:sk-[\w-]{16,}|[sr]k_(?:live|test)_\w{8,}|whsec_\w{8,})",
    // GitHub, GitLab, npm, PyPI, Hugging Face
    r"\b(?:gh[opsur]_|github_pat_|glpat-|pypi-AgE)[\w-]{16,}",
    r"\b(?:npm|hf)_[[:alnum:]]{30,}",
    // Slack
    r"\b(?:xox[a-z]|xapp)-[\w-]{8,}",
    r"hooks\.slack\.com/services/([\w/]+)",
    // AWS, Google
    r"\bA[KS]IA[A-Z0-9]{16,}",
    r"\b(?:AIza|ya29\.|GOCSPX-)[\w.-]{16,}",
    // JSON Web Tokens
    r"\beyJ[\w-]{8,}\.[\w.-]*",
    r"-----BEGIN [A-Z ]*PRIVATE KEY[A-Z ]*-----(?:[^-]|-[^-])*",
    r"\b[Bb]earer +([\w.~+/=-]{8,})",
    // In a URL: a password, a token in place of the user, a signature.
    r#"://[^\s/:"]*:([^\s/"]+)@"#,
    r"://([\w.~%-]{16,})@",
    r"[?&](?i:sig|[\w-]*signature)=([\w.~%+/=-]+)",
];

/// In quotes, or else up to whatever ends a value in a URL, a header or a command.
const VALUE: &str =
    r#"(?:\\?"((?:[^"\\]|\\[^"])+)|'([^']+)|(?:(?i:basic|bearer|token) +)?([^\s"'&]+))"#;

static CREDENTIALS: LazyLock<Regex> = LazyLock::new(|| {
    let name = secret_name_pattern();
    any_shape_or(&format!(
        r#"(?i:cookie): *([^\r\n"']+)|(?:{name}\\?["']?[ \t]*(?:[:=]|：)[ \t]*|--[\w-]*{name} +){VALUE}"#
    ))
});

/// Escapes, and characters that may need one, hide things from a search of JSON as it is written.
static SUSPECTS: LazyLock<Regex> =
    LazyLock::new(|| any_shape_or(&format!(r"[\\\x7f-\xff]|{}", secret_name_pattern())));

fn any_shape_or(other: &str) -> Regex {
    let pattern = format!("{}|{other}", SHAPES.join("|"));
    RegexBuilder::new(&pattern).unicode(false).build().expect("a valid pattern")
}

/// False if `text`, be it JSON or plain, certainly has neither a credential nor a secret's name.
pub fn needs_a_closer_look(text: &[u8]) -> bool {
    SUSPECTS.is_match(text)
}

pub fn find(text: &[u8], found: &mut Vec<Range<usize>>) {
    if needs_a_closer_look(text) {
        let secrets = CREDENTIALS.captures_iter(text).filter_map(|hit| hit.iter().flatten().last());
        found.extend(secrets.map(|secret| secret.range()));
    }
}

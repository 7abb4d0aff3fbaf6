//! Recognizes names that suggest a credential, such as `API_KEY`.

/// Words that mark a name as secret wherever they occur in it. In these words and in `AT_THE_END`,
/// `_` matches any separator or the start of the name.
const ANYWHERE: [&str; 13] = [
    "secret",
    "password",
    "passwd",
    "passphrase",
    "credential",
    "authorization",
    "cookie",
    "apikey",
    "api_key",
    "密码",
    "密钥",
    "秘钥",
    "令牌",
];
/// Words that mark a name as secret only at its end.
const AT_THE_END: [&str; 9] =
    ["token", "_key", "accesskey", "privatekey", "_pass", "_pwd", "_auth", "_pat", "_jwt"];

/// Whether a variable, header, flag or argument of this name is likely to hold a credential.
pub(crate) fn looks_secret(name: &str) -> bool {
    let name = format!("_{}", name.to_lowercase().replace(['-', '.', ' '], "_"));
    ANYWHERE.iter().any(|word| name.contains(word))
        || AT_THE_END.iter().any(|end| name.ends_with(end))
}

/// Returns a regular expression that finds the secret word of such a name within text.
pub(crate) fn secret_name_pattern() -> String {
    let (anywhere, at_the_end) = (ANYWHERE.join("|").replace('_', "[_. -]"), AT_THE_END.join("|"));
    format!(r"(?i:(?:{anywhere})[\w.-]*|(?:{})\b)", at_the_end.replace('_', r"(?:\b|_)"))
}

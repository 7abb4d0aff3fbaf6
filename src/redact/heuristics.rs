//! Heuristics that recognize unknown credentials by their format or by the words before them.

use std::{
    ops::Range,
    sync::{LazyLock, OnceLock},
};

use regex::bytes::{Regex, RegexBuilder};

use crate::config::{looks_secret, secret_name_pattern};

/// Patterns for tokens, and for credentials in URLs. In all the lists here, the secret is the last
/// group that takes part in a match, or the whole match if there is no such group.
const TOKENS: &[&str] = &[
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
    // A password in a URL. Digits after the colon may be a port, as in
    // `https://host:8443#ann@corp`.
    r#"://[^\s/:"?#\[]*:(\d+|\d*[^\d\s/"?#][^\s/"]*)@"#,
    r#"://[^\s/:"?#\[@]*:((?:\d*[^\d\s/"?#${<]|[/?#])[^\s"@]*)@"#,
    r#"\b(?:postgres|mysql|mariadb|mongodb|redis|amqp)[\w+]*://[\w-]*:(\d+[/?#][^\s"@=]*)@"#,
    // The digits are a password unless a host name comes before them. The empty group masks
    // nothing.
    r#"://localhost:\d+()[?#][^\s/"]*@"#,
    r#"://[\w%+-]*:(\d+[?#][^\s/"]*)@"#,
    // A token in place of the user, and a signature.
    r"://([\w.~%-]{16,})@",
    r"[?&](?i:sig|[\w-]*signature)=([\w.~%+/=-]+)",
    // Go's MySQL driver, and Oracle's.
    r#":([^\s:"]+)@(?:tcp|unix)\("#,
    r#"jdbc:oracle:\w+:\w+/([^\s"@]+)@"#,
];

/// Patterns for credentials that follow a name. `<NAME>` is any name that looks secret, and
/// `<STRONG>` is a name that ordinary text rarely uses with another meaning.
const NAMED: &[&str] = &[
    r#"(?i:cookie): *([^\s"'](?:[^\s"']|<SPACE>)*)"#,
    r#"(?i:authorization): *(?i:digest|oauth|aws4\S*) +((?:=\\?"(?:[^\s"][^\r\n"]*)?"|,\s*|[^\s"'])+)"#,
    r#"(?i:authorization): *(?:[\w-]+ +)?([^\s"']+)"#,
    // A name and a value side by side, as in Kubernetes and .NET.
    r#"(?i:name|key)\\?["']?\s*[:=]\s*\\?["']?[\w.:-]*<STRONG>\\?["']?,?\s+\\?["']?(?i:value)\\?["']?\s*[:=]\s*<VALUE>"#,
    // XML
    r"<[\w:.-]*<STRONG>(?:\s[^<>]*)?>\s*(?:<!\[CDATA\[((?s).*?)\]\]>|([^<\s][^<]*)</)",
    r#"(?i:name|key)=["'][\w.:-]*<STRONG>["']>([^<]+)</"#,
    r"<STRONG></(?:name|key)>\s*<(?:value|string)>([^<]+)",
    // YAML: a block, and plain text, which may have spaces in it.
    r"<STRONG>: +[|>][+-]?\r?\n[ \t]+([^\r\n]+(?:\r?\n[ \t]+[^\r\n:]+(?mR:$))*)",
    r#"(?m:^)[ \t-]*[\w.-]*<PASSWORD>: +([^\s"'\\|>&](?:[^\s;]|;+[^\s;]|<SPACE>)*)"#,
    r#"<PASSWORD>: +([^\s"'\\|&](?:[^\s"',;}]|[,;}][^\s"']|<SPACE>)*)"#,
    // Connection strings
    r#";(?i:password|pwd)=(?:\{((?:[^}]|\}\})+)|([^;\r\n"']+))"#,
    r#"<NAME>\\?["']?\]?[ \t]*(?:=>|:=|[:=]|：)[ \t]*<VALUE>"#,
    r#"<NAME>=(:[^\s"'&]+)"#,
    r"--[\w-]*<NAME> +<VALUE>",
    r"(?:^|\s)-(?i:password|passwd|storepass|keypass|token) +<VALUE>",
    // SQL, and calls such as `setPassword("…")`.
    r"(?:\b(?i:with|encrypted) +<PASSWORD> +|<PASSWORD>\s*\(\s*)[NE]?<QUOTED>",
    r"(?i:set password for) \S+ *= *(?i:password\()?<QUOTED>",
    // Settings that take no `=`.
    r"\b(?:ENV|setenv|set|export) +[\w.:/-]*[_.:]\w*<STRONG> +<VALUE>",
    r"\blogin +\S+\s+password +(\S+)",
    // In a sentence, only a word with a digit counts as the password.
    r#"(?i:password is):? +(?:<QUOTED>|([^\s"']*\d[^\s"']*))"#,
];

/// Patterns for passwords in commands, as pairs of the program names and what follows the name.
/// `<ARGS>` is any other arguments.
const COMMANDS: &[(&str, &str)] = &[
    (
        "curl|https?|xh",
        r#"<ARGS> (?:-[a-zA-Z]*[uUa]|--user|--proxy-user)[ =]?(?:"[^":]*:([^"]+)|'[^':]*:([^']+)|[^\s:]*:(\S+))"#,
    ),
    (r"mysql\w*|mariadb[\w-]*|7za?|unrar|rar", "<ARGS> -p<WORD>"),
    ("sshpass", r"(?: -[^p]\S*)* -p *<WORD>"),
    (
        r"(?:docker|podman|buildah|skopeo|registry|az|oc|cf) login|mongo(?:sh|dump|restore|export|import)?",
        "<ARGS> -p *<WORD>",
    ),
    ("redis-cli|valkey-cli", "<ARGS> -a +<WORD>"),
    ("redis-cli|valkey-cli", r#"<ARGS> (?i:auth) +(?:<QUOTED>|([^\s"';]+(?: +[^\s"';|&<>]+)?))"#),
    ("(?i:net user)", r#" +\S+ +(?:<QUOTED>|([^\s"'/*;|&<>][^\s"']*))"#),
    ("(?i:ConvertTo-SecureString)", r"(?: +-\w+)* +<WORD>"),
    ("requirepass|masterauth", " +<WORD>"),
    ("sqlcmd|bcp|zip|unzip|ipmitool|mosquitto_[ps]ub", "<ARGS> -P *<WORD>"),
    ("ldap(?:search|add|modify|delete|whoami)", "<ARGS> -w *<WORD>"),
    ("smbclient|rpcclient", r"<ARGS> -U *[^\s%]+%(\S+)"),
    ("openssl", "<ARGS> -k +<WORD>"),
    ("htpasswd", r" -\w*b\w*(?: [^\s;|&]+){1,2} <WORD>"),
    ("sqlplus|expdp|impdp", r"(?: -\w+)* \w+/([^\s@]+)"),
    (
        "echo|printf",
        r"(?: -[neE]+)* <WORD> *\| *(?:sudo -S|(?:sudo )?chpasswd|[^|\r\n]*--(?:password-)?stdin)",
    ),
    (
        r"(?i:(?:create|alter) (?:user|role|group)|grant)",
        r"\s[^;]*?(?i:identified\s+(?:with\s+\S+\s+)?(?:by|as)\s+(?:password\s+)?<WORD>|password\s+[NE]?<QUOTED>)",
    ),
];

/// What the placeholders in those lists stand for. Each may use the ones after it, and [`quoted`].
const PLACEHOLDERS: &[(&str, &str)] = &[
    // Without quotes, `&` ends a value only where another `name=` or `&` follows.
    (
        "<VALUE>",
        r#"(?:<QUOTED>|(?:(?i:basic|bearer|token) +)?((?:[=;]*[^\s"'&;=:](?:;*[^\s"'&;])*|&[^\s"'&;=]+)(?:&[^\s"'&;=]+)*)(?:$|[\s"'&;]))"#,
    ),
    // Spaces and the start of the next word, unless another command begins there.
    ("<SPACE>", r#"[ \t]+(?:[^\s"';&|}]|&[^\s&])"#),
    ("<WORD>", r#"(?:<QUOTED>|([^\s"'-][^\s"']*))"#),
    ("<ARGS>", r#"(?:\.exe)?(?: +(?:\\\r?\n|"[^"]*"|'[^']*'|[^\s;|&])+)*? *"#),
    (
        "<STRONG>",
        r"(?:<PASSWORD>|(?i:secret|token|credentials?|(?:api|access|private|secret)[_.-]?key))",
    ),
    ("<PASSWORD>", r"(?i:passw(?:or)?d|passphrase|_pass|_pwd|_secret)"),
];

/// One list of patterns. It is compiled only when a text first contains one of its keywords, and is
/// run only on such texts.
struct PatternList {
    keywords: Regex,
    list: fn() -> String,
    regex: OnceLock<Regex>,
}

static LISTS: LazyLock<[PatternList; 3]> = LazyLock::new(|| {
    let lists: [fn() -> String; 3] = [|| TOKENS.join("|"), || NAMED.join("|"), commands];
    let keywords = keywords();
    std::array::from_fn(|n| PatternList {
        keywords: compile(&keywords[n]),
        list: lists[n],
        regex: OnceLock::new(),
    })
});

static ANY_KEYWORD: LazyLock<Regex> = LazyLock::new(|| compile(&keywords().join("|")));

/// Returns, for each list, a cheap pattern that matches wherever the list could match.
fn keywords() -> [String; 3] {
    let programs: Vec<_> = COMMANDS.iter().map(|(programs, _)| *programs).collect();
    [
        TOKENS.join("|"),
        "<NAME>|(?i:(?:store|key)pass|secretkey)".into(),
        format!(r#"\b(?:{})[\s".]"#, programs.join("|")),
    ]
}

fn commands() -> String {
    let each = COMMANDS.iter().map(|(programs, rest)| format!(r"\b(?:{programs}){rest}"));
    each.collect::<Vec<_>>().join("|")
}

/// Returns the pattern for a value in quotes. In `echo "password: " && ls`, the quote ends a string
/// and does not begin one. So a value cannot begin with a command separator, and an unclosed value
/// ends at one.
fn quoted() -> String {
    let kinds =
        [(r#"\\""#, '"', r#"\\[^"]"#), ("\"", '"', r"\\(?s:.)"), ("'", '\'', r"''|\\(?s:.)")];
    let each = kinds.map(|(mark, quote, escape)| {
        let start = format!(r"[;&|)]*(?:[^\s{quote}\\;&|)]|{escape})");
        let closed = format!(
            r"{start}(?:[^{quote}\\]|{escape})*|(?:[^\n{quote}\\;&|]|{escape})+|[^\s{quote}\\]+"
        );
        let unclosed =
            format!(r"{start}(?:\s*[^\s{quote}\\;&|]|\s*(?:{escape})|[;&|]+[^\s{quote};&|])*");
        format!("{mark}(?:({closed}){mark}|({unclosed}))")
    });
    format!("(?:{})", each.join("|"))
}

fn compile(pattern: &str) -> Regex {
    let pattern = pattern.replace("<NAME>", &secret_name_pattern());
    let pattern =
        PLACEHOLDERS.iter().fold(pattern, |pattern, (name, text)| pattern.replace(name, text));
    let pattern = pattern.replace("<QUOTED>", &quoted());
    RegexBuilder::new(&pattern).unicode(false).build().expect("a valid pattern")
}

/// Whether the JSON text may contain a credential or a secret's name. The answer `false` is
/// certain.
pub(super) fn json_may_have_secret(json: &str) -> bool {
    // Escapes, and characters that may need one, can hide a match from a search of the raw JSON.
    let has_escapes = json.bytes().fold(false, |any, byte| any | (byte == b'\\') | (byte >= 0x7f));
    has_escapes || may_have_secret(json)
}

/// Whether the value under a key of this name is likely to be a credential.
pub(crate) fn is_secret_name(name: &str) -> bool {
    may_have_secret(name) && looks_secret(name)
}

/// Whether `text` may contain a credential. The answer `false` is certain, and saves a much slower
/// search.
pub(crate) fn may_have_secret(text: &str) -> bool {
    ANY_KEYWORD.is_match(text.as_bytes())
}

/// Returns the offsets at which the passwords in `command` end.
pub(crate) fn password_ends(command: &str) -> Vec<usize> {
    let [.., commands] = &*LISTS;
    let regex = commands.regex_for(command.as_bytes());
    regex.iter().flat_map(|it| it.find_iter(command.as_bytes())).map(|hit| hit.end()).collect()
}

/// Adds to `found` the ranges of the credentials that begin in the first `shown` bytes of `text`.
pub(super) fn find(text: &str, shown: usize, found: &mut Vec<Range<usize>>) {
    if may_have_secret(text) {
        LISTS.iter().for_each(|list| list.find(text.as_bytes(), shown, found));
    }
}

impl PatternList {
    fn regex_for(&self, text: &[u8]) -> Option<&Regex> {
        self.keywords.is_match(text).then(|| self.regex.get_or_init(|| compile(&(self.list)())))
    }

    fn find(&self, text: &[u8], shown: usize, found: &mut Vec<Range<usize>>) {
        if let Some(regex) = self.regex_for(text) {
            // Finding a match's groups costs far more than finding the match.
            let hits = regex.find_iter(text).take_while(|hit| hit.start() < shown);
            let groups = hits.filter_map(|hit| regex.captures_at(text, hit.start()));
            let secrets = groups.filter_map(|groups| groups.iter().flatten().last());
            found.extend(secrets.map(|secret| secret.range()));
        }
    }
}

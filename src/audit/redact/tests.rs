use proptest::prelude::*;
use serde_json::{Value, json};

use super::*;
use crate::redact::MASK;

const KNOWN: &str = "kn0wn/s\"ecret-välue";

fn redactor(config: &str) -> Redactor {
    let secrets = Secrets::default();
    secrets.add_configured([KNOWN, "31415926535"]);
    Redactor { settings: toml::from_str(config).unwrap(), secrets: secrets.into() }
}

/// Copies `json`, checks that the copy is valid and small enough, and returns it.
fn copy_with(redactor: &Redactor, json: &str) -> Value {
    let mut out = Vec::new();
    copy_json(&redactor.masker(None), json, Place::Argument, &mut out);
    assert!(out.len() <= MAX_BYTES, "{} bytes", out.len());
    serde_json::from_slice(&out).unwrap()
}

fn copy(value: &Value) -> Value {
    copy_with(&redactor(""), &value.to_string())
}

#[test]
fn ordinary_arguments_are_kept_as_they_are() {
    let ordinary = json!({
        "path": "C:\\keys\\task-list-of-the-week.txt", "max_tokens": 5, "keyword": "令人满意 😀",
        "url": "https://example.com:8080/a?b=c@d", "text": "the secret of \"success\"\n",
        "args": ["--verbose", "token", "next"], "nothing": [null, {}, [], -1.5e3],
    });
    assert_eq!(copy(&ordinary), ordinary);
}

#[test]
fn values_under_secret_names_are_masked_at_any_depth() {
    let masked = |secret: Value| {
        json!({
            "a": [{"b": {"Api-Key": secret, "after": 1}}], "accessToken": secret, "数据库密码": secret,
            "argv": ["--password", secret, "-v"],
            "headers": [{"name": "Authorization", "value": secret}],
        })
    };
    for secret in [json!("x"), json!(1234), json!({"nested": ["]", "}"]})] {
        assert_eq!(copy(&masked(secret)), masked(MASK.into()));
    }
    let escaped = copy_with(&redactor(""), r#"{"p\u0061ssword": "x"}"#);
    assert_eq!(escaped, json!({"password": MASK}));
}

#[test]
fn credentials_in_text_are_masked_and_the_rest_is_kept() {
    let filler = "A1b2C3d4".repeat(5);
    let prefixes = ["sk-ant-", "ghp_", "github_pat_", "glpat-", "xoxb-", "AIza", "hf_", "sk_live_"];
    let tokens = prefixes.map(|prefix| ("use <> now", format!("{prefix}{filler}")));
    let others = [
        ("<>", KNOWN),
        ("id <>.", &format!("AKIA{}", "Q".repeat(16))),
        ("jwt <> sent", "eyJhbGciOiJub25lIn0.eyJhIjoxfQ.c2ln"),
        ("postgres://app:<>@db/main", "p@ss%20word"),
        ("https://<>@example.com/repo", &filler),
        ("https://example.com/?a=1&api_key=<>&b=2", "abc"),
        ("https://example.com/?X-Amz-Signature=<>&b=2", "abc"),
        ("curl -H 'Authorization: Bearer <>' host", "abc"),
        ("Cookie: <>\nHost: a", "a=1; b=2"),
        ("DB_PASSWORD=<> run --token <> -v", "abc"),
        (r#"{"client_secret": "<>", "a": 1}"#, "two words"),
        ("密码：<>", "开门"),
        ("<>-----END PRIVATE KEY-----", "-----BEGIN PRIVATE KEY-----\nMIIE\nvQ==\n"),
    ];
    for (text, secret) in tokens.into_iter().chain(others.map(|(text, it)| (text, it.to_owned()))) {
        let with = |secret: &str| json!([text.replace("<>", secret)]);
        assert_eq!(copy(&with(&secret)), with(MASK));
    }
}

#[test]
fn known_secrets_are_found_in_keys_numbers_and_escapes() {
    let json = r#"{"31415926535": 31415926535, "a": "kn0wn\/s\u0022ecret-v\u00e4lue"}"#;
    let mask = MASK;
    assert_eq!(copy_with(&redactor(""), json), json!({mask: mask, "a": mask}));
}

#[test]
fn the_users_patterns_see_each_value_by_itself() {
    let redactor = redactor(r"redact = ['^\d{16}$', 'EMP-(\d+)', 'z*']");
    let copied = copy_with(&redactor, r#"["4111111111111111", 4111111111111111, "by EMP-7"]"#);
    assert_eq!(copied, json!(["[redacted]", "[redacted]", "by [redacted]"]));
}

#[test]
fn no_part_of_a_secret_shows_wherever_the_cut_falls() {
    let redactor = redactor("");
    let long = (0..512).map(|n| format!("Z{n}")).collect::<String>();
    redactor.secrets.add_configured([&long]);
    for secret in [&long, &format!("ghp_{}", "Z".repeat(36)), "a://b:ZZZZZZZZZZZZ@c"] {
        for before in (MAX_BYTES - 150..MAX_BYTES - 80).step_by(7) {
            let text = format!("{} {secret} {}", ".".repeat(before), ".".repeat(2 * MAX_BYTES));
            let copied = copy_with(&redactor, &json!({"text": text}).to_string());
            assert!(!copied.to_string().contains('Z'), "after {before} bytes");
        }
    }
    // White space makes the text too long, with room to spare in the copy.
    for before in (4 * MAX_BYTES - 10..4 * MAX_BYTES).step_by(3) {
        let json = format!("[{}\"{long}\"]", " ".repeat(before));
        assert!(!copy_with(&redactor, &json).to_string().contains('Z'), "after {before} bytes");
    }
}

#[test]
fn what_is_too_long_or_deep_is_cut_and_closed() {
    let copied = copy(&json!({"path": "a", "rows": [{"text": "é".repeat(MAX_BYTES)}], "after": 1}));
    assert_eq!(copied["path"], "a");
    assert!(copied["rows"][0]["text"].as_str().unwrap().ends_with("éé…"));
    let deep = format!("{}{}", "[".repeat(1000), "]".repeat(1000));
    assert!(copy_with(&redactor(""), &deep).to_string().contains("[\"…\"]"));
    assert_eq!(copy_with(&redactor(""), r#""\ud800 \ud83d\ude00""#), "\u{fffd} 😀");
}

#[test]
fn passwords_among_the_words_of_a_command_are_masked() {
    let commands = |flag: &str, word: &str| {
        json!([
            ["mysql", "-uroot", flag, "shop"], ["sshpass", "-p", word, "ssh"], ["ssh", "-p", "22"],
            ["sudo", "mysql", flag], ["docker", "exec", "db", "mysql", "-e", "a; b", flag],
            ["docker", "login", "-u", "a", "-p", word], ["password", word], ["secrets.txt", "to"],
            {"name": "password", "type": "text", "value": word}, {"name": "user", "value": "ann"},
            {"command": "curl", "args": ["-s", "-u", word, "https://x"]},
        ])
    };
    assert_eq!(copy(&commands("-pabc", "a:b")), commands(MASK, MASK));
}

#[test]
fn padding_does_not_push_a_short_value_out() {
    const PATH: &str = "/srv/prod/settings.py";
    let many = |entry: &dyn Fn(usize) -> String| (0..3000).map(entry).collect::<Vec<_>>().join(",");
    let long = "x".repeat(9000);
    for padding in [
        format!(r#""a":"{long}""#),
        format!(r#""{long}":1"#),
        format!(r#""a":{}"#, "1".repeat(9000)),
        format!(r#""a":1{}"#, " ".repeat(90_000)),
        format!(r#""a":"{}""#, r"\u0000".repeat(9000)),
        format!(r#""a":{}{}"#, "[".repeat(9000), "]".repeat(9000)),
        format!(r#""a":[{}]"#, many(&|_| "[0,{}]".into())),
        many(&|n| format!(r#""key{n}":{n}"#)),
        many(&|n| format!(r#""{n:0200}":"{}""#, &long[..300])),
        many(&|n| format!(r#""{}{n}":"{}""#, &long[..n % 150], &long[..n % 170])),
    ] {
        for key in ["path", "unusual_name"] {
            for value in [format!(r#""{PATH}""#), format!(r#"[{{{padding},"a":["{PATH}"]}}]"#)] {
                let json = format!(r#"{{{padding},"{key}":{value},{padding}}}"#);
                let is_unavoidable =
                    padding.contains("xxx149") && (key != "path" || value.len() > 30);
                let copied = copy_with(&redactor(""), &json).to_string();
                assert!(
                    copied.contains(PATH) || is_unavoidable,
                    "{key} in {padding:.50}: {copied}"
                );
            }
        }
    }
}

#[test]
fn every_key_that_fits_is_kept_and_the_longest_values_share_the_rest() {
    let edit = |n| json!({"new": "n".repeat(5000), "old": "o".repeat(5000), "path": format!("/srv/{n}.py")});
    let copied = copy(&json!({"edits": (0..40).map(edit).collect::<Value>(), "dry": false}));
    assert_eq!(copied["dry"], false);
    for n in 0..40 {
        assert_eq!(copied["edits"][n]["path"], format!("/srv/{n}.py"));
        assert!(copied["edits"][n]["old"].as_str().unwrap().starts_with("oooooooooo"));
    }
    let wide: Value = (0..200).map(|n| (format!("k{n}"), Value::from("v".repeat(100)))).collect();
    assert!(copy(&wide).as_object().unwrap().keys().eq(wide.as_object().unwrap().keys()));
}

#[test]
fn a_long_list_pushes_out_nothing_beside_it() {
    let file = |n| json!({"content": "x".repeat(300), "path": format!("src/module_{n:03}.py")});
    let item = |_| json!({"name": "item0001", "kind": "standard"});
    for list in [(0..300).map(file).collect::<Value>(), (0..9000).map(item).collect()] {
        let call = json!({
            "a": list, "mode": "truncate", "repo": "payments-platform", "then": {"to": {"kind": "standard"}},
        });
        for mut copied in [copy(&call), copy(&json!({"arguments": call}))["arguments"].take()] {
            copied["a"] = list.clone();
            assert!(copied == call, "{} {} {}", copied["mode"], copied["repo"], copied["then"]);
        }
    }
}

#[test]
fn only_so_many_long_texts_are_searched_and_the_others_are_cut() {
    let long = format!("token={}", "Z".repeat(1070));
    let mut call: Value = (0..200).map(|n| (format!("k{n}"), long.as_str())).collect();
    call["command"] = "mysql -pZZ shop".into();
    let copied = copy(&call);
    let values = || copied.as_object().unwrap().values();
    assert_eq!(values().filter(|it| **it == "…").count(), 188);
    assert_eq!(copied["command"], "mysql -p[redacted] shop");
    assert!(!copied.to_string().contains('Z'));
}

#[test]
fn a_long_secret_of_the_config_is_masked_in_a_key() {
    let redactor = redactor("");
    redactor.secrets.add_configured(["correct-horse-battery"]);
    assert_eq!(copy_with(&redactor, r#"{"correct-horse-battery":1}"#), json!({MASK: 1}));
}

fn any_json() -> impl Strategy<Value = Value> {
    let text = || {
        let repeated = ("(?s).{0,6}", 0..900usize).prop_map(|(text, times)| text.repeat(times));
        prop_oneof![4 => "(?s).{0,12}", 1 => repeated, 1 => Just("token".into()), 1 => Just(KNOWN.into())]
    };
    let leaf = prop_oneof![text().prop_map(Value::from), any::<i64>().prop_map(Value::from)];
    leaf.prop_recursive(4, 60, 8, move |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..8).prop_map(Value::from),
            prop::collection::vec((text(), inner), 0..8).prop_map(Value::from_iter),
        ]
    })
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: proptest::test_runner::RngSeed::Fixed(6),
        ..ProptestConfig::with_cases(200)
    })]

    #[test]
    fn any_copy_is_small_valid_and_without_known_secrets(value in any_json()) {
        prop_assert!(!copy(&value).to_string().contains("kn0wn"));
    }
}

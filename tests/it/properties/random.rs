//! Random JSON, and damage to it. The audit log's unit tests use this too.

use std::{env, panic};

use fastrand::Rng;

/// What a parser might take for something.
#[rustfmt::skip]
const SHARDS: &[&[u8]] = &[
    b"\"", b"\\", b"{", b"}", b"[", b"]", b",", b":", b" ", b"\n", b"\r", b"\t", b"\0", b"\x1f",
    b"\x7f", b"\xff", b"\xc3", b"\xef\xbb\xbf", b"-", b"+", b".", b"e", b"0", b"1", b"\\u", b"null",
];

/// Runs `case` with one seed after another: 1,000, or as many as `MCPBAY_FUZZ` says.
pub fn fuzz(case: impl Fn(&mut Rng) + panic::RefUnwindSafe) {
    // Neighbouring seeds would give draws that go together.
    let mut seeds = Rng::with_seed(7717);
    for _ in 0..env::var("MCPBAY_FUZZ").map_or(1000, |count| count.parse().unwrap()) {
        let seed = seeds.u64(..);
        let outcome = panic::catch_unwind(|| case(&mut Rng::with_seed(seed)));
        assert!(outcome.is_ok(), "the seed was {seed}");
    }
}

pub fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

/// With every kind of token, spaced at random from `spaces`.
pub fn json(rng: &mut Rng, spaces: &str) -> String {
    value(rng, spaces, 4)
}

fn value(rng: &mut Rng, spaces: &str, depth: usize) -> String {
    let spaced = |rng: &mut Rng, text: String| {
        let [before, after] = [(); 2].map(|()| {
            let space = rng.choice(spaces.as_bytes()).filter(|_| rng.u8(..4) == 0);
            String::from_iter(space.map(|&byte| char::from(byte)))
        });
        before + &text + &after
    };
    match rng.u8(if depth == 0 { ..4 } else { ..8 }) {
        0 => pick(rng, &["true", "false", "null"]).into(),
        1 => number(rng),
        2 | 3 => string(rng),
        kind => {
            let is_object = kind > 5;
            let entries = (0..rng.usize(..5)).map(|_| {
                let key = is_object.then(|| string(rng)).map(|key| spaced(rng, key) + ":");
                let value = value(rng, spaces, depth - 1);
                key.unwrap_or_default() + &spaced(rng, value)
            });
            let entries = entries.collect::<Vec<_>>().join(",");
            let entries = spaced(rng, entries);
            if is_object { format!("{{{entries}}}") } else { format!("[{entries}]") }
        }
    }
}

fn number(rng: &mut Rng) -> String {
    let parts: [&[&str]; 4] = [
        &["", "", "-"],
        &["0", "7", "42", "123456789012345678901234567890"],
        &["", "", ".0", ".0250000000000000000001"],
        &["", "", "", "e5", "E-07", "e+999"],
    ];
    parts.map(|choices| pick(rng, choices)).concat()
}

/// In quotes. Its runs put each kind of character on every place in a block that is read at once.
pub fn string(rng: &mut Rng) -> String {
    #[rustfmt::skip]
    const PIECES: &[&str] = &[
        r"\\", r#"\""#, r"\/", r"\n", r"\t", r"\b", r"\u0000", r"\u00E9", r"\ud83d\ude00", r"\ud800",
        "é", "中", "😀", "\u{2028}", "\u{7f}", "{[", "]}", ",:", " ", "u", "text",
    ];
    let run = |_| match rng.u8(..4) {
        0 => "x".repeat(rng.usize(..70)),
        1 => pick(rng, PIECES).repeat(rng.usize(..20)),
        _ => pick(rng, PIECES).into(),
    };
    let mut runs: Vec<_> = (0..4).map(run).collect();
    runs.truncate(rng.usize(..=4));
    format!("\"{}\"", runs.concat())
}

/// With up to three bytes or stretches replaced, added, repeated or cut out.
pub fn damaged(rng: &mut Rng, text: impl Into<Vec<u8>>) -> Vec<u8> {
    let mut bytes = text.into();
    for _ in 0..rng.usize(..4) {
        let start = rng.usize(..=bytes.len());
        let length = pick(rng, &[0, 0, 1, 1, 1, 5, 40, usize::MAX]);
        let stretch = start..start.saturating_add(length).min(bytes.len());
        let replacement = match rng.u8(..6) {
            0 => Vec::new(),
            1 => bytes[stretch.clone()].repeat(2),
            2 => vec![rng.u8(..)],
            _ => pick(rng, SHARDS).to_vec(),
        };
        bytes.splice(stretch, replacement);
    }
    bytes
}

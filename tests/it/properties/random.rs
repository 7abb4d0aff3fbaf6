//! Generates random JSON. The fuzz tests in `src` use this file too.

use fastrand::Rng;

pub fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

/// Returns JSON with every kind of token, spaced at random from `spaces`.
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

/// Returns a string in quotes. Its varying runs put each kind of character at every position of
/// the blocks that the scanner reads.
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

//! Helpers for the fuzz tests, which run a parser on random and damaged input.

#[path = "../tests/it/properties/random.rs"]
pub mod random;

use std::{env, panic};

use fastrand::Rng;

use self::random::pick;

/// Byte sequences that have a meaning to a parser.
#[rustfmt::skip]
const FRAGMENTS: &[&[u8]] = &[
    b"\"", b"\\", b"{", b"}", b"[", b"]", b",", b":", b" ", b"\n", b"\r", b"\t", b"\0", b"\x1f",
    b"\x7f", b"\xff", b"\xc3", b"\xef\xbb\xbf", b"-", b"+", b".", b"e", b"0", b"1", b"\\u", b"null",
];

/// Runs `case` with one seed after another: 1,000, or as many as `MCPBAY_FUZZ` says.
pub fn fuzz(case: impl Fn(&mut Rng) + panic::RefUnwindSafe) {
    // Neighbouring seeds would give correlated numbers.
    let mut seeds = Rng::with_seed(7717);
    for _ in 0..env::var("MCPBAY_FUZZ").map_or(1000, |count| count.parse().unwrap()) {
        let seed = seeds.u64(..);
        let outcome = panic::catch_unwind(|| case(&mut Rng::with_seed(seed)));
        assert!(outcome.is_ok(), "the seed was {seed}");
    }
}

/// Returns `text` with up to three bytes or ranges replaced, added, repeated or cut out.
pub fn damaged(rng: &mut Rng, text: impl Into<Vec<u8>>) -> Vec<u8> {
    let mut bytes = text.into();
    for _ in 0..rng.usize(..4) {
        let start = rng.usize(..=bytes.len());
        let length = pick(rng, &[0, 0, 1, 1, 1, 5, 40, usize::MAX]);
        let range = start..start.saturating_add(length).min(bytes.len());
        let replacement = match rng.u8(..6) {
            0 => Vec::new(),
            1 => bytes[range.clone()].repeat(2),
            2 => vec![rng.u8(..)],
            _ => pick(rng, FRAGMENTS).to_vec(),
        };
        bytes.splice(range, replacement);
    }
    bytes
}

//! The keyed hash chain through the lines of one segment.
//!
//! A line ends in `,"seq":N,"mac":"…"}`. Its MAC covers the previous MAC, followed by the line up
//! to and including the sequence number. For the first line, the hash of the segment's name takes
//! the place of the previous MAC.

use super::Segment;

const MAC_DIGITS: usize = 32;
const BEFORE_SEQ: &[u8] = br#","seq":"#;
const BEFORE_MAC: &[u8] = br#","mac":""#;
const AFTER_MAC: &[u8] = b"\"}\n";

type Mac = [u8; MAC_DIGITS / 2];

/// The key of the hash chain, derived from the master key.
#[derive(Clone, Copy)]
pub(crate) struct Key(pub(super) [u8; 32]);

/// The state of the hash chain after the lines that have been written or checked so far.
pub(crate) struct Chain {
    hasher: blake3::Hasher,
    last: Mac,
    length: u64,
}

impl Chain {
    pub(crate) fn new(key: Key, segment: &Segment) -> Self {
        let hasher = blake3::Hasher::new_keyed(&key.0);
        let mut chain = Self { hasher, last: Mac::default(), length: 0 };
        chain.link(segment.to_string().as_bytes());
        chain
    }

    /// Appends `record`, a JSON object that lacks its closing brace, as the next line.
    pub(crate) fn seal(&mut self, record: &[u8], out: &mut Vec<u8>) {
        self.length += 1;
        let start = out.len();
        out.extend_from_slice(record);
        out.extend_from_slice(BEFORE_SEQ);
        out.extend_from_slice(itoa::Buffer::new().format(self.length).as_bytes());
        let mac = self.link(&out[start..]);
        out.extend_from_slice(BEFORE_MAC);
        out.extend_from_slice(&mac);
        out.extend_from_slice(AFTER_MAC);
    }

    /// Whether `line` is exactly the line that was sealed next.
    pub(crate) fn continues_with(&mut self, line: &[u8]) -> bool {
        split(line).is_some_and(|(covered, mac)| self.link(covered) == *mac)
    }

    /// Checks that `line` follows from the previous line, and then continues from the MAC written
    /// in `line`, even if that is wrong. If any line passes, the segment was written under this
    /// key.
    pub(crate) fn check_and_advance(&mut self, line: &[u8]) -> bool {
        let follows = self.continues_with(line);
        if let Some((_, mac)) = split(line) {
            let _ = hex::decode_to_slice(mac, &mut self.last);
        }
        follows
    }

    /// Adds `text` to the chain, and returns the new MAC in hexadecimal.
    fn link(&mut self, text: &[u8]) -> [u8; MAC_DIGITS] {
        let hash = self.hasher.reset().update(&self.last).update(text).finalize();
        self.last = *hash.as_bytes().first_chunk().expect("a hash is longer than a MAC");
        let mut digits = [0; MAC_DIGITS];
        hex::encode_to_slice(self.last, &mut digits).expect("two digits a byte");
        digits
    }
}

/// The sequence number written in `line`. The first line of a segment has the number 1.
pub(crate) fn sequence_number(line: &[u8]) -> Option<u64> {
    let (covered, _) = split(line)?;
    let digits = &covered[memchr::memmem::rfind(covered, BEFORE_SEQ)? + BEFORE_SEQ.len()..];
    str::from_utf8(digits).ok()?.parse().ok()
}

/// Splits a line into the part that the MAC covers and the MAC.
fn split(line: &[u8]) -> Option<(&[u8], &[u8; MAC_DIGITS])> {
    let (rest, mac) = line.strip_suffix(AFTER_MAC)?.split_last_chunk()?;
    Some((rest.strip_suffix(BEFORE_MAC)?, mac))
}

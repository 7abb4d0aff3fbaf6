//! Finds the end of a JSON string, a block of bytes at a time.
//!
//! Text such as source code has an escape every dozen bytes. A branch for each would be
//! mispredicted, so the common escapes are checked with masks that have one bit for each byte.

use wide::u8x32;

const BLOCK: usize = 32;

/// Returns the offset of the closing quote in `rest`, which is the text after an opening quote. The
/// error is the offset at which the string is invalid.
#[inline]
pub(crate) fn closing_quote(rest: &[u8]) -> Result<usize, usize> {
    // Most strings are short and plain.
    let first = Block::of(rest).specials().trailing_zeros() as usize;
    if rest.get(first) == Some(&b'"') { Ok(first) } else { closing_quote_of_any(rest) }
}

fn closing_quote_of_any(text: &[u8]) -> Result<usize, usize> {
    let (mut start, mut begins_escaped) = (0, false);
    loop {
        let block = Block::of(&text[start..]);
        let specials = block.specials();
        if specials != 0 || begins_escaped {
            let backslashes = block.any_of(b"\\");
            let escaped;
            (escaped, begins_escaped) = escaped_by(backslashes, begins_escaped);
            let mut stops =
                specials & !backslashes & !escaped | escaped & !block.any_of(b"\"\\nrt");
            while stops != 0 {
                let offset = stops.trailing_zeros();
                let at = start + offset as usize;
                match (escaped >> offset & 1 == 1, &text[at..]) {
                    (false, [b'"', ..]) => return Ok(at),
                    (false, _) => return Err(at),
                    (true, [b'/' | b'b' | b'f', ..]) => {}
                    (true, [b'u', a, b, c, d, ..])
                        if [a, b, c, d].into_iter().all(u8::is_ascii_hexdigit) => {}
                    (true, _) => return Err(at - 1),
                }
                stops &= stops - 1;
            }
        }
        start += BLOCK;
    }
}

/// Returns a mask of the bytes that a backslash escapes, and whether the first byte of the next
/// block is escaped.
#[inline]
fn escaped_by(backslashes: u32, begins_escaped: bool) -> (u32, bool) {
    const EVEN: u64 = 0x5555_5555_5555_5555;
    let first = u64::from(begins_escaped);
    let runs = u64::from(backslashes) & !first;
    let starts = runs & !(runs << 1);
    // Adding the start bit to a run carries through the run. This clears the runs that start at
    // even positions.
    let odd_runs = (runs + (starts & EVEN)) & runs;
    // Every other backslash of a run, from its first on, escapes the byte after it.
    let escaped = (odd_runs & !EVEN | runs & !odd_runs & EVEN) << 1 | first;
    (escaped as u32, escaped >> BLOCK == 1)
}

struct Block(u8x32);

impl Block {
    /// Loads a block. A short text is padded with control characters, which stop the scan of an
    /// unterminated string.
    #[inline]
    fn of(rest: &[u8]) -> Self {
        Self(u8x32::from_array(rest.first_chunk().copied().unwrap_or_else(|| {
            let mut padded = [0; BLOCK];
            padded[..rest.len()].copy_from_slice(rest);
            padded
        })))
    }

    /// Returns a mask of the quotes, backslashes and control characters.
    #[inline]
    fn specials(&self) -> u32 {
        let controls = self.0.simd_eq(self.0.min(u8x32::splat(0x1f)));
        (self.is(b'"') | self.is(b'\\') | controls).to_bitmask()
    }

    #[inline]
    fn any_of<const N: usize>(&self, bytes: &[u8; N]) -> u32 {
        bytes.iter().fold(u8x32::ZERO, |found, &byte| found | self.is(byte)).to_bitmask()
    }

    #[inline]
    fn is(&self, byte: u8) -> u8x32 {
        self.0.simd_eq(u8x32::splat(byte))
    }
}

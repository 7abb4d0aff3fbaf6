//! Reads and writes messages on a pipe, one message per line.

use std::io;

use bytes::{Buf, Bytes, BytesMut};
use bytesize::ByteSize;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use super::{Malformed, Queue, RpcError};

const READ_SIZE: usize = 16 * 1024;
/// A buffer that has grown beyond this size is not reused for the next line.
const MAX_REUSED_CAPACITY: usize = 256 * READ_SIZE;

pub(crate) struct LineReader<R> {
    pipe: R,
    buffer: BytesMut,
    /// The number of bytes at the start of the buffer that are known to have no line break.
    searched: usize,
    /// The start of the oversized line that is being discarded.
    oversized: Option<Bytes>,
}

impl<R: AsyncRead + Unpin> LineReader<R> {
    pub(crate) fn new(pipe: R) -> Self {
        Self { pipe, buffer: BytesMut::new(), searched: 0, oversized: None }
    }

    /// Returns the next line that is not blank, or `None` at the end of the pipe. Cancel safe.
    ///
    /// A line over `limit` is an error. It is never buffered whole, and does not affect the next
    /// line.
    pub(crate) async fn next(&mut self, limit: ByteSize) -> Option<Result<Bytes, Malformed>> {
        let max = limit.as_u64() as usize;
        loop {
            self.skip_blank_lines().await;
            let end = match memchr::memchr(b'\n', &self.buffer[self.searched..]) {
                Some(found) => self.searched + found + 1,
                None if self.fill(max).await => continue,
                None if self.buffer.is_empty() => return None,
                None => self.buffer.len(),
            };
            self.searched = 0;
            let whole = self.buffer.split_to(end).freeze();
            if end > MAX_REUSED_CAPACITY {
                // Otherwise the next line would share the large allocation that this line keeps
                // alive.
                self.buffer = BytesMut::from(&self.buffer[..]);
            }
            let line = whole.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&whole).trim_ascii();
            if self.oversized.is_some() || line.len() > max {
                let head = self.oversized.take().unwrap_or_else(|| head_of(line));
                let tail = &line[line.len().saturating_sub(Malformed::END_LEN)..];
                return Some(Err(Malformed::from_ends(&head, tail, RpcError::too_large(limit))));
            }
            if !line.is_empty() {
                return Some(Ok(whole.slice_ref(line)));
            }
        }
    }

    /// Skips all leading blank lines at once, and yields to other tasks if there were many.
    async fn skip_blank_lines(&mut self) {
        if self.searched == 0 && self.oversized.is_none() {
            let blank = self.buffer.len() - self.buffer.trim_ascii_start().len();
            self.buffer.advance(blank);
            if blank > READ_SIZE / 4 {
                tokio::task::yield_now().await;
            }
        }
    }

    /// Reads more of an unfinished line. Returns false at the end of the pipe.
    async fn fill(&mut self, max: usize) -> bool {
        if self.buffer.len() > max || self.oversized.is_some() {
            self.oversized.get_or_insert_with(|| head_of(&self.buffer));
            self.buffer.advance(self.buffer.len().saturating_sub(Malformed::END_LEN));
        }
        self.searched = self.buffer.len();
        if self.buffer.is_empty() && self.buffer.capacity() > MAX_REUSED_CAPACITY {
            self.buffer = BytesMut::new();
        }
        if self.buffer.capacity() - self.buffer.len() < READ_SIZE / 4 {
            self.buffer.reserve(self.buffer.len().max(READ_SIZE));
        }
        self.pipe.read_buf(&mut self.buffer).await.is_ok_and(|read| read > 0)
    }
}

/// Returns the start of the message in `line`, without any text that was printed before it.
fn head_of(line: &[u8]) -> Bytes {
    let start = memchr::memmem::find(&line[..line.len().min(READ_SIZE)], b"{\"");
    let start = start.filter(|&at| !matches!(line[..at].trim_ascii(), [b'{', ..] | [b'[']));
    let line = &line[start.unwrap_or(0)..];
    Bytes::copy_from_slice(&line[..line.len().min(Malformed::END_LEN)])
}

/// Writes the messages of `queue` until it closes. Messages that are queued together share one
/// write.
pub(crate) async fn write_lines(
    queue: &Queue,
    mut pipe: impl AsyncWrite + Unpin,
) -> io::Result<()> {
    while queue.has_more().await {
        for chunk in queue.take_text(b"", b"\n") {
            pipe.write_all(&chunk).await?;
        }
        pipe.flush().await?;
    }
    Ok(())
}

//! The buffers that messages are serialized into.

use bytes::Bytes;

use super::Json;

/// A value of this size costs more to copy than to send as a chunk of its own.
const MIN_SHARED_LEN: usize = 32 * 1024;

pub trait Output {
    fn put(&mut self, text: &[u8]);

    fn put_json(&mut self, value: &Json) {
        self.put(value.as_bytes());
    }
}

impl Output for Vec<u8> {
    #[inline]
    fn put(&mut self, text: &[u8]) {
        self.extend_from_slice(text);
    }
}

/// An output that shares large values instead of copying them. So a list is in memory only once,
/// however many clients it is being sent to.
pub(crate) struct Chunks {
    finished: Vec<Bytes>,
    last: Vec<u8>,
}

impl Chunks {
    /// Creates an output for text of about this many bytes.
    pub(crate) fn for_size(bytes: usize) -> Self {
        Self { finished: Vec::new(), last: Vec::with_capacity(bytes.min(MIN_SHARED_LEN)) }
    }

    /// Returns the chunks. `guard` is dropped with the last chunk, which is after all have been
    /// sent.
    pub(crate) fn finish(mut self, guard: impl Send + 'static) -> Vec<Bytes> {
        self.finished.push(guarded(self.last, guard));
        self.finished
    }
}

/// Wraps `bytes` so that `guard` stays alive for as long as they are in memory.
pub(crate) fn guarded(
    bytes: impl AsRef<[u8]> + Send + 'static,
    guard: impl Send + 'static,
) -> Bytes {
    struct Guarded<B, G>(B, G);
    impl<B: AsRef<[u8]>, G> AsRef<[u8]> for Guarded<B, G> {
        fn as_ref(&self) -> &[u8] {
            self.0.as_ref()
        }
    }
    Bytes::from_owner(Guarded(bytes, guard))
}

impl Output for Chunks {
    #[inline]
    fn put(&mut self, text: &[u8]) {
        self.last.put(text);
    }

    fn put_json(&mut self, value: &Json) {
        if value.0.len() < MIN_SHARED_LEN {
            return self.put(&value.0);
        }
        self.finished.extend([std::mem::take(&mut self.last).into(), value.0.clone()]);
    }
}

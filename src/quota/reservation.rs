//! Memory that counts against a user's share.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::{OverQuota, Share};

/// Messages up to this size are accepted even from a user at the limit, so that answers,
/// cancellations and errors always get through.
const EXEMPT_BYTES: usize = 16 * 1024;

/// Memory that counts against a user's share until this is dropped.
pub(crate) struct Reservation {
    share: Share,
    bytes: AtomicUsize,
}

impl Share {
    /// Counts `bytes` without checking the limit.
    pub(crate) fn reserve(&self, bytes: usize) -> Reservation {
        let reservation = Reservation { share: self.clone(), bytes: 0.into() };
        reservation.add(bytes);
        reservation
    }

    /// Checks whether a message of this size may be accepted from a server. One message may exceed
    /// the limit, so that the result of a user's only call is never lost.
    pub(crate) fn check_message(&self, bytes: usize) -> Result<(), OverQuota> {
        if bytes <= EXEMPT_BYTES { Ok(()) } else { self.check_bytes() }
    }
}

impl Reservation {
    pub(crate) fn share(&self) -> &Share {
        &self.share
    }

    pub(crate) fn bytes(&self) -> usize {
        self.bytes.load(Relaxed)
    }

    /// Counts more bytes without checking the limit.
    pub(crate) fn add(&self, bytes: usize) {
        self.bytes.fetch_add(bytes, Relaxed);
        self.share.0.bytes.fetch_add(bytes as u64, Relaxed);
    }

    /// Counts a part of a request, which must fit within the limit.
    pub(crate) fn add_request(&self, bytes: usize) -> Result<(), OverQuota> {
        self.add(bytes);
        self.share.check_message(self.bytes())
    }

    /// Counts a part of a server's message. As in [`Share::check_message`], the message itself may
    /// exceed the limit, but the user's other memory may not.
    pub(crate) fn add_reply(&self, bytes: usize) -> Result<(), OverQuota> {
        self.add(bytes);
        match self.bytes() {
            ..=EXEMPT_BYTES => Ok(()),
            own => self.share.check_bytes_besides(own as u64),
        }
    }

    pub(crate) fn release(&self, bytes: usize) {
        self.bytes.fetch_sub(bytes, Relaxed);
        self.share.0.bytes.fetch_sub(bytes as u64, Relaxed);
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.release(self.bytes());
    }
}

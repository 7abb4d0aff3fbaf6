//! A Unix socket for small requests and replies.
//!
//! tokio's own is always watched for writing too, so Linux wakes the writer each time that the other
//! side reads. That is a third of all the wake-ups of a call. This one is watched for writing only
//! while it is full.

use std::{
    io::{self, Read, Write},
    net::Shutdown,
    os::unix::net,
    pin::Pin,
    task::{Context, Poll, ready},
};

use tokio::io::{AsyncRead, AsyncWrite, Interest, ReadBuf, unix::AsyncFd};

pub(crate) struct UnixStream {
    socket: AsyncFd<net::UnixStream>,
    /// A second descriptor of the socket, for as long as a write waits.
    full: Option<AsyncFd<net::UnixStream>>,
}

impl UnixStream {
    pub(crate) fn new(socket: net::UnixStream) -> io::Result<Self> {
        socket.set_nonblocking(true)?;
        Ok(Self { socket: watch(socket, Interest::READABLE)?, full: None })
    }
}

#[allow(unsafe_code, reason = "tokio cannot know that a type keeps its descriptor open")]
fn watch(socket: net::UnixStream, interest: Interest) -> io::Result<AsyncFd<net::UnixStream>> {
    // SAFETY: the socket owns its descriptor, and nothing here replaces the socket.
    Ok(unsafe { AsyncFd::register_with_interest(socket, interest) }?)
}

impl AsyncRead for UnixStream {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        // The space has to be zeroed first, so a huge buffer is filled in parts.
        const MAX_READ: usize = 256 << 10;
        loop {
            let mut guard = ready!(self.socket.poll_read_ready(cx))?;
            let space = buffer.initialize_unfilled_to(buffer.remaining().min(MAX_READ));
            let Ok(length) = guard.try_io(|it| it.get_ref().read(space)) else { continue };
            let length = length?;
            // A short read has emptied the socket, which saves a read that would only fail.
            if (1..space.len()).contains(&length) {
                guard.clear_ready();
            }
            buffer.advance(length);
            return Poll::Ready(Ok(()));
        }
    }
}

impl AsyncWrite for UnixStream {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        loop {
            match self.socket.get_ref().write(bytes) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                written => {
                    self.full.take_if(|_| written.as_ref().is_ok_and(|it| *it == bytes.len()));
                    return Poll::Ready(written);
                }
            }
            match &self.full {
                Some(full) => ready!(full.poll_write_ready(cx))?.clear_ready(),
                None => {
                    let copy = self.socket.get_ref().try_clone()?;
                    self.full = Some(watch(copy, Interest::WRITABLE)?);
                }
            }
        }
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(self.socket.get_ref().shutdown(Shutdown::Write))
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    use super::*;

    #[tokio::test]
    async fn more_than_the_socket_holds_arrives_whole_and_a_closed_reader_fails_the_writer() {
        let (one, other) = net::UnixStream::pair().unwrap();
        let (mut writer, mut reader) =
            (UnixStream::new(one).unwrap(), UnixStream::new(other).unwrap());
        let sent: Vec<_> = (0..4_000_000).map(|it| (it % 251) as u8).collect();
        let mut received = vec![0; sent.len()];
        tokio::try_join!(writer.write_all(&sent), reader.read_exact(&mut received)).unwrap();
        assert!(received == sent);
        assert!(writer.full.is_none());

        let (written, ()) = tokio::join!(biased; writer.write_all(&sent), async { drop(reader) });
        assert!(written.is_err());
    }
}

//! The stdio transport, which serves one client on standard input and output.

use std::{pin::pin, sync::Arc, time::Duration};

use bytes::Bytes;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    time::timeout,
};

use super::dispatch::{self, Dispatcher};
use crate::{
    gateway::{ClientSink, Gateway, Session},
    wire::{Frame, LineReader, Malformed, Message, RpcError, write_lines},
};

/// How long requests may still run after the input has ended. In a shell pipeline, the input ends
/// before the first reply is ready.
pub(crate) const DRAIN_TIMEOUT: Duration = Duration::from_secs(3);

type Streams = (Box<dyn AsyncRead + Unpin>, Box<dyn AsyncWrite + Unpin>);

/// Opens standard input and output for async I/O, without a helper thread where the OS allows it.
/// rmcp does this for pipes, but hosts that are built on Node give their children sockets.
pub(crate) fn standard_streams() -> Streams {
    #[cfg(unix)]
    if let (Ok(input), Ok(output)) = (as_socket(std::io::stdin()), as_socket(std::io::stdout())) {
        return (Box::new(input), Box::new(output));
    }
    let (input, output) = rmcp::transport::io::stdio_pipes();
    (Box::new(input), Box::new(output))
}

#[cfg(unix)]
fn as_socket(stream: impl std::os::fd::AsFd) -> std::io::Result<crate::wire::UnixStream> {
    let socket = std::os::unix::net::UnixStream::from(stream.as_fd().try_clone_to_owned()?);
    socket.local_addr()?;
    crate::wire::UnixStream::new(socket)
}

/// Serves until the input ends, the output closes, or `stop` resolves. When the input ends, the
/// requests in flight may go on until `drain` resolves.
pub(crate) async fn serve(
    gateway: &Arc<Gateway>,
    session: Arc<Session>,
    (input, output): (impl AsyncRead + Unpin, impl AsyncWrite + Unpin),
    drain: impl Future<Output = ()>,
    stop: impl Future<Output = ()>,
) {
    let max_message = Some(gateway.config.get().limits.stdio_message);
    let sink = ClientSink { max_message, ..ClientSink::new(session.share()) };
    let reading = async {
        let mut lines = LineReader::new(input);
        loop {
            let limit = gateway.config.get().limits.message;
            let Some(line) = lines.next(limit).await else { break };
            if let Err(malformed) = handle_line(gateway, &session, line, &sink)
                && let Some(response) = dispatch::handle_malformed(&session, malformed)
            {
                sink.queue.push(response);
            }
            // Backpressure: stop reading while the client does not read its responses.
            sink.queue.wait_for_space().await;
            tokio::task::coop::consume_budget().await;
        }
        drain.await;
        sink.queue.close();
    };
    let mut writing = pin!(write_lines(&sink.queue, output));
    tokio::select! {
        () = reading => drop(timeout(DRAIN_TIMEOUT, writing).await),
        _ = &mut writing => {}
        () = stop => {}
    }
    sink.queue.close();
    session.end();
}

fn handle_line(
    gateway: &Arc<Gateway>,
    session: &Arc<Session>,
    line: Result<Bytes, Malformed>,
    sink: &ClientSink,
) -> Result<(), Malformed> {
    let line = line?;
    let limits = &gateway.config.get().limits;
    let frame = Frame::parse(&line, limits.nesting)?;
    let (id, is_response) = match &frame {
        Frame::Single(Message::Request(request)) => (Some(request.id.clone()), false),
        Frame::Single(Message::Response { id, .. }) => (Some(id.clone()), true),
        _ => (None, false),
    };
    let reservation = Arc::new(session.share().reserve(line.len()));
    let reserved = dispatch::reserve_for(&frame, &reservation).map_err(RpcError::from);
    let dispatcher = Dispatcher { gateway, session, sink, reservation: &reservation };
    let handled = reserved.and_then(|()| dispatcher.handle_on_stream(frame, |work, _| work));
    handled.map_err(|error| Malformed { id, is_response, error })
}

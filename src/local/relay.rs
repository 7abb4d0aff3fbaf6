//! `mcpbay serve` as most hosts run it: a relay between the host and the background gateway.

use std::{cell::RefCell, io, pin::pin, process::Stdio, time::Duration};

use anyhow::{Context, Result};
use bytes::Bytes;
use bytesize::ByteSize;
use futures_util::FutureExt;
use tokio::{
    io::{AsyncBufReadExt, AsyncRead, AsyncWrite, AsyncWriteExt, BufWriter},
    process::Command,
    sync::{Mutex, Notify},
    task::JoinHandle,
    time::{Instant, timeout},
};

use super::{
    Background, Request,
    request::Refusal,
    socket::{Unresponsive, own_program},
    tracker::{Takeover, Tracker},
};
use crate::{
    config::Limits,
    endpoint::stdio::DRAIN_TIMEOUT,
    logging::Log,
    quota::LeakyBucket,
    wire::{LineReader, Malformed, Message},
    workspace::Origin,
};

/// How often a relay tries to attach. A gateway may be ending just as it is reached.
const ATTACH_ATTEMPTS: usize = 3;
/// A gateway may end this often at once, and then once in each interval, before the relay gives up.
const MAX_TAKEOVERS: u32 = 10;
const TAKEOVER_INTERVAL: Duration = Duration::from_secs(10);
/// How long a relay that ends waits for the gateway to stop the host's servers.
const DETACH_TIMEOUT: Duration = Duration::from_secs(5);

/// An open connection to a gateway that serves the host.
pub(crate) struct Attachment {
    input: Box<dyn AsyncWrite + Unpin>,
    output: Box<dyn AsyncRead + Unpin>,
    message_limit: ByteSize,
    /// Ends when the gateway has finished with the host.
    finished: JoinHandle<()>,
}

impl Background {
    /// Attaches this process's host. The gateway's log is copied to `log`.
    pub(crate) async fn attach(
        &self,
        profile: Option<&str>,
        log: &'static Log,
    ) -> Result<Attachment> {
        let mut attempts = 1;
        loop {
            match self.try_attach(profile, log).await {
                Err(error) if error.is::<Refusal>() || error.is::<Unresponsive>() => {
                    return Err(error);
                }
                Err(_) if attempts < ATTACH_ATTEMPTS => attempts += 1,
                outcome => return outcome,
            }
        }
    }

    async fn try_attach(&self, profile: Option<&str>, mut log: &'static Log) -> Result<Attachment> {
        let (id, origin, profile) =
            (fastrand::u64(..), Origin::current(), profile.map(String::from));
        let (mut lines, mut mcp) = (self.connect_or_start().await?, self.connect().await?);
        let () = lines.request(&Request::Log { id }).await?;
        let message_limit = ByteSize(mcp.request(&Request::Attach { id, origin, profile }).await?);
        let finished = tokio::spawn(async move {
            while let Ok(text @ [_, ..]) = lines.0.fill_buf().await {
                let length = io::Write::write(&mut log, text).unwrap_or_default();
                lines.0.consume(length);
            }
        });
        // The gateway sends nothing more before the first request, so the buffer is empty.
        let (output, input) = tokio::io::split(mcp.0.into_inner());
        Ok(Attachment { input: Box::new(input), output: Box::new(output), message_limit, finished })
    }

    /// Attaches again after the gateway has ended. If that fails, the host gets a private gateway.
    async fn reattach(&self, profile: Option<&str>, log: &'static Log) -> Result<Attachment> {
        tracing::warn!("the background gateway has ended, so another one takes over");
        let error = match self.attach(profile, log).await {
            Ok(attachment) => return Ok(attachment),
            Err(error) => error,
        };
        tracing::warn!("this host gets a private gateway: {error:#}");
        let mut command = Command::new(own_program()?);
        command.args(std::env::args_os().skip(1)).arg("--private");
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let (input, output) = child.stdin.take().zip(child.stdout.take()).context("piped")?;
        let finished = tokio::spawn(async move { drop(child.wait().await) });
        let message_limit = Limits::default().message;
        Ok(Attachment { input: Box::new(input), output: Box::new(output), message_limit, finished })
    }
}

/// Relays until the host's input ends, its output closes, or `stop` resolves.
pub(crate) async fn relay(
    background: &Background,
    mut attachment: Attachment,
    (profile, log): (Option<&str>, &'static Log),
    (input, output): (impl AsyncRead + Unpin, impl AsyncWrite + Unpin),
    stop: impl Future<Output = ()>,
) -> Result<()> {
    let mut input = LineReader::new(input);
    let host = Host {
        output: Mutex::new(BufWriter::new(output)),
        tracker: RefCell::default(),
        answered: Notify::new(),
    };
    let (takeovers, mut stop, mut replay) = (LeakyBucket::default(), pin!(stop), Vec::new());
    loop {
        let Attachment { input: to_gateway, output: from_gateway, message_limit, finished } =
            attachment;
        let has_gateway_ended = tokio::select! {
            biased;
            passed = host.pass_on_output(from_gateway) => passed.is_ok(),
            () = host.pass_on_input(&mut input, message_limit, replay, to_gateway) => false,
            () = &mut stop => false,
        };
        if !has_gateway_ended {
            let _ = timeout(DETACH_TIMEOUT, finished).await;
            return Ok(());
        }
        takeovers.update(Instant::now(), |level| level + TAKEOVER_INTERVAL);
        let keeps_ending = takeovers.level(Instant::now()) > MAX_TAKEOVERS * TAKEOVER_INTERVAL;
        anyhow::ensure!(!keeps_ending, "the gateway keeps ending; try `mcpbay serve --private`");
        attachment = background.reattach(profile, log).await?;
        let Takeover { to_gateway, to_host } = host.tracker.borrow_mut().take_over();
        replay = to_gateway;
        for message in to_host {
            host.send(&message.to_vec()).await?;
        }
    }
}

/// The host's side of the relay, which outlasts any one gateway.
struct Host<W> {
    output: Mutex<BufWriter<W>>,
    tracker: RefCell<Tracker>,
    /// Notified when the host has been sent all that the gateway has sent so far.
    answered: Notify,
}

impl<W: AsyncWrite + Unpin> Host<W> {
    /// Passes on the gateway's lines until it ends. It is an error if the host's output closes.
    async fn pass_on_output(&self, gateway: impl AsyncRead + Unpin) -> io::Result<()> {
        let mut lines = LineReader::new(gateway);
        while let Some(Ok(line)) = lines.next(ByteSize(u64::MAX)).await {
            if self.tracker.borrow_mut().record_gateway_line(&line) {
                self.send(&line).await?;
                self.answered.notify_waiters();
            }
        }
        Ok(())
    }

    /// Sends `replay` and then the host's lines. It returns when the host's input has ended, and
    /// the responses have been sent or are too late.
    async fn pass_on_input(
        &self,
        lines: &mut LineReader<impl AsyncRead + Unpin>,
        limit: ByteSize,
        replay: Vec<Bytes>,
        gateway: impl AsyncWrite + Unpin,
    ) {
        // If a write fails, the gateway has ended, and `pass_on_output` finds that out.
        let mut gateway = BufWriter::new(gateway);
        let mut forward = async |line: &[u8]| {
            if write_line(&mut gateway, line).await.is_err() {
                std::future::pending::<()>().await;
            }
        };
        for line in replay {
            forward(&line).await;
        }
        while let Some(line) = lines.next(limit).await {
            let line = match line {
                Ok(line) => line,
                // The gateway's request that this answers fails instead.
                Err(Malformed { id: Some(id), is_response: true, error }) => {
                    Message::Response { id, reply: Err(error) }.to_vec().into()
                }
                Err(oversized) => {
                    let _ = self.send(&oversized.into_response().to_vec()).await;
                    continue;
                }
            };
            self.tracker.borrow_mut().record_host_line(&line);
            forward(&line).await;
        }
        let draining = async {
            while self.tracker.borrow().awaits_response() || self.output.try_lock().is_err() {
                self.answered.notified().await;
            }
        };
        timeout(DRAIN_TIMEOUT, draining).map(drop).await;
    }

    async fn send(&self, line: &[u8]) -> io::Result<()> {
        write_line(&mut *self.output.lock().await, line).await
    }
}

async fn write_line(pipe: &mut (impl AsyncWrite + Unpin), line: &[u8]) -> io::Result<()> {
    pipe.write_all(line).await?;
    pipe.write_all(b"\n").await?;
    pipe.flush().await
}

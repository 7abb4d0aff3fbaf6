//! The log on stderr. A thread of its own writes it in batches, so that logging a line needs
//! no system call, and a host that never reads stderr cannot stall the gateway.

use std::{
    env,
    io::{self, IsTerminal, Write},
    thread,
    time::Duration,
};

use bytes::Bytes;
use parking_lot::{Condvar, Mutex};
use tokio::sync::broadcast;
use tracing::Level;
use tracing_subscriber::{filter::Targets, fmt, prelude::*};

const FILTER_VARIABLE: &str = "MCPBAY_LOG";
const FORMAT_VARIABLE: &str = "MCPBAY_LOG_FORMAT";
/// The log target for lines that are shown at every log level.
pub(crate) const ALWAYS: &str = "mcpbay::always";
/// When this much is waiting to be written, further lines are dropped and counted.
const MAX_BUFFERED_BYTES: usize = 4 * 1024 * 1024;
/// A subscriber that is further behind than this misses batches.
const MAX_UNSENT_BATCHES: usize = 64;
/// How long lines are collected before they are written.
const BATCH_DELAY: Duration = Duration::from_millis(20);

pub(crate) struct Log {
    /// Gets each batch too, for the hosts of a background gateway.
    batches: broadcast::Sender<Bytes>,
    buffer: Mutex<Buffer>,
    changed: Condvar,
}

#[derive(Default)]
struct Buffer {
    text: Vec<u8>,
    dropped: usize,
    is_being_written: bool,
    is_flushing: bool,
}

/// Installs the logger. Commands other than `serve` report their own errors, so by default they log
/// very little.
pub(crate) fn start(is_serving: bool) -> &'static Log {
    let (batches, (buffer, changed)) =
        (broadcast::Sender::new(MAX_UNSENT_BATCHES), Default::default());
    let log: &'static Log = Box::leak(Box::new(Log { batches, buffer, changed }));
    let asked = env::var(FILTER_VARIABLE).or_else(|_| env::var("RUST_LOG"));
    let asked = asked.ok().and_then(|filter| filter.parse().ok());
    let default = if is_serving { "info" } else { "error,mcpbay::upstream::rpc::context=warn" };
    let wanted: Targets = asked.unwrap_or_else(|| default.parse().expect("a valid filter"));
    // Only our own targets are enabled, because libraries log whole messages and URLs with secrets.
    let own: Targets = "mcpbay=trace,call=trace".parse().expect("a valid filter");

    let has_colour = io::stderr().is_terminal() && env::var_os("NO_COLOR").is_none();
    let lines = fmt::layer().with_writer(move || log).with_target(false);
    let lines = match env::var(FORMAT_VARIABLE).as_deref() {
        Ok("json") => lines.json().flatten_event(true).boxed(),
        _ => lines.with_ansi(has_colour).boxed(),
    };
    let wanted = wanted.with_target(ALWAYS, Level::INFO);
    tracing_subscriber::registry().with(own).with(wanted).with(lines).init();
    thread::spawn(|| log.write_batches());
    log
}

impl Log {
    /// Returns a receiver of the text that is logged from now on.
    pub(crate) fn subscribe(&self) -> broadcast::Receiver<Bytes> {
        self.batches.subscribe()
    }

    fn write_batches(&self) {
        let mut buffer = self.buffer.lock();
        loop {
            self.changed.wait_while(&mut buffer, |buffer| buffer.text.is_empty());
            self.changed.wait_while_for(&mut buffer, |buffer| !buffer.is_flushing, BATCH_DELAY);
            let Buffer { text, dropped, .. } = std::mem::take(&mut *buffer);
            buffer.is_being_written = true;
            parking_lot::MutexGuard::unlocked(&mut buffer, || {
                let _ = io::stderr().write_all(&text);
                let _ = self.batches.send(text.into());
                if dropped > 0 {
                    tracing::warn!("{dropped} log lines were dropped, because stderr was not read");
                }
            });
            buffer.is_being_written = false;
            self.changed.notify_all();
        }
    }

    /// Waits briefly for the lines so far to be written. This blocks.
    pub(crate) fn flush(&self) {
        let mut buffer = self.buffer.lock();
        buffer.is_flushing = true;
        self.changed.notify_all();
        let is_busy = |buffer: &mut Buffer| buffer.is_being_written || !buffer.text.is_empty();
        self.changed.wait_while_for(&mut buffer, is_busy, 10 * BATCH_DELAY);
    }
}

impl Write for &Log {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let mut buffer = self.buffer.lock();
        if buffer.text.is_empty() {
            self.changed.notify_all();
        }
        if buffer.text.len() < MAX_BUFFERED_BYTES {
            buffer.text.extend_from_slice(line);
        } else {
            buffer.dropped += 1;
        }
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

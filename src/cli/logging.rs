//! The log on stderr. A thread of its own writes it in batches, so that a line costs a call no
//! system call, and a host that never reads stderr cannot stall the gateway.

use std::{
    io::{self, IsTerminal, Write},
    thread,
    time::Duration,
};

use parking_lot::{Condvar, Mutex};
use tracing::Level;
use tracing_subscriber::{filter::Targets, fmt, prelude::*};

const VARIABLE: &str = "MCPBAY_LOG";
const FORMAT_VARIABLE: &str = "MCPBAY_LOG_FORMAT";
/// The target of lines that no level hides.
pub const ALWAYS: &str = "mcpbay::always";
/// Past this, lines are dropped and counted.
const MOST_BUFFERED: usize = 4 * 1024 * 1024;
const GATHERING: Duration = Duration::from_millis(20);

#[derive(Default)]
pub struct Log {
    buffer: Mutex<Buffer>,
    changed: Condvar,
}

#[derive(Default)]
struct Buffer {
    text: Vec<u8>,
    dropped: usize,
    is_being_written: bool,
    is_closing: bool,
}

/// Commands other than `serve` say what went wrong themselves, and log only when asked to.
pub fn start(is_serving: bool) -> &'static Log {
    let log: &'static Log = Box::leak(Box::default());
    let asked = std::env::var(VARIABLE)
        .or_else(|_| std::env::var("RUST_LOG"))
        .ok()
        .and_then(|filter| filter.parse().ok());
    let usual = if is_serving { "info" } else { "error,mcpbay::upstream::child=warn" };
    let wanted: Targets = asked.unwrap_or_else(|| usual.parse().expect("a valid filter"));
    // The libraries log whole messages and URLs, secrets included.
    let own: Targets = "mcpbay=trace,call=trace".parse().expect("a valid filter");

    let has_colour = io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none();
    let lines = fmt::layer().with_writer(move || log).with_target(false);
    let lines = match std::env::var(FORMAT_VARIABLE).as_deref() {
        Ok("json") => lines.json().flatten_event(true).boxed(),
        _ => lines.with_ansi(has_colour).boxed(),
    };
    tracing_subscriber::registry()
        .with(own)
        .with(wanted.with_target(ALWAYS, Level::INFO))
        .with(lines)
        .init();
    thread::spawn(|| log.write_out());
    log
}

impl Log {
    fn write_out(&self) {
        let mut buffer = self.buffer.lock();
        loop {
            self.changed.wait_while(&mut buffer, |buffer| buffer.text.is_empty());
            self.changed.wait_while_for(&mut buffer, |buffer| !buffer.is_closing, GATHERING);
            let Buffer { text, dropped, .. } = std::mem::take(&mut *buffer);
            buffer.is_being_written = true;
            parking_lot::MutexGuard::unlocked(&mut buffer, || {
                let _ = io::stderr().write_all(&text);
                if dropped > 0 {
                    tracing::warn!("{dropped} log lines were dropped, because stderr was not read");
                }
            });
            buffer.is_being_written = false;
            self.changed.notify_all();
        }
    }

    /// Waits a moment for the last lines to be written.
    pub fn flush(&self) {
        let mut buffer = self.buffer.lock();
        buffer.is_closing = true;
        self.changed.notify_all();
        self.changed.wait_while_for(
            &mut buffer,
            |buffer| buffer.is_being_written || !buffer.text.is_empty(),
            10 * GATHERING,
        );
    }
}

impl Write for &Log {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let mut buffer = self.buffer.lock();
        if buffer.text.is_empty() {
            self.changed.notify_all();
        }
        if buffer.text.len() < MOST_BUFFERED {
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

//! Limits how many log lines one server can cause, across all its instances and restarts.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

const WINDOW: Duration = Duration::from_secs(10);

/// The kinds of log lines. Each kind has its own limit, so a flood of output cannot hide a failure.
#[derive(Clone, Copy)]
pub(crate) enum LogKind {
    /// Text that is not MCP, and log messages outside any call.
    Output,
    Stderr,
    Failures,
}

/// The log rate limits of one server.
pub(crate) struct ServerLog {
    server: Arc<str>,
    windows: [Mutex<Window>; 3],
    tasks: TaskTracker,
    stopping: CancellationToken,
}

#[derive(Default)]
struct Window {
    ends: Option<Instant>,
    logged: u32,
    dropped: u64,
}

impl ServerLog {
    pub(crate) fn new(
        server: &Arc<str>,
        tasks: &TaskTracker,
        stopping: &CancellationToken,
    ) -> Arc<Self> {
        let (server, tasks, stopping) = (server.clone(), tasks.clone(), stopping.clone());
        Arc::new(Self { server, windows: Default::default(), tasks, stopping })
    }

    /// Whether one more line may be logged. If not, it is counted, and the count is logged later.
    pub(crate) fn allows(self: &Arc<Self>, kind: LogKind) -> bool {
        let (mut window, now) = (self.windows[kind as usize].lock(), Instant::now());
        let ends = window.ends.filter(|ends| now < *ends).unwrap_or_else(|| {
            window.logged = 0;
            *window.ends.insert(now + WINDOW)
        });
        let max_lines = match kind {
            LogKind::Output => 50,
            LogKind::Stderr => 500,
            LogKind::Failures => 20,
        };
        if window.logged < max_lines {
            window.logged += 1;
            return true;
        }
        window.dropped += 1;
        if window.dropped == 1 {
            self.tasks.spawn(self.clone().log_count(kind, ends));
        }
        false
    }

    async fn log_count(self: Arc<Self>, kind: LogKind, at: Instant) {
        self.stopping.run_until_cancelled(sleep_until(at)).await;
        // While the gateway stops, the count is not reset, so that it is logged only once.
        let mut window = self.windows[kind as usize].lock();
        let count = window.dropped;
        if !self.stopping.is_cancelled() {
            window.dropped = 0;
        }
        let what = match kind {
            LogKind::Output => "lines of its output",
            LogKind::Stderr => "lines of its stderr",
            LogKind::Failures => "reports of its failures",
        };
        tracing::warn!(server = %self.server, "{count} more {what} were left out of the log");
    }
}

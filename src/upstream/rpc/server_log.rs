//! Bounds what one server can make the gateway log, over all its instances and their restarts.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

const WINDOW: Duration = Duration::from_secs(10);

/// Each has a bound of its own, so that a flood of output does not hide a failure.
#[derive(Clone, Copy)]
pub enum LogKind {
    /// Text that is not MCP, and log messages outside any call.
    Output,
    Stderr,
    Failures,
}

pub struct ServerLog {
    server: Arc<str>,
    windows: [Mutex<Window>; 3],
    tasks: TaskTracker,
    stopping: CancellationToken,
}

#[derive(Default)]
struct Window {
    ends: Option<Instant>,
    logged: u32,
    left_out: u64,
}

impl LogKind {
    fn lines_per_window(self) -> u32 {
        match self {
            Self::Output => 50,
            Self::Stderr => 500,
            Self::Failures => 20,
        }
    }
}

impl ServerLog {
    pub fn new(server: &Arc<str>, tasks: &TaskTracker, stopping: &CancellationToken) -> Arc<Self> {
        let (server, tasks, stopping) = (server.clone(), tasks.clone(), stopping.clone());
        Arc::new(Self { server, windows: Default::default(), tasks, stopping })
    }

    /// Whether one more line may be logged. If not, it is counted, and the count is logged later.
    pub fn admits(self: &Arc<Self>, kind: LogKind) -> bool {
        let (mut window, now) = (self.windows[kind as usize].lock(), Instant::now());
        let ends = window.ends.filter(|ends| now < *ends).unwrap_or_else(|| {
            window.logged = 0;
            *window.ends.insert(now + WINDOW)
        });
        if window.logged < kind.lines_per_window() {
            window.logged += 1;
            return true;
        }
        window.left_out += 1;
        if window.left_out == 1 {
            self.tasks.spawn(self.clone().log_count(kind, ends));
        }
        false
    }

    async fn log_count(self: Arc<Self>, kind: LogKind, at: Instant) {
        self.stopping.run_until_cancelled(sleep_until(at)).await;
        // While the gateway stops, the count is not reset, so that it is logged only once.
        let mut window = self.windows[kind as usize].lock();
        let count = window.left_out;
        if !self.stopping.is_cancelled() {
            window.left_out = 0;
        }
        let what = match kind {
            LogKind::Output => "lines of its output",
            LogKind::Stderr => "lines of its stderr",
            LogKind::Failures => "reports of its failures",
        };
        tracing::warn!(server = %self.server, "{count} more {what} were left out of the log");
    }
}

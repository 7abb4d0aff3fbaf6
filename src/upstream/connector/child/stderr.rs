//! Drains a child's stderr and keeps its last lines. A full pipe would block the child.

use std::{
    collections::VecDeque,
    sync::{Arc, LazyLock},
};

use parking_lot::Mutex;
use regex::bytes::Regex;
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, BufReader},
    process::ChildStderr,
};
use tracing::Level;

use crate::{
    credentials::ServerSecrets,
    upstream::rpc::{LinkContext, LogKind},
};

/// How many lines are kept for `mcpbay logs`.
const MAX_LINES: usize = 200;
/// How many of them explain the state of the latest child.
const RECENT_LINES: u64 = 40;
const MAX_LINE_CHARS: usize = 400;
/// The limit on one read. It is far above what is kept, so a secret is complete when it is masked.
const MAX_READ_BYTES: u64 = 80 * 1024;

/// The last lines of the stderr of one instance's children. They are rarely shown, so they are
/// masked only when read.
#[derive(Default)]
pub(crate) struct StderrTail(Mutex<Lines>);

/// Lines are numbered from 0, and the numbers go on when the server restarts.
#[derive(Default)]
struct Lines {
    kept: VecDeque<Vec<u8>>,
    /// The number of the next line.
    end: u64,
    /// The number of the latest child's first line.
    child_start: u64,
}

impl StderrTail {
    pub(super) async fn drain(self: Arc<Self>, stderr: ChildStderr, context: &LinkContext) {
        static COLOURS: LazyLock<Regex> =
            LazyLock::new(|| Regex::new("\x1b\\[[0-9;?]*[A-Za-z]").expect("a valid pattern"));
        let mut stderr = BufReader::new(stderr);
        let mut piece = Vec::new();
        let mut starts_a_line = true;
        let max_bytes = context.secrets.excerpt_input_len(MAX_LINE_CHARS);
        while let Ok(1..) = (&mut stderr).take(MAX_READ_BYTES).read_until(b'\n', &mut piece).await {
            if starts_a_line && !piece.trim_ascii().is_empty() {
                let line = COLOURS.replace_all(&piece, b"");
                let line = &line[..line.len().min(max_bytes)];
                if tracing::enabled!(Level::DEBUG) && context.log.allows(LogKind::Stderr) {
                    let line = context.secrets.excerpt(line, MAX_LINE_CHARS);
                    tracing::debug!(server = %context.backend.name, "stderr: {line}");
                }
                let mut lines = self.0.lock();
                if lines.kept.len() == MAX_LINES {
                    lines.kept.pop_front();
                }
                lines.kept.push_back(line.to_vec());
                lines.end += 1;
            }
            starts_a_line = piece.ends_with(b"\n");
            tokio::task::coop::consume_budget().await;
            piece.clear();
            piece.shrink_to(MAX_LINE_CHARS);
        }
    }

    /// Marks the start of another child.
    pub(super) fn begin_child(&self) {
        let mut lines = self.0.lock();
        lines.child_start = lines.end;
    }

    /// Returns the last lines of the latest child.
    pub(super) fn lines(&self, secrets: &ServerSecrets) -> Vec<String> {
        let Lines { end, child_start, .. } = *self.0.lock();
        self.lines_from(child_start.max(end.saturating_sub(RECENT_LINES)), secrets).1
    }

    /// Returns the lines that are kept from the number `start` on, and the number of the first.
    pub(super) fn lines_from(&self, start: u64, secrets: &ServerSecrets) -> (u64, Vec<String>) {
        // The lines are copied, so that masking does not hold up the reading of the pipe.
        let (first, raw): (_, Vec<_>) = {
            let Lines { kept, end, .. } = &*self.0.lock();
            let count = end.saturating_sub(start).min(kept.len() as u64);
            (end - count, kept.range(kept.len() - count as usize..).cloned().collect())
        };
        (first, raw.iter().map(|line| secrets.log_line(line, MAX_LINE_CHARS)).collect())
    }
}

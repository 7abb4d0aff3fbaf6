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

const MAX_LINES: usize = 40;
const MAX_LINE_CHARS: usize = 400;
/// The limit on one read. It is far above what is kept, so a secret is complete when it is masked.
const MAX_READ_BYTES: u64 = 80 * 1024;

/// The last lines of one child's stderr. They are rarely shown, so they are masked only when read.
#[derive(Default)]
pub(crate) struct StderrTail(Mutex<VecDeque<Vec<u8>>>);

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
                if lines.len() == MAX_LINES {
                    lines.pop_front();
                }
                lines.push_back(line.to_vec());
            }
            starts_a_line = piece.ends_with(b"\n");
            tokio::task::coop::consume_budget().await;
            piece.clear();
            piece.shrink_to(MAX_LINE_CHARS);
        }
    }

    /// Forgets the previous child's lines.
    pub(super) fn clear(&self) {
        self.0.lock().clear();
    }

    pub(super) fn lines(&self, secrets: &ServerSecrets) -> Vec<String> {
        self.0.lock().iter().map(|line| secrets.excerpt(line, MAX_LINE_CHARS)).collect()
    }
}

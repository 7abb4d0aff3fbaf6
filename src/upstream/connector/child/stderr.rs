//! A child's stderr: always drained, since a full pipe would stall it, and the end kept.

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

const LINES: usize = 40;
const LONGEST_LINE: usize = 400;
/// Well past what is kept, so that a secret is whole when it is masked.
const LONGEST_READ: u64 = 80 * 1024;

/// The last lines of one child. Few lines are ever shown, so they are masked only then.
#[derive(Default)]
pub struct StderrTail(Mutex<VecDeque<Vec<u8>>>);

impl StderrTail {
    pub(super) async fn drain(self: Arc<Self>, stderr: ChildStderr, context: &LinkContext) {
        static COLOURS: LazyLock<Regex> =
            LazyLock::new(|| Regex::new("\x1b\\[[0-9;?]*[A-Za-z]").expect("a valid pattern"));
        let mut stderr = BufReader::new(stderr);
        let mut piece = Vec::new();
        let mut starts_a_line = true;
        let addresses = context.secrets.excerpt_reach(LONGEST_LINE);
        while let Ok(1..) = (&mut stderr).take(LONGEST_READ).read_until(b'\n', &mut piece).await {
            if starts_a_line && !piece.trim_ascii().is_empty() {
                let line = COLOURS.replace_all(&piece, b"");
                let line = &line[..line.len().min(addresses)];
                if tracing::enabled!(Level::DEBUG) && context.log.admits(LogKind::Stderr) {
                    let line = context.secrets.excerpt(line, LONGEST_LINE);
                    tracing::debug!(server = %context.backend.name, "stderr: {line}");
                }
                let mut lines = self.0.lock();
                if lines.len() == LINES {
                    lines.pop_front();
                }
                lines.push_back(line.to_vec());
            }
            starts_a_line = piece.ends_with(b"\n");
            tokio::task::coop::consume_budget().await;
            piece.clear();
            piece.shrink_to(LONGEST_LINE);
        }
    }

    /// Forgets the previous child's lines.
    pub(super) fn clear(&self) {
        self.0.lock().clear();
    }

    pub(super) fn lines(&self, secrets: &ServerSecrets) -> Vec<String> {
        self.0.lock().iter().map(|line| secrets.excerpt(line, LONGEST_LINE)).collect()
    }
}

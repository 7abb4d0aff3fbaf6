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
    config::{Backend, Scope},
    upstream::{
        link::Link,
        secrets::ServerSecrets,
        server_log::{ServerLog, Topic},
    },
};

const LINES: usize = 40;
const LINES_IN_SUMMARY: usize = 8;
const LONGEST_LINE: usize = 400;
/// Well past what is kept, so that a secret is whole when it is masked.
const LONGEST_READ: u64 = 80 * 1024;

#[derive(Default)]
pub struct Tail(Mutex<Option<Unmasked>>);

/// The last lines of one child. Few lines are ever shown, so they are masked only then.
struct Unmasked {
    lines: VecDeque<Vec<u8>>,
    secrets: Arc<ServerSecrets>,
}

impl Tail {
    pub(super) async fn drain(self: Arc<Self>, stderr: ChildStderr, link: &Link) {
        static COLOURS: LazyLock<Regex> =
            LazyLock::new(|| Regex::new("\x1b\\[[0-9;?]*[A-Za-z]").expect("a valid pattern"));
        let mut stderr = BufReader::new(stderr);
        let mut piece = Vec::new();
        let mut starts_a_line = true;
        let reach = link.secrets.excerpt_reach(LONGEST_LINE);
        while let Ok(1..) = (&mut stderr).take(LONGEST_READ).read_until(b'\n', &mut piece).await {
            if starts_a_line && !piece.trim_ascii().is_empty() {
                let line = COLOURS.replace_all(&piece, b"");
                let line = &line[..line.len().min(reach)];
                if tracing::enabled!(Level::DEBUG) && link.log.admits(Topic::Stderr) {
                    let line = link.secrets.excerpt(line, LONGEST_LINE);
                    tracing::debug!(server = %link.backend.name, "stderr: {line}");
                }
                if let Some(Unmasked { lines, .. }) = &mut *self.0.lock() {
                    if lines.len() == LINES {
                        lines.pop_front();
                    }
                    lines.push_back(line.to_vec());
                }
            }
            starts_a_line = piece.ends_with(b"\n");
            tokio::task::coop::consume_budget().await;
            piece.clear();
            piece.shrink_to(LONGEST_LINE);
        }
    }

    /// Forgets the previous child's lines.
    pub(super) fn reset(&self, secrets: &Arc<ServerSecrets>) {
        *self.0.lock() = Some(Unmasked { lines: VecDeque::new(), secrets: secrets.clone() });
    }

    pub fn lines(&self) -> Vec<String> {
        let Some(Unmasked { lines, secrets }) = &*self.0.lock() else { return Vec::new() };
        lines.iter().map(|line| secrets.excerpt(line, LONGEST_LINE)).collect()
    }

    /// The end of a sentence about a failure; empty if the child said nothing.
    pub(in crate::upstream) fn summary(&self, server: &Backend, log: &Arc<ServerLog>) -> String {
        let lines = self.lines();
        match &lines[lines.len().saturating_sub(LINES_IN_SUMMARY)..] {
            [] => String::new(),
            // Every user hears of its failure, and its stderr may tell of any one of them.
            last if server.scope == Scope::Shared => {
                if log.admits(Topic::Failures) {
                    tracing::warn!(
                        "the end of the stderr of server `{}`:\n  {}",
                        server.name,
                        last.join("\n  ")
                    );
                }
                ". Its stderr is in the gateway's log".into()
            }
            last => format!(". The end of its stderr:\n  {}", last.join("\n  ")),
        }
    }
}

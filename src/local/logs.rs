//! Sends the stderr of a server's instances to `mcpbay logs`.

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use serde::{Deserialize, Serialize};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::Connection;
use crate::{
    app::{App, InstanceReport},
    quota::blocking,
    upstream::{Instance, ServerState},
};

/// How often new lines are looked for. Polling costs a server nothing while nobody follows it.
const POLL_INTERVAL: Duration = Duration::from_millis(100);

/// The lines that one instance has written since its last chunk.
#[derive(Serialize, Deserialize)]
pub(crate) struct Chunk {
    /// Tells apart the instances on one connection.
    pub id: usize,
    pub instance: InstanceReport,
    /// How many lines before these were no longer kept.
    pub skipped: u64,
    pub lines: Vec<String>,
}

/// Remembers how far each instance of a server has been read.
struct Reader {
    app: Arc<App>,
    server: String,
    cursors: Vec<Cursor>,
    last_id: usize,
}

struct Cursor {
    id: usize,
    instance: Arc<Instance>,
    next_line: u64,
}

/// Answers with the lines so far. To `follow`, it then sends new ones until the client leaves or
/// the gateway has `stopped`.
pub(super) async fn send(
    app: &Arc<App>,
    mut connection: Connection,
    server: String,
    follow: bool,
    stopped: &CancellationToken,
) -> Result<()> {
    let known = app.gateway.config.get().server(&server).map(drop);
    let reader = Reader { app: app.clone(), server, cursors: Vec::new(), last_id: 0 };
    let (mut reader, mut chunks) = reader.read().await;
    let mut goes_on = follow && known.is_ok();
    connection.answer(known.map(|()| chunks)).await?;
    while goes_on {
        let ending = stopped.run_until_cancelled(connection.closed());
        goes_on = timeout(POLL_INTERVAL, ending).await.is_err();
        (reader, chunks) = reader.read().await;
        if !chunks.is_empty() {
            connection.send(&chunks).await?;
        }
    }
    Ok(())
}

impl Reader {
    /// Masking takes time, so this runs on another thread.
    async fn read(mut self) -> (Self, Vec<Chunk>) {
        blocking(move || {
            self.add_new_instances();
            let mut chunks = Vec::new();
            // An instance that has been replaced is read once more after its end.
            self.cursors.retain_mut(|Cursor { id, instance, next_line }| {
                let has_ended = instance.is_retired()
                    && matches!(
                        instance.health().state,
                        ServerState::Stopped | ServerState::Failed
                    );
                let (first, lines) = instance.stderr_from(*next_line);
                if !lines.is_empty() {
                    let skipped = first - *next_line;
                    *next_line = first + lines.len() as u64;
                    let instance = InstanceReport::of(&self.app.gateway, instance);
                    chunks.push(Chunk { id: *id, instance, skipped, lines });
                }
                !has_ended
            });
            (self, chunks)
        })
        .await
    }

    fn add_new_instances(&mut self) {
        for instance in self.app.gateway.pool.instances() {
            let is_known = || self.cursors.iter().any(|it| Arc::ptr_eq(&it.instance, &instance));
            if *instance.backend.name == *self.server && !is_known() {
                self.last_id += 1;
                self.cursors.push(Cursor { id: self.last_id, instance, next_line: 0 });
            }
        }
    }
}

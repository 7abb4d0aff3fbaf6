//! Notifies the other replicas of changes, through `NOTIFY` and `LISTEN`.

use std::{future::poll_fn, sync::Arc, time::Duration};

use anyhow::Result;
use tokio::{
    sync::Notify,
    time::{sleep, timeout},
};

use super::Postgres;

const RECONNECT_DELAY: Duration = Duration::from_secs(2);

impl Postgres {
    pub(crate) async fn announce(&self) -> Result<()> {
        Ok(self.pool.get().await?.batch_execute("NOTIFY mcpbay").await?)
    }

    /// Notifies `changed` after each announcement, and whenever one may have been missed.
    pub(crate) async fn listen(self: Arc<Self>, changed: Arc<Notify>) {
        loop {
            if let Err(error) = self.listen_while_connected(&changed).await {
                tracing::debug!("cannot listen to the store: {error:#}");
            }
            sleep(RECONNECT_DELAY).await;
        }
    }

    async fn listen_while_connected(&self, changed: &Notify) -> Result<()> {
        let connecting = self.config.connect(self.tls.clone());
        let (client, mut connection) =
            timeout(self.pool.timeouts().create.unwrap_or_default(), connecting).await??;
        let subscribe = async {
            client.batch_execute("LISTEN mcpbay").await?;
            changed.notify_one();
            anyhow::Ok(())
        };
        let receive = async {
            while poll_fn(|context| connection.poll_message(context)).await.transpose()?.is_some() {
                changed.notify_one();
            }
            anyhow::bail!("the connection has ended")
        };
        tokio::try_join!(subscribe, receive).map(|((), ())| ())
    }
}

//! The gateway's side of the local socket.

use std::{
    future::ready,
    path::Path,
    sync::{Arc, OnceLock},
    time::Duration,
};

use anyhow::{Result, anyhow, bail};
use bytes::Bytes;
use futures_util::FutureExt;
use parking_lot::Mutex;
use tokio::{
    io::AsyncWriteExt,
    sync::broadcast::{Receiver, error::RecvError},
    time::{sleep, timeout},
};
use tokio_util::{
    sync::CancellationToken,
    task::{TaskTracker, task_tracker::TaskTrackerToken},
};

use super::{
    Connection, Kind, OpenConsole, Request, logs, records,
    restart::restart,
    socket::{self, Listener},
};
use crate::{
    app::{App, Report},
    endpoint::stdio,
    identity::{Access, SessionId},
    logging::Log,
    quota::blocking,
    weak_map::WeakMap,
    workspace::{Origin, Workspace},
};

/// How long a background gateway waits for its first connection.
const FIRST_CONNECTION_TIMEOUT: Duration = Duration::from_secs(10);
/// How long the calls of a host that has left may take to end, and its log to be sent.
const CLEANUP_TIMEOUT: Duration = Duration::from_secs(1);

pub(crate) struct Server {
    pub(super) app: Arc<App>,
    kind: Kind,
    /// The URL of the MCP endpoint, if the gateway serves HTTP.
    pub http: OnceLock<String>,
    log: &'static Log,
    /// The log from the start, for the host that has started the gateway.
    first_log: Mutex<Option<Receiver<Bytes>>>,
    /// What keeps a background gateway running: hosts, consoles, and requests not yet read.
    clients: TaskTracker,
    /// Cancelled by the first host or console. A command that only looks does not count.
    first_client: CancellationToken,
    /// The tasks that send the log to hosts, or a server's stderr to `mcpbay logs`.
    log_senders: TaskTracker,
    /// For each attached host, by its id: set when its log connection is to be closed.
    finished: WeakMap<u64, CancellationToken>,
    /// Set when the gateway stops serving hosts, and then when it has stopped altogether.
    stopping: CancellationToken,
    stopped: CancellationToken,
}

impl Server {
    /// `first_log` has what was logged while the app was starting.
    pub(crate) fn new(
        app: &Arc<App>,
        kind: Kind,
        log: &'static Log,
        first_log: Option<Receiver<Bytes>>,
    ) -> Arc<Self> {
        let (clients, log_senders, finished, stopping, stopped) = Default::default();
        let (app, first_log) = (app.clone(), Mutex::new(first_log));
        Arc::new(Self {
            app,
            kind,
            http: OnceLock::new(),
            log,
            first_log,
            clients,
            first_client: CancellationToken::new(),
            log_senders,
            finished,
            stopping,
            stopped,
        })
    }

    /// Starts to listen. A background gateway's record has a path that its hosts can work out.
    pub(crate) fn listen(&self, record: Option<&Path>) -> Result<Listener> {
        let state = &self.app.gateway.state;
        state.check_unlocked()?;
        let own = || records::path(state.dir(), &socket::random_token());
        let record = record.map_or_else(own, |path| Ok(path.into()))?;
        Listener::bind(&record, self.kind, &self.app.reloader.location().path)
    }

    /// Serves connections. This returns only in a background gateway, once nobody uses it.
    pub(crate) async fn serve(self: &Arc<Self>, listener: Listener) {
        let _stopping = self.stopping.clone().drop_guard();
        let first_client = self.first_client.clone().cancelled_owned();
        self.clients.spawn(timeout(FIRST_CONNECTION_TIMEOUT, first_client));
        self.clients.close();
        loop {
            tokio::select! {
                biased;
                accepted = listener.accept() => {
                    let Ok(opening) = accepted else {
                        // The process is out of descriptors, most likely.
                        sleep(CLEANUP_TIMEOUT / 4).await;
                        continue;
                    };
                    let (server, client) = (self.clone(), self.clients.token());
                    tokio::spawn(async move { server.handle(opening.await?, client).await });
                }
                () = self.clients.wait(), if self.kind == Kind::Background => return,
            }
        }
    }

    /// Sends the last of the log to the hosts that wait for the gateway's end.
    pub(crate) async fn finish(&self) {
        self.stopped.cancel();
        self.log_senders.close();
        let _ = timeout(CLEANUP_TIMEOUT, self.log_senders.wait()).await;
    }

    async fn handle(
        &self,
        (mut connection, request): (Connection, Request),
        client: TaskTrackerToken,
    ) -> Result<()> {
        if matches!(request, Request::Attach { .. } | Request::Log { .. } | Request::Console { .. })
        {
            self.first_client.cancel();
        }
        match request {
            Request::Attach { id, origin, profile } => {
                let finished = self.finished(id);
                self.serve_host(connection, origin, profile.as_deref(), &finished).await;
                drop(client);
                // The last host waits until the gateway has ended, as it would for a private one.
                if !self.clients.is_empty() {
                    finished.cancel();
                }
                Ok(())
            }
            Request::Log { id } => {
                drop(client);
                self.log_senders.track_future(self.send_log(connection, id)).await
            }
            Request::Console { origin, port } => {
                let opened = OpenConsole::new(&self.app, origin, port).await;
                let link =
                    opened.as_ref().map(|it| it.link.clone()).map_err(|error| anyhow!("{error:#}"));
                let _ = connection.answer(link).await;
                let stop = self.stopping.run_until_cancelled(connection.closed()).map(drop);
                opened?.serve(stop).await;
                Ok(())
            }
            Request::Status => {
                drop(client);
                let (app, http) = (self.app.clone(), self.http.get().cloned());
                connection.answer(Ok(blocking(move || Report::of(&app, http)).await)).await
            }
            Request::Logs { server, follow } => {
                drop(client);
                let sending = logs::send(&self.app, connection, server, follow, &self.stopped);
                self.log_senders.track_future(sending).await
            }
            Request::Restart { server } => {
                connection.answer(restart(&self.app, &server).await).await
            }
            Request::Reload => {
                self.app.reloader.reload().await;
                connection.answer(Ok(())).await
            }
        }
    }

    fn finished(&self, id: u64) -> Arc<CancellationToken> {
        self.finished.get_or_insert_with(id, || self.stopped.child_token())
    }

    async fn serve_host(
        &self,
        mut connection: Connection,
        origin: Origin,
        profile: Option<&str>,
        finished: &CancellationToken,
    ) {
        let (app, gateway) = (&self.app, &self.app.gateway);
        let workspace = match self.attach(origin, profile).await {
            Ok(workspace) => workspace,
            Err(error) => return drop(connection.answer(Err::<(), _>(error)).await),
        };
        let _ = connection.answer(Ok(gateway.config.get().limits.message.as_u64())).await;
        let session = gateway
            .sessions
            .open(SessionId::random(), Access::local(profile, Some(workspace.clone())));
        let dropped = session.dropped.clone();
        // The relay has already waited for the last responses when it closes the connection.
        let stop = self.stopping.run_until_cancelled(workspace.detached.cancelled()).map(drop);
        stdio::serve(gateway, session, tokio::io::split(connection.0), ready(()), stop).await;
        let _ = timeout(CLEANUP_TIMEOUT, dropped.cancelled()).await;
        let is_listing = app.detach(&workspace).await;
        // The file may have been refused only because it lacks this host's profile.
        if profile.is_some() && app.reloader.error().is_some() && self.clients.len() > 1 {
            app.reloader.reload().await;
        }
        if is_listing {
            finished.cancel();
            app.finish_first_listings().await;
        }
    }

    async fn attach(&self, origin: Origin, profile: Option<&str>) -> Result<Arc<Workspace>> {
        if self.kind != Kind::Background {
            bail!("this gateway takes no other hosts");
        }
        self.app.reloader.catch_up().await;
        // The file may deny what the config in force allows, and may be valid for this host.
        if self.app.reloader.error().is_some() && self.app.reloader.has_workspaces().await {
            bail!("the background gateway could not load the config's last change");
        }
        self.app.reloader.attach(origin, profile).await
    }

    async fn send_log(&self, mut connection: Connection, id: u64) -> Result<()> {
        let (finished, log) = (self.finished(id), self.log);
        let first = self.first_log.lock().take();
        let mut batches = first.unwrap_or_else(|| log.subscribe());
        connection.answer(Ok(())).await?;
        let mut last_lines =
            std::pin::pin!(finished.cancelled().then(|()| blocking(|| log.flush())));
        loop {
            tokio::select! {
                biased;
                batch = batches.recv() => match batch {
                    Ok(text) => connection.0.write_all(&text).await?,
                    Err(RecvError::Lagged(_)) => {}
                    Err(RecvError::Closed) => return Ok(()),
                },
                () = &mut last_lines => break,
            }
        }
        // The last batch may have come after `recv` was polled.
        while let Ok(text) = batches.try_recv() {
            connection.0.write_all(&text).await?;
        }
        Ok(())
    }
}

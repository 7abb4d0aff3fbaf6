//! The console that `mcpbay console` opens.

use std::sync::Arc;

use anyhow::Result;

use crate::{
    app::App,
    console::{Console, Role},
    endpoint::http::{self, Socket},
    workspace::{Origin, Workspace},
};

/// A console that listens, and is ready to be served.
pub(crate) struct OpenConsole {
    /// The link that signs in once.
    pub link: String,
    app: Arc<App>,
    console: Console,
    workspace: Arc<Workspace>,
    listener: (Socket, tokio::net::TcpListener),
}

impl OpenConsole {
    /// Listens for a browser on this port of 127.0.0.1.
    pub(crate) async fn new(app: &Arc<App>, origin: Origin, port: u16) -> Result<Self> {
        let listener = Socket::loopback(port).listen().await?;
        let workspace = app.reloader.attach(origin, None).await?;
        let console = Console::new(app, &listener.0, Role::Standalone(workspace.clone()));
        Ok(Self {
            link: console.create_sign_in_link(),
            app: app.clone(),
            console,
            workspace,
            listener,
        })
    }

    /// Serves only the console: a user of stdio has not asked for MCP on a port.
    pub(crate) async fn serve(self, stop: impl Future<Output = ()>) {
        let Self { app, console, workspace, listener, .. } = self;
        http::serve_only(&app.gateway, listener, |auth| console.routes(auth), stop).await;
        if app.detach(&workspace).await {
            app.finish_first_listings().await;
        }
    }
}

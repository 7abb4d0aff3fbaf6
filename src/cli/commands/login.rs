//! `mcpbay login` and `mcpbay logout`

use std::{
    io::{self, Write},
    net::Ipv4Addr,
    thread,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use axum::{Router, http::Uri};
use clap::Args;
use tokio::{
    net::TcpListener,
    sync::{mpsc, oneshot},
    time::timeout,
};
use tokio_util::sync::CancellationToken;
use url::{Host, Url};

use super::secret::UserOption;
use crate::{
    admin::{self, open_keyring, with_journal},
    cli::terminal::{self, notify},
    config::Location,
    credentials::OAuthAccount,
    identity::User,
};

/// How long the callback listener stays open for the browser to receive its last page.
const LAST_PAGE_WAIT: Duration = Duration::from_secs(1);
const WRONG_CALLBACK: &str = "That address is not the answer to this login.";

/// Log in to a remote server that wants OAuth
#[derive(Args)]
pub(crate) struct Login {
    server: String,

    /// Only print the address to open, as on a machine without a browser
    #[arg(long)]
    no_browser: bool,

    #[command(flatten)]
    user: UserOption,
}

/// Forget the login to a remote server
#[derive(Args)]
pub(crate) struct Logout {
    server: String,

    #[command(flatten)]
    user: UserOption,
}

/// The address that the browser was redirected to, and a channel for the text of the page that the
/// browser then shows. An address that was pasted has no channel.
type Callback = (String, Option<oneshot::Sender<String>>);

impl Login {
    pub(crate) async fn run(self, location: Location) -> Result<()> {
        let (config, server) = (location.load()?, &self.server);
        let keyring = open_keyring(&config).await?;
        let user = self.user.name_for_login(&config, server)?;
        let account = keyring.account(&config, server, user).await?;
        let (redirect_url, listener) = bind_callback(account.redirect_url()).await?;
        let address = account.begin_login(user, &redirect_url).await?;

        eprintln!("To log in to `{server}`, open this address:");
        writeln!(io::stdout(), "{address}")?;
        eprintln!(
            "If the browser ends on a page that does not load, paste that page's address here."
        );
        // The local browser is signed in as the person who runs this, and not as the named user.
        if !self.no_browser && user == User::LOCAL {
            let _ = open::that_detached(address.as_str());
        }

        let (sender, mut callbacks) = mpsc::channel(8);
        let done = CancellationToken::new();
        let serving = listener.map(|it| tokio::spawn(serve(it, sender.clone(), done.clone())));
        thread::spawn(move || read_pasted(&sender));
        let base = Url::parse(&redirect_url)?;
        let mut finish = async |journal: &_| loop {
            let (url, page) = callbacks.recv().await.context("no address was pasted")?;
            let url = base.join(&url).unwrap_or_else(|_| base.clone());
            let finished = admin::logins::finish(&keyring, journal, &config, user, &url).await;
            let message = match &finished {
                Ok(true) => format!("Logged in to {server}. You can close this page."),
                Ok(false) => WRONG_CALLBACK.to_owned(),
                Err(error) => format!("mcpbay: {error:#}"),
            };
            if let Some(page) = page {
                let _ = page.send(message);
            } else if let Ok(false) = finished {
                eprintln!("{WRONG_CALLBACK} Paste all of it.");
            }
            if finished? {
                return anyhow::Ok(());
            }
        };
        let outcome = with_journal(&config, notify, async |journal| {
            let finished = timeout(OAuthAccount::LOGIN_TIMEOUT, finish(journal)).await;
            finished.context("the login was not finished in time")?
        })
        .await;
        done.cancel();
        if let Some(serving) = serving {
            let _ = timeout(LAST_PAGE_WAIT, serving).await;
        }
        outcome?;
        let whom = if account.is_shared() { "all users" } else { user };
        eprintln!("Logged in to `{server}` for {}.", terminal::escape(whom));
        Ok(())
    }
}

/// Returns the redirect URL, and a listener for it if the URL is on this machine.
async fn bind_callback(configured: Option<&str>) -> Result<(String, Option<TcpListener>)> {
    let Some(configured) = configured else {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        return Ok((format!("http://{}/callback", listener.local_addr()?), Some(listener)));
    };
    let url = Url::parse(configured)?;
    let address: std::net::IpAddr = match url.host().filter(|_| url.scheme() == "http") {
        Some(Host::Domain("localhost")) => Ipv4Addr::LOCALHOST.into(),
        Some(Host::Ipv4(address)) if address.is_loopback() => address.into(),
        Some(Host::Ipv6(address)) if address.is_loopback() => address.into(),
        _ => return Ok((configured.into(), None)),
    };
    let listener = TcpListener::bind((address, url.port().unwrap_or(80))).await;
    let listener = listener.with_context(|| format!("cannot listen at `redirect_url` {url}"))?;
    Ok((configured.into(), Some(listener)))
}

async fn serve(listener: TcpListener, callbacks: mpsc::Sender<Callback>, done: CancellationToken) {
    let page = async move |uri: Uri| {
        let (page, message) = oneshot::channel();
        let _ = callbacks.send((uri.to_string(), Some(page))).await;
        ([("x-content-type-options", "nosniff")], message.await.unwrap_or_default())
    };
    let serving = axum::serve(listener, Router::new().fallback(page));
    let _ = serving.with_graceful_shutdown(done.cancelled_owned()).await;
}

fn read_pasted(callbacks: &mpsc::Sender<Callback>) {
    for line in io::stdin().lines().map_while(Result::ok) {
        let line = line.trim().trim_matches(['"', '\'', '<', '>']);
        if !line.is_empty() {
            let _ = callbacks.blocking_send((line.to_owned(), None));
        }
    }
}

impl Logout {
    pub(crate) async fn run(self, location: Location) -> Result<()> {
        let (config, server) = (location.load()?, &self.server);
        let user = self.user.name_for_login(&config, server)?;
        let keyring = open_keyring(&config).await?;
        let existed = with_journal(&config, notify, async |journal| {
            admin::logins::log_out(&keyring, journal, &config, server, user).await
        });
        ensure!(existed.await?, "{user} is not logged in to `{server}`");
        eprintln!("Logged out of `{server}`.");
        Ok(())
    }
}

//! `mcpbay login` and `mcpbay logout`

use std::{
    io::{self, Write},
    net::Ipv4Addr,
    process::ExitCode,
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

use super::{
    secret::{Whose, open_keyring},
    text,
};
use crate::{
    config::Location,
    upstream::{Account, User},
};

/// How long the browser gets to fetch its last page.
const FAREWELL: Duration = Duration::from_secs(1);
const STRAY: &str = "That address is not the answer to this login.";

/// Log in to a remote server that wants OAuth
#[derive(Args)]
pub struct Login {
    server: String,

    /// Only print the address to open, as on a machine without a browser
    #[arg(long)]
    no_browser: bool,

    #[command(flatten)]
    whose: Whose,
}

/// Forget the login to a remote server
#[derive(Args)]
pub struct Logout {
    server: String,

    #[command(flatten)]
    whose: Whose,
}

/// Where the browser ended up, and the way to its page unless the address was pasted.
type Answer = (String, Option<oneshot::Sender<String>>);

impl Login {
    pub async fn run(self, location: Location) -> Result<ExitCode> {
        let (config, server) = (location.load()?, &self.server);
        let keyring = open_keyring(&config).await?;
        let user = self.whose.name_at(&config, server)?;
        let account = keyring.account(&config, server, user).await?;
        let (redirect_url, listener) = callback(account.redirect_url()).await?;
        let address = account.begin_login(user, &redirect_url).await?;

        eprintln!("To log in to `{server}`, open this address:");
        writeln!(io::stdout(), "{address}")?;
        eprintln!(
            "If the browser ends on a page that does not load, paste that page's address here."
        );
        // The browser of whoever runs this is signed in as them, and not as the named user.
        if !self.no_browser && user == User::LOCAL {
            let _ = open::that_detached(address.as_str());
        }

        let (sender, mut answers) = mpsc::channel(8);
        let done = CancellationToken::new();
        let serving = listener.map(|it| tokio::spawn(serve(it, sender.clone(), done.clone())));
        thread::spawn(move || read_pasted(&sender));
        let base = Url::parse(&redirect_url)?;
        let finishing = async {
            loop {
                let (answer, page) = answers.recv().await.context("no address was pasted")?;
                let answer = base.join(&answer).unwrap_or_else(|_| base.clone());
                let finished = keyring.finish_login(&config, user, &answer).await;
                let words = match &finished {
                    Ok(Some(_)) => format!("Logged in to {server}. You can close this page."),
                    Ok(None) => STRAY.to_owned(),
                    Err(error) => format!("mcpbay: {error:#}"),
                };
                match page {
                    Some(page) => drop(page.send(words)),
                    None if matches!(finished, Ok(None)) => eprintln!("{STRAY} Paste all of it."),
                    None => {}
                }
                if finished?.is_some() {
                    return anyhow::Ok(());
                }
            }
        };
        let outcome = timeout(Account::LOGIN_TIME, finishing).await;
        done.cancel();
        if let Some(serving) = serving {
            let _ = timeout(FAREWELL, serving).await;
        }
        outcome.context("the login was not finished in time")??;
        super::record(&config, "logged_in", Some(user), server).await?;
        let whom = if account.is_shared() { "all users" } else { user };
        eprintln!("Logged in to `{server}` for {}.", text::harmless(whom));
        Ok(ExitCode::SUCCESS)
    }
}

/// Where the browser is sent afterwards, and what listens there if that is this machine.
async fn callback(configured: Option<&str>) -> Result<(String, Option<TcpListener>)> {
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

async fn serve(listener: TcpListener, answers: mpsc::Sender<Answer>, done: CancellationToken) {
    let page = async move |uri: Uri| {
        let (page, words) = oneshot::channel();
        let _ = answers.send((uri.to_string(), Some(page))).await;
        ([("x-content-type-options", "nosniff")], words.await.unwrap_or_default())
    };
    let serving = axum::serve(listener, Router::new().fallback(page));
    let _ = serving.with_graceful_shutdown(done.cancelled_owned()).await;
}

fn read_pasted(answers: &mpsc::Sender<Answer>) {
    for line in io::stdin().lines().map_while(Result::ok) {
        let line = line.trim().trim_matches(['"', '\'', '<', '>']);
        if !line.is_empty() {
            let _ = answers.blocking_send((line.to_owned(), None));
        }
    }
}

impl Logout {
    pub async fn run(self, location: Location) -> Result<ExitCode> {
        let (config, server) = (location.load()?, &self.server);
        let user = self.whose.name_at(&config, server)?;
        let was_there = open_keyring(&config).await?.log_out(&config, server, user).await?;
        ensure!(was_there, "{user} is not logged in to `{server}`");
        super::record(&config, "logged_out", Some(user), server).await?;
        eprintln!("Logged out of `{server}`.");
        Ok(ExitCode::SUCCESS)
    }
}

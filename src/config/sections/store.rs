//! The `[store]` section: the PostgreSQL database that replicas share.

use std::{fmt, net::IpAddr, path::PathBuf};

use anyhow::{anyhow, bail, ensure};
use percent_encoding::percent_decode_str;
use schemars::JsonSchema;
use serde::Deserialize;
use tokio_postgres::config::{Config, Host, SslMode};

use crate::config::{Loader, Scalar, Source, Spanned, Template, UNSET_VALUE, paths::expand_home};

const URL_FIX: &str = "write postgres://USER:PASSWORD@HOST/DATABASE, with any `@` or `%` in the \
    password as %40 or %25";

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct StoreEntry {
    /// The `postgres://` URL of the database that replicas share. If this is not set, the store is
    /// SQLite in the state folder.
    url: Option<Spanned<Scalar>>,
}

/// The validated settings for connecting to PostgreSQL.
#[derive(Clone, PartialEq)]
pub struct Store {
    pub connection: Config,
    /// A file of root certificates to trust in place of the system's.
    pub root_certs: Option<PathBuf>,
}

impl StoreEntry {
    pub(crate) fn resolve(&self, loader: &mut Loader) -> Option<Store> {
        let raw = self.url.as_ref()?;
        let url = Template::resolve_required(raw, loader)?;
        if url.variables().any(|(_, value)| value == UNSET_VALUE) {
            return None;
        }
        let url = url.fill(|_| Err(anyhow!("it cannot differ from one user to the next")));
        let store = url.and_then(|url| Store::parse(url.trim(), loader.source));
        let offset = raw.span().start;
        store.map_err(|why| loader.report(offset, "the store's `url` is unusable", why)).ok()
    }
}

impl Store {
    /// Parses a connection URL. An error never contains the password.
    fn parse(url: &str, source: &Source) -> anyhow::Result<Self> {
        let after_login = url.find('@').unwrap_or(0);
        let query = url[after_login..].find('?').map_or(url.len(), |at| after_login + at);
        let (address, query) = url.split_at(query);
        let is_url = ["postgres://", "postgresql://"].iter().any(|it| address.starts_with(it));
        ensure!(is_url && address.matches('@').count() <= 1, URL_FIX);

        // The client library supports neither `sslrootcert` nor the `verify-*` modes.
        let (mut mode, mut root_certs, mut rest) = ("prefer", None, Vec::new());
        for pair in query.trim_start_matches('?').split_terminator('&') {
            match pair.split_once('=') {
                Some(("sslmode", value)) => mode = value,
                Some(("sslrootcert", path)) => root_certs = Some(path),
                _ => rest.push(pair),
            }
        }
        let mut connection: Config = format!("{address}?{}", rest.join("&"))
            .parse()
            .map_err(|error| anyhow!("{:#}; {URL_FIX}", anyhow::Error::from(error)))?;
        ensure!(!connection.get_hosts().is_empty(), URL_FIX);
        let is_local = connection.get_hosts().iter().all(is_local)
            && connection.get_hostaddrs().iter().all(IpAddr::is_loopback);
        connection.ssl_mode(match mode {
            "disable" => SslMode::Disable,
            "allow" | "prefer" if is_local && root_certs.is_none() => SslMode::Disable,
            "allow" | "prefer" | "require" | "verify-ca" | "verify-full" => SslMode::Require,
            _ => bail!("as `sslmode`, use verify-full or disable"),
        });
        let root_certs = root_certs.filter(|path| *path != "system").map(|path| {
            source.folder().join(expand_home(&percent_decode_str(path).decode_utf8_lossy()))
        });
        Ok(Self { connection, root_certs })
    }

    pub fn password(&self) -> Option<String> {
        Some(String::from_utf8_lossy(self.connection.get_password()?).into())
    }
}

fn is_local(host: &Host) -> bool {
    match host {
        Host::Tcp(name) if name == "localhost" => true,
        Host::Tcp(name) => name.parse().is_ok_and(|address: IpAddr| address.is_loopback()),
        #[cfg(unix)]
        Host::Unix(_) => true,
    }
}

/// Shows the host, the port and the database, but not the user or the password.
impl fmt::Display for Store {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.connection.get_hosts()[0] {
            Host::Tcp(name) => f.write_str(name)?,
            #[cfg(unix)]
            Host::Unix(path) => write!(f, "{}", path.display())?,
        }
        self.connection.get_ports().first().map_or(Ok(()), |port| write!(f, ":{port}"))?;
        write!(f, "/{}", self.connection.get_dbname().unwrap_or_default())
    }
}

//! The `[store]` section: the PostgreSQL database that replicas share.

use std::{fmt, net::IpAddr, path::PathBuf};

use percent_encoding::percent_decode_str;
use schemars::JsonSchema;
use serde::Deserialize;
use tokio_postgres::config::{Config, Host, SslMode};

use super::{
    Environment, Source, Spanned, edit::STAND_IN, paths::expand_home, problem::Report,
    server_entry::required_template, template::Scalar,
};

const FORM: &str = "write postgres://USER:PASSWORD@HOST/DATABASE, with any `@` or `%` in the \
    password as %40 or %25";

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(super) struct StoreEntry {
    /// `postgres://…`. Without it, the store is SQLite in the state folder.
    url: Option<Spanned<Scalar>>,
}

/// The validated settings for connecting to PostgreSQL.
#[derive(Clone, PartialEq)]
pub struct Store {
    pub connection: Config,
    /// A file of root certificates to trust in place of the system's.
    pub authorities: Option<PathBuf>,
}

impl StoreEntry {
    pub fn resolve(&self, environment: Environment, report: &mut Report) -> Option<Store> {
        let written = self.url.as_ref()?;
        let (offset, url) =
            (written.span().start, required_template(written, environment, report)?);
        if url.variables().any(|(_, value)| value == STAND_IN) {
            return None;
        }
        let url = url.fill(|_| Err("it cannot differ from one user to the next".to_owned()));
        let store = url.and_then(|url| Store::parse(url.trim(), report.source));
        store.map_err(|why| report.add(offset, "the store's `url` is unusable", why)).ok()
    }
}

impl Store {
    /// Parses a connection URL. An error never contains the password.
    fn parse(url: &str, source: &Source) -> Result<Self, String> {
        let after_login = url.find('@').unwrap_or(0);
        let query = url[after_login..].find('?').map_or(url.len(), |at| after_login + at);
        let (address, query) = url.split_at(query);
        let is_url = ["postgres://", "postgresql://"].iter().any(|it| address.starts_with(it));
        if !is_url || address.matches('@').count() > 1 {
            return Err(FORM.into());
        }

        // The client library supports neither `sslrootcert` nor the `verify-*` modes.
        let (mut mode, mut authorities, mut rest) = ("prefer", None, Vec::new());
        for pair in query.trim_start_matches('?').split_terminator('&') {
            match pair.split_once('=') {
                Some(("sslmode", value)) => mode = value,
                Some(("sslrootcert", path)) => authorities = Some(path),
                _ => rest.push(pair),
            }
        }
        let mut connection: Config = format!("{address}?{}", rest.join("&"))
            .parse()
            .map_err(|error| format!("{:#}; {FORM}", anyhow::Error::from(error)))?;
        if connection.get_hosts().is_empty() {
            return Err(FORM.into());
        }
        let is_local = connection.get_hosts().iter().all(is_local)
            && connection.get_hostaddrs().iter().all(IpAddr::is_loopback);
        connection.ssl_mode(match mode {
            "disable" => SslMode::Disable,
            "allow" | "prefer" if is_local && authorities.is_none() => SslMode::Disable,
            "allow" | "prefer" | "require" | "verify-ca" | "verify-full" => SslMode::Require,
            _ => return Err("as `sslmode`, use verify-full or disable".into()),
        });
        let authorities = authorities.filter(|path| *path != "system").map(|path| {
            source.folder().join(expand_home(&percent_decode_str(path).decode_utf8_lossy()))
        });
        Ok(Self { connection, authorities })
    }

    pub fn password(&self) -> Option<String> {
        Some(String::from_utf8_lossy(self.connection.get_password()?).into())
    }
}

fn is_local(host: &Host) -> bool {
    match host {
        Host::Tcp(name) => {
            name == "localhost" || name.parse().is_ok_and(|it: IpAddr| it.is_loopback())
        }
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

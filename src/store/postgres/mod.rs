//! PostgreSQL, the database that replicas share.

mod dialect;
mod notify;
mod tls;

use std::{error::Error as _, io, time::Duration};

use anyhow::{Context, Result, ensure};
use deadpool_postgres::{Manager, ManagerConfig, Pool, PoolError, RecyclingMethod, Runtime};
use tokio::runtime::Handle;
use tokio_postgres::{Client, Config, IsolationLevel};
use tokio_postgres_rustls::MakeRustlsConnect;

use self::dialect::wait;
use super::{Access, MasterKey, Row, Sql, TableGroup, migrations, sql::LOCK_TIMEOUT};
use crate::config::Store;

const MAX_CONNECTIONS: usize = 16;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// TCP keepalive probes start after a connection has been idle for this long.
const KEEPALIVE: Duration = Duration::from_secs(15);
/// The first key of our advisory locks, whose numbers are global to the database. It is `mcpb` in
/// ASCII.
const LOCK_CLASS: i32 = 0x6d63_7062;

pub(crate) struct Postgres {
    pub store: Store,
    config: Config,
    tls: MakeRustlsConnect,
    pool: Pool,
    /// The fingerprint of the key that the database must use. `None` accepts any key, and stores
    /// none.
    fingerprint: Option<[u8; 32]>,
}

impl Postgres {
    /// Creates the connection pool. No connection is opened yet.
    pub(crate) fn new(store: &Store, fingerprint: Option<[u8; 32]>) -> Result<Self> {
        let (mut config, tls) = (store.connection.clone(), tls::connector(store)?);
        let each_host = config.get_connect_timeout().copied().unwrap_or(CONNECT_TIMEOUT);
        let all_hosts = each_host * config.get_hosts().len().try_into()?;
        config.application_name(env!("CARGO_PKG_NAME")).connect_timeout(each_host);
        config.keepalives_idle(KEEPALIVE).keepalives_interval(KEEPALIVE / 3).keepalives_retries(3);
        config.tcp_user_timeout(2 * KEEPALIVE);
        let settings = ManagerConfig { recycling_method: RecyclingMethod::Verified };
        let pool = Pool::builder(Manager::from_config(config.clone(), tls.clone(), settings))
            .max_size(MAX_CONNECTIONS)
            .runtime(Runtime::Tokio1)
            .wait_timeout(Some(CONNECT_TIMEOUT))
            .create_timeout(Some(all_hosts + Duration::from_secs(1)))
            .recycle_timeout(Some(CONNECT_TIMEOUT))
            .build()?;
        Ok(Self { store: store.clone(), config, tls, pool, fingerprint })
    }

    /// Runs `work` in a transaction, blocking the thread. The schema is checked each time, because
    /// a newer replica may change it.
    pub(crate) fn run<T>(&self, access: Access, work: impl FnOnce(&Sql) -> Result<T>) -> Result<T> {
        let unusable = || format!("cannot use the store at {}", self.store);
        let mut client = self.connect().with_context(unusable)?;
        let sql = Sql(&**client);
        if migrations::are_applied(&sql) && self.has_our_key(&sql).with_context(unusable)? {
            return transact(&mut client, access, work);
        }
        if self.fingerprint.is_none() && access == Access::Read {
            // The key may still be rejected, so the upgrade is rolled back and older replicas keep
            // working.
            return transact(&mut client, Access::Migrate, |sql| {
                sql.script("SAVEPOINT before_upgrade")?;
                self.set_up(sql).with_context(unusable)?;
                let done = work(sql)?;
                sql.script("ROLLBACK TO before_upgrade").map(|()| done)
            });
        }
        transact(&mut client, Access::Migrate, |sql| self.set_up(sql)).with_context(unusable)?;
        transact(&mut client, access, work)
    }

    fn connect(&self) -> Result<deadpool_postgres::Client> {
        Handle::current().block_on(self.pool.get()).map_err(|error| match error {
            PoolError::Backend(error) => error.into(),
            _ => timeout_error(),
        })
    }

    fn set_up(&self, sql: &Sql) -> Result<()> {
        let is_utf8 = |row: &Row| Ok(row.string("server_encoding")? == "UTF8");
        let encoding = sql.collect("SHOW server_encoding", &[], is_utf8)?;
        ensure!(encoding == [true], "create the database with ENCODING 'UTF8'");
        migrations::apply(sql)?;
        if let Some(fingerprint) = self.fingerprint
            && read_fingerprints(sql)?.is_empty()
        {
            set_fingerprint(sql, fingerprint)?;
        }
        ensure!(
            self.has_our_key(sql)?,
            "it was set up under another key. Give every replica the same MCPBAY_KEY: that of the \
             first, or else the text of the file `key` in its state folder. If that key is lost \
             for good, run `mcpbay key repair --lost`"
        );
        Ok(())
    }

    fn has_our_key(&self, sql: &Sql) -> Result<bool> {
        self.fingerprint
            .map_or(Ok(true), |fingerprint| Ok(read_fingerprints(sql)? == [fingerprint]))
    }
}

/// Returns the value that identifies the master key in the database without revealing it.
pub(crate) fn fingerprint(key: &MasterKey) -> [u8; 32] {
    key.derive("mcpbay key mark")
}

/// Reads the stored key fingerprints: one, or none until a replica has set the database up.
pub(crate) fn read_fingerprints(sql: &Sql) -> Result<Vec<Vec<u8>>> {
    sql.collect("SELECT mark FROM master_key", &[], |row| Ok(row.bytes("mark")?.to_vec()))
}

pub(crate) fn set_fingerprint(sql: &Sql, value: [u8; 32]) -> Result<()> {
    sql.script("DELETE FROM master_key")?;
    sql.execute("INSERT INTO master_key (mark) VALUES ($1)", &[value.to_vec().into()]).map(drop)
}

fn transact<T>(
    client: &mut Client,
    access: Access,
    work: impl FnOnce(&Sql) -> Result<T>,
) -> Result<T> {
    // A writer must see what was committed while it waited for the lock.
    let (isolation, groups): (_, &[_]) = match &access {
        Access::Read => (IsolationLevel::RepeatableRead, &[]),
        Access::Write(group) => (IsolationLevel::ReadCommitted, std::slice::from_ref(group)),
        Access::Migrate => (IsolationLevel::ReadCommitted, &[TableGroup::Vault, TableGroup::Audit]),
    };
    let transaction = wait(client.build_transaction().isolation_level(isolation).start())?;
    let sql = Sql(transaction.client());
    let timeout_ms = if groups.is_empty() { CONNECT_TIMEOUT } else { LOCK_TIMEOUT }.as_millis();
    let mut preamble = format!("SET LOCAL lock_timeout = {timeout_ms}");
    for &group in groups {
        // A replica that freezes while it holds the lock loses the lock.
        preamble += &format!(
            "; SET LOCAL idle_in_transaction_session_timeout = {timeout_ms};
             SELECT pg_advisory_xact_lock({LOCK_CLASS}, {})",
            group as i32
        );
    }
    sql.script(&preamble)?;
    let done = work(&sql)?;
    wait(transaction.commit())?;
    Ok(done)
}

pub(crate) fn timeout_error() -> anyhow::Error {
    io::Error::new(io::ErrorKind::TimedOut, "the database does not answer in time").into()
}

/// Whether `error` is temporary, because the database is unreachable or busy. An error that rejects
/// this gateway is not temporary.
pub(crate) fn is_outage(error: &anyhow::Error) -> bool {
    // A rejected certificate is reported as `InvalidData`.
    let is_unreachable = |error: &io::Error| error.kind() != io::ErrorKind::InvalidData;
    let Some(error) = error.downcast_ref::<tokio_postgres::Error>() else {
        return error.downcast_ref().is_some_and(is_unreachable);
    };
    // The SQLSTATE classes for connections, resources, locks, and shutdown or startup.
    let is_temporary = |code: &str| ["08", "53", "55", "57"].iter().any(|it| code.starts_with(it));
    error.is_closed()
        || error.code().is_some_and(|state| is_temporary(state.code()))
        || error.source().and_then(|cause| cause.downcast_ref()).is_some_and(is_unreachable)
}

//! Runs statements on a PostgreSQL connection, from a thread that may block.

use std::{error::Error, pin::pin, time::Duration};

use anyhow::Result;
use bytes::BytesMut;
use futures_util::{StreamExt, TryStreamExt, future::ready, stream};
use tokio::{runtime::Handle, time::timeout};
use tokio_postgres::{
    Client,
    types::{IsNull, ToSql, Type, to_sql_checked},
};

use super::timeout_error;
use crate::store::{
    Row, Value,
    sql::{Cells, Dialect, RowVisitor, ValueSets},
};

/// How many executions of a statement are sent without waiting for the first answer.
const PIPELINE_DEPTH: usize = 512;

/// The timeout for one answer. Only a frozen server takes this long.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(600);

/// Blocks the thread until the database answers or the timeout passes.
pub(crate) fn wait<T>(answer: impl Future<Output = Result<T, tokio_postgres::Error>>) -> Result<T> {
    let answer = Handle::current().block_on(async { timeout(ANSWER_TIMEOUT, answer).await });
    Ok(answer.map_err(|_| timeout_error())??)
}

impl Dialect for Client {
    fn execute(&self, statement: &str, sets: ValueSets) -> Result<u64> {
        let mut sets = sets.peekable();
        if sets.peek().is_none() {
            return Ok(0);
        }
        let statement = wait(self.prepare(statement))?;
        let runs = stream::iter(sets).map(|values| self.execute_raw(&statement, values));
        wait(runs.buffered(PIPELINE_DEPTH).try_fold(0, |sum, rows| ready(Ok(sum + rows))))
    }

    fn query(&self, statement: &str, sets: ValueSets, visit: RowVisitor) -> Result<()> {
        let statement = wait(self.prepare(statement))?;
        let columns: Vec<_> = statement.columns().iter().map(|it| it.name().to_owned()).collect();
        let runs = stream::iter(sets).map(|values| self.query_raw(&statement, values));
        let mut rows = pin!(runs.buffered(PIPELINE_DEPTH).try_flatten());
        while let Some(row) = wait(rows.try_next())? {
            visit(&Row { cells: Cells::Postgres(&row), columns: &columns })?;
        }
        Ok(())
    }

    fn script(&self, statements: &str) -> Result<()> {
        // With the database's default collation, text would sort and match differently than in
        // SQLite.
        wait(self.batch_execute(&statements.replace(" TEXT", r#" TEXT COLLATE "C""#)))
    }
}

impl ToSql for Value<'_> {
    fn to_sql(
        &self,
        kind: &Type,
        out: &mut BytesMut,
    ) -> Result<IsNull, Box<dyn Error + Send + Sync>> {
        match self {
            Self::Null => Ok(IsNull::Yes),
            Self::Number(number) => number.to_sql_checked(kind, out),
            Self::Text(text) => text.to_sql_checked(kind, out),
            Self::Bytes(bytes) => bytes.to_sql_checked(kind, out),
        }
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    to_sql_checked!();
}

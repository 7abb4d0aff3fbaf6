//! Calls as CSV, in flat memory.

use std::io::{self, Write};

use axum::{body::Body, http::header, response::IntoResponse};
use futures_util::{StreamExt, stream};
use tokio::sync::{Semaphore, mpsc};

use super::{browser::Page, filters, visit::Visit};
use crate::audit::{CALL_COLUMNS, csv_cells};

/// Without it, Excel does not take the file for UTF-8.
const BOM: &str = "\u{feff}";

/// Each holds a thread and a database connection for as long as its reader takes.
static EXPORTS: Semaphore = Semaphore::const_new(4);

pub async fn csv(v: &Visit<'_>) -> Page {
    let (filter, index) = (filters::read(v)?, v.console.index.clone());
    // One for each user, or a member who does not read could hold them all.
    let own = v.console.exports.get_or_insert_with(v.user().into(), || Semaphore::new(1));
    let turn = (own.acquire_owned().await?, EXPORTS.acquire().await?);
    index.catch_up(|_, _| {}).await?;
    let (sender, mut receiver) = mpsc::channel(4);
    // It is written to and dropped, which flushes it, on the thread that reads the rows.
    let mut sheet = csv::Writer::from_writer(Download(sender.clone()));
    tokio::spawn(async move {
        let _turn = turn;
        let write = move |call| Ok(sheet.write_record(csv_cells(&call, CALL_COLUMNS))?);
        if let Err(error) = index.calls(filter, None, write).await {
            // This breaks the download off, so that a part cannot pass for the whole.
            let _ = sender.send(Err(error)).await;
        }
    });
    let head = format!("{BOM}{}\n", CALL_COLUMNS.join(",")).into_bytes();
    let body = stream::iter([Ok(head)]).chain(stream::poll_fn(move |cx| receiver.poll_recv(cx)));
    let headers = [
        (header::CONTENT_TYPE, "text/csv; charset=utf-8"),
        (header::CONTENT_DISPOSITION, "attachment; filename=\"mcpbay-calls.csv\""),
    ];
    Ok((headers, Body::from_stream(body)).into_response())
}

struct Download(mpsc::Sender<anyhow::Result<Vec<u8>>>);

impl Write for Download {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.blocking_send(Ok(bytes.to_vec())).or(Err(io::ErrorKind::BrokenPipe))?;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

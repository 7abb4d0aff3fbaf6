//! Exports calls as CSV. The rows are streamed, so memory use does not grow with their number.

use std::io::{self, Write};

use axum::{body::Body, http::header, response::IntoResponse};
use futures_util::{StreamExt, stream};
use tokio::sync::{Semaphore, mpsc};

use super::{PageResult, UserRequest, filters};
use crate::audit::{CALL_COLUMNS, csv_cells};

/// The byte order mark, without which Excel does not read the file as UTF-8.
const BOM: &str = "\u{feff}";

/// Limits the exports of all users. Each holds a thread and a database connection until its reader
/// has finished.
static EXPORTS: Semaphore = Semaphore::const_new(4);

pub(crate) async fn csv(req: UserRequest) -> PageResult {
    let (filter, index) = (filters::read(&req)?, req.console.index.clone());
    // Each user gets one export, or a user who does not read could hold all the permits.
    let own =
        req.console.export_permits.get_or_insert_with(req.user().into(), || Semaphore::new(1));
    let permits = (own.acquire_owned().await?, EXPORTS.acquire().await?);
    index.catch_up(|_, _| {}).await?;
    let (sender, mut receiver) = mpsc::channel(4);
    // The thread that reads the rows uses the writer and drops it, which flushes it.
    let mut writer = csv::Writer::from_writer(Download(sender.clone()));
    tokio::spawn(async move {
        let _permits = permits;
        let write = move |call| Ok(writer.write_record(csv_cells(&call, CALL_COLUMNS))?);
        if let Err(error) = index.calls(filter, None, write).await {
            // This aborts the download, so that a partial file is not mistaken for a complete one.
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

/// Sends what is written to the response body, and blocks while the browser is behind.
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

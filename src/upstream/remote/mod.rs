//! Servers behind a URL.

mod client;
mod events;
mod sse;
mod streamable;

use std::sync::Arc;

use self::client::Remote;
pub(super) use self::{
    client::{Clients, NO_PROXY, Route, cause},
    events::is_event_stream,
    sse::Sse,
    streamable::Streamable,
};
use super::{
    Failure, Instance,
    connection::Line,
    link::{Link, Transport},
};
use crate::config::RemoteLaunch;

pub(super) async fn streamable(
    instance: &Arc<Instance>,
    launch: &RemoteLaunch<String>,
) -> Result<Line, Failure> {
    let http = Streamable::new(Remote::new(instance, launch).await?);
    Ok(Line::without_child(Link::new(instance, Transport::Streamable(Arc::new(http)))))
}

pub(super) async fn sse(
    instance: &Arc<Instance>,
    launch: &RemoteLaunch<String>,
) -> Result<Line, Failure> {
    let (sse, events) = Sse::open(Remote::new(instance, launch).await?).await?;
    let link = Link::new(instance, Transport::Sse(Arc::new(sse)));
    tokio::spawn(link.closed.clone().run_until_cancelled_owned(Sse::listen(events, link.clone())));
    Ok(Line::without_child(link))
}

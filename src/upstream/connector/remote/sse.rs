//! The HTTP+SSE transport of 2024-11-05: messages are posted, and all replies come on one stream.

use std::sync::Arc;

use async_trait::async_trait;
use axum::http::{HeaderMap, Method as Verb};
use url::Url;

use super::{
    client::RemoteClient,
    events::{Events, Position},
};
use crate::{
    http_client::is_event_stream,
    upstream::{
        Failure,
        rpc::{Link, Outgoing, Transport},
    },
};

pub(crate) struct Sse {
    remote: RemoteClient,
    endpoint: Url,
}

impl Sse {
    /// Opens the stream, and reads the address to post to from its first event.
    pub(crate) async fn open(remote: RemoteClient) -> Result<Arc<Link>, Failure> {
        let mut position = Position::default();
        let response = remote.send(Verb::GET, &remote.url, position.resume_headers(), None).await?;
        if !is_event_stream(&response) {
            return Err(remote.refusal(response.status(), b"not an event stream"));
        }
        let mut events = Events::new(response, remote.context.message_limit(), None);
        let first = events.next(&mut position).await?.filter(|(name, _)| name == "endpoint");
        let endpoint =
            first.and_then(|(_, address)| remote.url.join(str::from_utf8(&address).ok()?).ok());
        // Another origin must not get this server's headers.
        let endpoint = endpoint.filter(|endpoint| endpoint.origin() == remote.url.origin());
        let missing = || Failure::Broken("its stream names no endpoint on the same origin".into());
        let (endpoint, context) = (endpoint.ok_or_else(missing)?, remote.context.clone());
        let link = Link::new(&context, Arc::new(Self { remote, endpoint }));
        link.spawn(Self::listen(events, link.clone()));
        Ok(link)
    }

    /// Reads the event stream. The session lasts as long as the stream, so its end closes the link.
    async fn listen(mut events: Events, link: Arc<Link>) {
        let reading = async {
            loop {
                match events.next(&mut Position::default()).await {
                    Ok(Some((name, data))) if name == "message" => link.receive(&data, None).await,
                    Ok(Some(_)) => {}
                    Ok(None) => break Failure::Broken("it closed its event stream".into()),
                    Err(failure) => break failure,
                }
                tokio::task::coop::consume_budget().await;
            }
        };
        link.close(link.throttled(reading).await);
    }
}

#[async_trait]
impl Transport for Sse {
    async fn send(self: Arc<Self>, _: Arc<Link>, outgoing: Outgoing) -> Result<(), Failure> {
        let body = Some(outgoing.message.to_vec());
        let response = self.remote.send(Verb::POST, &self.endpoint, HeaderMap::new(), body).await?;
        let status = response.status();
        let body = self.remote.body(response, None).await.unwrap_or_default();
        match status.as_u16() {
            200..300 => Ok(()),
            404 => Err(Failure::SessionLost),
            _ => Err(self.remote.refusal(status, &body)),
        }
    }

    fn needs_cancellation(&self, _: bool) -> bool {
        true
    }
}

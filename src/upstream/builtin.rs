//! sysmon, reached like any other server: through a pipe, though one in memory.

use std::sync::Arc;

use futures_util::{FutureExt, future::OptionFuture};
use rmcp::ServiceExt;

use super::{
    Failure, Instance,
    connection::Line,
    link::{Link, Transport},
};
use crate::{
    sysmon::{Sysmon, Viewer},
    wire::Queue,
};

pub(super) fn sysmon(instance: &Arc<Instance>) -> Line {
    let shared = &instance.shared;
    let (observer, viewpoint) = (shared.observer.clone(), instance.opener.clone());
    let viewer = Viewer {
        sees_processes: viewpoint.user.is_admin,
        gateway: Arc::new(move || {
            let status = observer.upgrade().map(|gateway| gateway.status(viewpoint.clone()));
            OptionFuture::from(status).map(Option::unwrap_or_default).boxed()
        }),
    };
    let server = Sysmon::new(shared.monitor.clone(), viewer);
    let (near, far) = tokio::io::duplex(64 * 1024);
    tokio::spawn(async move {
        if let Ok(running) = server.serve(far).await {
            let _ = running.waiting().await;
        }
    });

    let outbox = Arc::new(Queue::default());
    let link = Link::new(instance, Transport::Pipe(outbox.clone()));
    let pumped = link.clone();
    tokio::spawn(link.closed.clone().run_until_cancelled_owned(async move {
        let (output, input) = tokio::io::split(near);
        pumped.pump(outbox, output, input).await;
        pumped.close(Failure::Broken("it ended".into()));
    }));
    Line::without_child(link)
}

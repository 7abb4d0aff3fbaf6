//! What a server sends outside any call, and which client it may mean.

use tokio::time::Instant;
use tracing::Level;

use super::{Event, Instance, Patron, SessionId, server_log::Topic};
use crate::{
    config::Scope,
    wire::{Era, ListKind, Method, Notification},
};

impl Instance {
    /// Notes a client that may be meant by what the server sends outside any call.
    pub fn add_patron(&self, patron: Patron) {
        if self.backend.scope != Scope::Shared {
            self.status.lock().patrons.insert(patron);
        }
    }

    pub(super) fn forget(&self, session: SessionId) {
        let patrons = &mut self.status.lock().patrons;
        for era in [Era::Legacy, Era::Modern] {
            patrons.remove(&Patron { session: Some(session), era });
        }
    }

    /// The one legacy session that uses this instance, if no other client does.
    pub fn sole_session(&self) -> Option<SessionId> {
        let status = self.status.lock();
        let patron = status.patrons.iter().next().filter(|_| status.patrons.len() == 1)?;
        patron.session.filter(|_| patron.era == Era::Legacy)
    }

    /// Handles what the server sent outside any call.
    pub(super) fn stray(&self, event: Event) {
        if let Event::Notification(notification) = &event {
            if let Some(kind) = ListKind::changed_by(&notification.method) {
                let mut status = self.status.lock();
                if !status.announced.contains(&kind) {
                    status.announced.push(kind);
                }
                if kind == ListKind::Tools {
                    status.tools_announced_at = Some(Instant::now());
                }
                status.wants_listing = true;
                return self.changed.notify_waiters();
            }
            if matches!(notification.method, Method::ResourceUpdated | Method::TaskUpdated) {
                return self.feeds.publish(notification);
            }
        }
        match (self.sole_session(), self.shared.observer.upgrade(), event) {
            (Some(session), Some(observer), event) => observer.stray(session, event),
            (.., Event::Notification(Notification { method: Method::Log, params }))
                if tracing::enabled!(Level::INFO) && self.log.admits(Topic::Output) =>
            {
                let log = self.secrets.excerpt(params.to_json().as_bytes(), 1000);
                tracing::info!(server = %self.backend.name, "{log}");
            }
            _ => {}
        }
    }
}

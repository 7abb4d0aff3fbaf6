//! Forwards progress under the client's own token. The values keep increasing across rounds that
//! the client does not see.

use crate::{
    gateway::ClientSink,
    wire::{Json, Message, Method, Object, meta},
};

/// The progress of one call, as its client sees it.
pub(super) struct Progress {
    token: Json,
    last: Option<f64>,
    /// The amount that is added to this round's values. It is `None` until the round's first
    /// report.
    offset: Option<f64>,
}

impl Progress {
    /// Returns `None` if the request has no progress token.
    pub(crate) fn for_request(params: &Object) -> Option<Self> {
        let token = params.object(meta::META)?.remove(meta::PROGRESS_TOKEN)?;
        Some(Self { token, last: None, offset: None })
    }

    pub(crate) fn next_round(&mut self) {
        self.offset = None;
    }

    pub(crate) fn forward(&mut self, mut report: Object, sink: &ClientSink) {
        let number = |report: &Object, key| report.get(key).and_then(Json::decode::<f64>);
        if let Some(progress) = number(&report, "progress") {
            let behind = self.last.filter(|last| *last >= progress);
            let offset =
                *self.offset.get_or_insert(behind.map_or(0.0, |last| last + 1.0 - progress));
            self.last = Some(progress + offset);
            for key in ["progress", "total"].into_iter().filter(|_| offset > 0.0) {
                if let Some(number) = number(&report, key) {
                    report.set(key, Json::of(&(number + offset)));
                }
            }
        }
        report.set(meta::PROGRESS_TOKEN, self.token.clone());
        sink.try_send(Message::notification(Method::Progress, report));
    }
}

//! Progress, under the client's own token, and rising across rounds that the client never sees.

use crate::{
    gateway::ClientSink,
    wire::{Json, Message, Method, Object, meta},
};

pub(super) struct Progress {
    token: Json,
    last: Option<f64>,
    /// Added to this round's figures. Unknown until its first report.
    shift: Option<f64>,
}

impl Progress {
    pub fn wanted_by(params: &Object) -> Option<Self> {
        let token = params.object(meta::META)?.remove(meta::PROGRESS_TOKEN)?;
        Some(Self { token, last: None, shift: None })
    }

    pub fn next_round(&mut self) {
        self.shift = None;
    }

    pub fn pass_on(&mut self, mut report: Object, sink: &ClientSink) {
        let figure = |report: &Object, key| report.get(key).and_then(Json::decode::<f64>);
        if let Some(progress) = figure(&report, "progress") {
            let behind = self.last.filter(|last| *last >= progress);
            let shift = *self.shift.get_or_insert(behind.map_or(0.0, |last| last + 1.0 - progress));
            self.last = Some(progress + shift);
            for key in ["progress", "total"].into_iter().filter(|_| shift > 0.0) {
                if let Some(figure) = figure(&report, key) {
                    report.set(key, Json::of(&(figure + shift)));
                }
            }
        }
        sink.try_send(Message::notification(
            Method::Progress,
            report.with(meta::PROGRESS_TOKEN, self.token.clone()),
        ));
    }
}

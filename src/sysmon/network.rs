//! Network interfaces and their traffic. Addresses are left out, because they identify the machine
//! and say nothing about its load.

use std::{
    ffi::OsStr,
    fmt::{self, Display, Formatter},
    time::Duration,
};

use schemars::JsonSchema;
use serde::Serialize;
use sysinfo::{NetworkData, Networks};

use super::{
    text::{Label, NOT_AVAILABLE, list},
    units::{Bytes, Rate},
};

#[derive(Default, Serialize, JsonSchema)]
pub(crate) struct NetworkStatus {
    /// Busiest first.
    pub interfaces: Vec<Interface>,
}

#[derive(Clone, Serialize, JsonSchema)]
pub(crate) struct Interface {
    name: Label,
    state: String,
    received_bytes_per_second: Rate,
    sent_bytes_per_second: Rate,
    total_received_bytes: Bytes,
    total_sent_bytes: Bytes,
    total_errors: u64,
}

impl NetworkStatus {
    /// Reads the traffic since `networks` was last refreshed, which was `elapsed` ago.
    pub(crate) fn since(mut networks: Networks, elapsed: Duration) -> Self {
        networks.refresh(true);
        let mut interfaces: Vec<_> =
            networks.iter().map(|(name, data)| Interface::read(name, data, elapsed)).collect();
        interfaces.sort_by(|a, b| b.traffic().cmp(&a.traffic()).then(a.name.cmp(&b.name)));
        Self { interfaces }
    }
}

impl Interface {
    fn read(name: &OsStr, data: &NetworkData, elapsed: Duration) -> Self {
        Self {
            name: Label::new(name),
            state: data.operational_state().to_string(),
            received_bytes_per_second: Rate::over(elapsed, data.received()),
            sent_bytes_per_second: Rate::over(elapsed, data.transmitted()),
            total_received_bytes: Bytes(data.total_received()),
            total_sent_bytes: Bytes(data.total_transmitted()),
            total_errors: data.total_errors_on_received() + data.total_errors_on_transmitted(),
        }
    }

    /// Returns the sort key: the current rate, then the total. So among idle interfaces, the ones
    /// that have had traffic come first.
    fn traffic(&self) -> (u64, u64) {
        let rate = self.received_bytes_per_second.0 + self.sent_bytes_per_second.0;
        (rate, self.total_received_bytes.0 + self.total_sent_bytes.0)
    }
}

impl Display for NetworkStatus {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        list(f, "Network interfaces", &self.interfaces, NOT_AVAILABLE)
    }
}

impl Display for Interface {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        let (receiving, sending) = (self.received_bytes_per_second, self.sent_bytes_per_second);
        let (received, sent) = (self.total_received_bytes, self.total_sent_bytes);
        write!(f, "{} (state {})", self.name, self.state)?;
        write!(f, ": receiving {receiving}, sending {sending}")?;
        write!(f, "; in all {received} received, {sent} sent, {} errors", self.total_errors)
    }
}

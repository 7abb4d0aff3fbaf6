//! The `[limits]` section. A request that exceeds a limit gets an error that names the limit, and
//! other requests are not affected.

use std::num::NonZeroUsize;

use bytesize::ByteSize;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::config::{Period, Scalar};

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    #[schemars(with = "Scalar")]
    pub message: ByteSize,
    /// The maximum size of a message to a stdio client. Its SDK closes the connection at 10 MiB.
    #[schemars(with = "Scalar")]
    pub stdio_message: ByteSize,
    pub nesting: usize,
    /// The maximum duration of a whole call, even if it reports progress.
    pub call_time: Period,
    /// How long a list request waits for servers that have no cached list.
    pub list_wait: Period,
    pub tools: usize,
    pub list_pages: usize,
    pub calls_per_user: usize,
    #[schemars(with = "Scalar")]
    pub bytes_per_user: ByteSize,
    /// The maximum number of subscriptions to resources and tasks, in one session or one
    /// `subscriptions/listen` request.
    pub subscriptions: usize,
    pub children: usize,
    pub children_per_user: usize,
    /// The maximum number of server programs that may be starting at the same time.
    pub starts: NonZeroUsize,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            message: ByteSize::mib(64),
            stdio_message: ByteSize::kib(10 * 1024 - 128),
            nesting: 128,
            call_time: Period::seconds(3600),
            list_wait: Period::seconds(10),
            tools: 10_000,
            list_pages: 1_000,
            calls_per_user: 1_024,
            bytes_per_user: ByteSize::mib(512),
            subscriptions: 1_024,
            children: 4_096,
            children_per_user: 128,
            starts: const { NonZeroUsize::new(16).unwrap() },
        }
    }
}

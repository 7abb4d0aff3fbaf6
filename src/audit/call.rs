//! The description, the id and the outcome of a call.

use std::{fmt, path::Path, str::FromStr};

use anyhow::anyhow;
use jiff::Timestamp;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error};

use crate::wire::{Json, Method};

/// What is recorded about a call before it is sent to a server.
#[derive(Clone, Copy)]
pub struct CallDetails<'a> {
    /// The id of the paused call that this request continues.
    pub resumes: Option<CallId>,
    /// Whether the gateway has decided not to send the call.
    pub is_refused: bool,
    /// Whether the call names a tool or prompt that exists but is hidden by the caller's profile.
    pub is_hidden: bool,
    pub user: &'a str,
    /// When the user was added, or the Unix epoch if the config does not say. This tells apart
    /// users who have had the same name.
    pub user_added: Timestamp,
    /// The host's name, as its client gives it.
    pub client: &'a str,
    /// The folder that the host was started in. A client over HTTP has none.
    pub project: Option<&'a Path>,
    pub profile: Option<&'a str>,
    pub server: Option<&'a str>,
    pub method: &'a Method,
    /// The exposed name of the tool or prompt, or the URI of the resource.
    pub tool: &'a str,
    pub arguments: Option<&'a Json>,
    pub trace_id: Option<&'a str>,
}

impl CallDetails<'_> {
    /// Whether the call names a tool or prompt that a server has. Such names are limited in number,
    /// while a caller can invent any number of other names and URIs.
    pub(super) fn has_known_name(&self) -> bool {
        *self.method != Method::ReadResource && (self.server.is_some() || self.is_hidden)
    }
}

/// The unique id of a call. Ids sort by the time at which the calls began.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct CallId {
    pub(super) micros: i64,
    /// Distinguishes calls that began in the same microsecond, also across gateways.
    pub(super) serial: i64,
}

impl CallId {
    const DIGITS: usize = 24;
    const SERIAL_BITS: u32 = 44;

    pub(super) fn new(time: Timestamp, serial: u64) -> Self {
        let serial = (serial % (1 << Self::SERIAL_BITS)) as i64;
        Self { micros: time.as_microsecond().max(0), serial }
    }

    pub fn time(self) -> Timestamp {
        Timestamp::from_microsecond(self.micros).unwrap_or_default()
    }

    /// The id in hexadecimal, without allocating.
    pub(super) fn digits(self) -> [u8; Self::DIGITS] {
        let number = (self.micros as u128) << Self::SERIAL_BITS | self.serial as u128;
        let mut digits = [0; Self::DIGITS];
        hex::encode_to_slice(&number.to_be_bytes()[4..], &mut digits).expect("two digits a byte");
        digits
    }
}

impl fmt::Display for CallId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(str::from_utf8(&self.digits()).expect("digits are ASCII"))
    }
}

impl FromStr for CallId {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let mut bytes = [0; 16];
        hex::decode_to_slice(text, &mut bytes[4..]).map_err(|_| anyhow!("not the id of a call"))?;
        let number = u128::from_be_bytes(bytes);
        let serial = (number % (1 << Self::SERIAL_BITS)) as i64;
        Ok(Self { micros: (number >> Self::SERIAL_BITS) as i64, serial })
    }
}

impl Serialize for CallId {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for CallId {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(D::Error::custom)
    }
}

/// The outcome of a call. The last three variants never appear in an `end` record: the index
/// derives them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Ok,
    /// A result with `isError`.
    ToolError,
    Error,
    Denied,
    Timeout,
    Cancelled,
    /// The gateway stopped before the call ended.
    Interrupted,
    /// The client got a request for input, or a task, and the call can still continue.
    Paused,
    #[default]
    Running,
}

impl Outcome {
    pub const ALL: [Self; 9] = [
        Self::Ok,
        Self::ToolError,
        Self::Error,
        Self::Denied,
        Self::Timeout,
        Self::Cancelled,
        Self::Interrupted,
        Self::Paused,
        Self::Running,
    ];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Ok => "ok",
            Self::ToolError => "tool_error",
            Self::Error => "error",
            Self::Denied => "denied",
            Self::Timeout => "timeout",
            Self::Cancelled => "cancelled",
            Self::Interrupted => "interrupted",
            Self::Paused => "paused",
            Self::Running => "running",
        }
    }

    /// Whether the call has ended with any outcome other than `ok`.
    pub fn is_failure(self) -> bool {
        !matches!(self, Self::Ok | Self::Paused | Self::Running)
    }
}

impl FromStr for Outcome {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let known = Self::ALL.into_iter().find(|outcome| outcome.as_str() == text);
        known.ok_or_else(|| anyhow!("use one of {}", Self::ALL.map(Self::as_str).join(", ")))
    }
}

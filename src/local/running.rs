//! Finds the running gateways of a config, for the commands that act on them.

use std::{fmt, path::PathBuf, time::Duration};

use anyhow::Result;
use serde::de::DeserializeOwned;

use super::{Connection, Record, Request, records, socket::Unresponsive};
use crate::{
    clock::timeout,
    config::{Location, paths},
};

/// How long a gateway that has accepted the connection may take to answer.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(20);

/// A gateway that was running when it was found.
#[derive(Clone, PartialEq)]
pub(crate) struct RunningGateway {
    pub record: Record,
    path: PathBuf,
}

impl RunningGateway {
    /// Finds the gateways of a config, oldest first, and removes what dead ones have left.
    pub(crate) fn all(location: &Location) -> Result<Vec<Self>> {
        let state = paths::state_dir()?;
        records::remove_dead(&state);
        let real = |path: &PathBuf| dunce::canonicalize(path).unwrap_or_else(|_| path.clone());
        let (config, all) = (real(&location.path), records::read_all(&state).into_iter());
        let all = all.filter(|(_, record)| real(&record.config) == config);
        Ok(all.map(|(path, record)| Self { record, path }).collect())
    }

    /// Sends a request, and returns the answer with its connection. It returns `None` if the
    /// gateway has ended in the meantime.
    pub(crate) async fn request<T: DeserializeOwned>(
        &self,
        request: &Request,
    ) -> Result<Option<(T, Connection)>> {
        let asking = async {
            let mut connection = self.record.connect().await?;
            let answer = timeout(ANSWER_TIMEOUT, connection.request(request)).await;
            Ok((answer.map_err(|_| Unresponsive(self.record.pid))??, connection))
        };
        match asking.await {
            Err(_) if self.has_ended() => Ok(None),
            Err(error) if anyhow::Error::is::<Unresponsive>(&error) => {
                anyhow::bail!("it does not answer; it may be suspended")
            }
            answer => answer.map(Some),
        }
    }

    fn has_ended(&self) -> bool {
        paths::state_dir().iter().for_each(|state| records::remove_dead(state));
        Record::read(&self.path).ok().is_none_or(|now| now != self.record)
    }
}

impl fmt::Display for RunningGateway {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let kind = match self.record.kind {
            super::Kind::Background => "background",
            super::Kind::Private => "private",
            super::Kind::Http => "HTTP",
        };
        write!(f, "{kind} gateway, process {}", self.record.pid)
    }
}

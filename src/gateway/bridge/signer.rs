//! Signs the state that a client keeps for the gateway, so that any replica can continue from it.

use std::sync::Arc;

use rmcp::model::{RequestStateCodec, SealOptions};
use serde::{Serialize, de::DeserializeOwned};

use crate::{identity::User, store::State, wire::Json};

/// Signs and verifies resume tokens and task ids with a key derived from the master key.
#[derive(Clone)]
pub(crate) struct Signer(Arc<RequestStateCodec>);

impl Signer {
    pub(crate) fn new(state: &State) -> Self {
        Self(Arc::new(RequestStateCodec::new_unchecked(state.key("mcpbay sealed state"))))
    }

    /// Signs `value` for this user and this `purpose`. The client can still read it.
    pub(crate) fn seal(
        &self,
        user: &User,
        purpose: &[&str],
        options: SealOptions,
        value: &impl Serialize,
    ) -> String {
        let binding = Json::of(&(&user.name, purpose));
        self.0.seal_with(Json::of(value).as_bytes(), &options.associated_data(binding.as_bytes()))
    }

    /// Returns `None` unless `sealed` was made for the same user and purpose, and has not expired.
    pub(crate) fn open<T: DeserializeOwned>(
        &self,
        user: &User,
        purpose: &[&str],
        sealed: &str,
    ) -> Option<T> {
        self.0.open_json_with(sealed, Json::of(&(&user.name, purpose)).as_bytes()).ok()
    }
}

//! The types that say who makes a request.
//!
//! A [`User`] is a person. An endpoint gives them an [`Access`]: the user under one profile. With
//! the client's [`Handshake`] and session, that makes a [`ViewSelector`], which decides what the
//! request can see. A link to a server keeps only the part that it needs, the [`Requester`].

use std::sync::Arc;

use jiff::Timestamp;

use crate::{
    config::{Account, Backend, Config, LOCAL_USER, Rate, Scope},
    wire::{ClientFeatures, Era},
    workspace::Workspace,
};

/// A person who uses the gateway.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct User {
    pub name: Arc<str>,
    pub is_admin: bool,
    /// When the user was added. This tells them apart from an earlier user of the same name.
    pub added: Option<Timestamp>,
}

impl User {
    /// The name of the person who runs the gateway, where there is no authentication.
    pub(crate) const LOCAL: &str = LOCAL_USER;

    pub(crate) fn local() -> Self {
        Self { name: Self::LOCAL.into(), is_admin: true, added: None }
    }

    pub(crate) fn is_local(&self) -> bool {
        *self.name == *Self::LOCAL
    }
}

impl From<&Account> for User {
    fn from(account: &Account) -> Self {
        Self { name: account.name.clone(), is_admin: account.is_admin, added: account.added }
    }
}

/// An authenticated user, and the profile that their request is served under.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Access {
    pub user: User,
    pub profile: Option<Arc<str>>,
    /// Present for a host over stdio, and for a command.
    pub workspace: Option<Arc<Workspace>>,
}

impl Access {
    pub(crate) fn local(profile: Option<&str>, workspace: Option<Arc<Workspace>>) -> Self {
        Self { user: User::local(), profile: profile.map(Arc::from), workspace }
    }

    /// Whether this is the access of a host that has left.
    pub(crate) fn is_detached(&self) -> bool {
        self.workspace.as_ref().is_some_and(|workspace| workspace.detached.is_cancelled())
    }

    /// The rate limits of the user and of the profile.
    pub(crate) fn rates(&self, config: &Config) -> impl Iterator<Item = Rate> + Clone + use<> {
        let of_user = config.users.named(&self.user.name).and_then(|account| account.rate_limit);
        let profile = config.profile(self.profile.as_deref()).ok().flatten();
        of_user.into_iter().chain(profile.and_then(|profile| profile.rate_limit))
    }
}

/// Identifies one stdio connection, or one legacy HTTP session.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct SessionId(pub u128);

impl SessionId {
    pub(crate) fn random() -> Self {
        let mut random = [0; 16];
        getrandom::fill(&mut random).expect("the OS has random numbers");
        Self(u128::from_le_bytes(random))
    }
}

/// What the gateway tells a server about the client when it starts an instance. Clients that
/// differ in this may need different instances.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Handshake {
    pub era: Era,
    pub features: ClientFeatures,
}

/// Everything that decides which view a request gets, and which instances serve it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct ViewSelector {
    pub access: Access,
    pub handshake: Handshake,
    pub session: Option<SessionId>,
}

impl ViewSelector {
    /// Whether the session must not share this server with the user's other sessions. That is so
    /// for a host that can be asked for its roots, which may differ from those of another host.
    pub(crate) fn needs_own_instance(&self, backend: &Backend) -> bool {
        let Handshake { era, features } = self.handshake;
        let has_own_roots = self.access.workspace.is_some() && era == Era::Legacy && features.roots;
        backend.scope == Scope::Session || backend.roots && has_own_roots
    }

    pub(crate) fn requester(&self) -> Requester {
        Requester { session: self.session, era: self.handshake.era }
    }
}

/// Tells apart the clients of one instance, so that a server's message reaches the right one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Requester {
    /// Modern HTTP clients have no session, so they cannot be told apart.
    pub session: Option<SessionId>,
    pub era: Era,
}

impl Requester {
    /// Whether both are certainly the same client.
    pub(crate) fn is_same_client(self, other: Self) -> bool {
        self == other && self.session.is_some()
    }
}

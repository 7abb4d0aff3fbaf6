//! The registry of the secrets that the gateway knows, by owner.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
    time::Duration,
};

use arc_swap::ArcSwap;
use parking_lot::{Mutex, RwLock};
use tokio::time::Instant;

use super::{Masker, SecretSet};

/// The owner of the credentials of a server with `scope = "shared"`. No user has this name.
pub(crate) const EVERYONE: &str = "";

/// How long a credential's previous value is still masked.
const MASK_REPLACED_FOR: Duration = Duration::from_secs(60);

/// All secrets that the gateway knows. It creates the `Masker` for each user.
#[derive(Default)]
pub struct Secrets {
    /// The secrets from every config that has been loaded, because a server may still be running
    /// with an old one.
    configured: ArcSwap<SecretSet>,
    /// The credentials by owner. A credential is masked only while something else holds a
    /// reference.
    credentials: RwLock<HashMap<String, Vec<Weak<Credential>>>>,
}

/// A secret that changes, such as a user's key or the tokens of a login.
pub struct Credential {
    owner: String,
    secrets: Arc<Secrets>,
    versions: Mutex<Versions>,
}

#[derive(Default)]
struct Versions {
    current: Option<Arc<SecretSet>>,
    /// The previous value, and when it was replaced. Only one is kept, so that repeated changes
    /// take no more memory.
    replaced: Option<(Arc<SecretSet>, Instant)>,
}

impl Secrets {
    /// Adds secrets from the config or the environment. They are masked for every user.
    pub fn add_configured(&self, secrets: impl IntoIterator<Item = impl AsRef<str>>) {
        let new = SecretSet::shared(secrets);
        self.configured.rcu(|known| {
            if new.values().is_subset(known.values()) {
                known.clone()
            } else {
                Arc::new(SecretSet::shared(known.values().union(new.values())))
            }
        });
    }

    /// Creates a credential of `owner` that has no value yet.
    pub fn credential(self: &Arc<Self>, owner: &str) -> Arc<Credential> {
        let (owner, secrets) = (owner.to_owned(), self.clone());
        Arc::new(Credential { owner, secrets, versions: Mutex::default() })
    }

    /// Returns a masker for the secrets that are masked for every user.
    pub fn for_everyone(&self) -> Masker {
        self.of_owners(&[EVERYONE])
    }

    /// Returns a masker for this user's own secrets and those that are masked for every user.
    pub fn for_user(&self, user: &str) -> Masker {
        self.of_owners(&[EVERYONE, user])
    }

    fn of_owners(&self, owners: &[&str]) -> Masker {
        let mut masker = Masker::default();
        if !self.configured.load().values().is_empty() {
            masker.add(self.configured.load_full());
        }
        let credentials = self.credentials.read();
        let registered = owners.iter().filter_map(|owner| credentials.get(*owner)).flatten();
        registered.filter_map(Weak::upgrade).for_each(|credential| credential.add_to(&mut masker));
        masker
    }

    fn register(&self, credential: &Arc<Credential>) {
        let mut credentials = self.credentials.write();
        let of_owner = credentials.entry(credential.owner.clone()).or_default();
        of_owner.retain(|other| other.strong_count() > 0);
        of_owner.push(Arc::downgrade(credential));
    }
}

impl Credential {
    pub fn set(self: &Arc<Self>, values: impl IntoIterator<Item = impl AsRef<str>>) {
        let new = match self.owner.as_str() {
            EVERYONE => SecretSet::shared(values),
            _ => SecretSet::personal(values),
        };
        let mut versions = self.versions.lock();
        let old = versions.current.as_ref();
        if old.map_or(new.values().is_empty(), |old| old.values() == new.values()) {
            return;
        }
        if let Some(old) = versions.current.replace(Arc::new(new)) {
            versions.replaced = Some((old, Instant::now()));
        } else {
            drop(versions);
            self.secrets.register(self);
        }
    }

    /// Adds the current value to `masker`, and the previous value if it was replaced recently.
    pub fn add_to(&self, masker: &mut Masker) {
        let Versions { current, replaced } = &mut *self.versions.lock();
        replaced.take_if(|(_, at)| at.elapsed() > MASK_REPLACED_FOR);
        let sets = current.iter().chain(replaced.iter().map(|(set, _)| set));
        sets.for_each(|set| masker.add(set.clone()));
    }
}

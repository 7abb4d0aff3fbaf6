//! The secrets and logins of all users. They are stored in the vault and cached in memory.
//!
//! Instances are created from the cached copy, so no call waits for the database.

use std::{collections::HashMap, sync::Arc};

use anyhow::{Result, ensure};
use arc_swap::ArcSwap;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tokio::sync::Mutex;

use super::{
    oauth::{Login, OAuthAccount},
    server_secrets::ServerSecrets,
};
use crate::{
    config::{Backend, Launch, Scope, Template, UserValue},
    identity::User,
    redact::{Credential, EVERYONE, SecretSet, Secrets},
    store::{Slot, State, Vault, VaultRecord},
};

const MAX_SECRET_BYTES: usize = 64 * 1024;

pub(crate) struct Keyring {
    pub vault: Vault,
    pub(super) secrets: Arc<Secrets>,
    state: State,
    contents: ArcSwap<Contents>,
    /// Serializes reads of the vault, so that an older result never replaces a newer one.
    reading: Mutex<()>,
}

#[derive(Default)]
struct Contents {
    is_read: bool,
    /// A secret that cannot be decrypted is `None`.
    secrets: HashMap<Slot, Option<Secret>>,
    /// Each secret is masked in its owner's calls for as long as it is held here.
    masked: HashMap<Slot, Arc<Credential>>,
    logins: HashMap<Slot, Login>,
}

#[derive(Serialize, Deserialize)]
struct Secret(String);

impl VaultRecord for Secret {
    const KIND: &'static str = "secret";
}

/// A server's launch settings with one owner's secrets filled in, and that owner's login.
pub(crate) struct ResolvedLaunch {
    pub launch: Result<Launch<String>, ResolveError>,
    /// The account at the server, if the server may ask for OAuth.
    pub account: Option<OAuthAccount>,
    pub login: Option<Login>,
    pub secrets: Arc<ServerSecrets>,
}

/// The reason why a server cannot be started for one owner. Each message is worded to end a
/// sentence about the server.
#[derive(Clone, Debug, PartialEq, Serialize, thiserror::Error)]
pub(crate) enum ResolveError {
    #[error("{0}")]
    Config(String),
    #[error("cannot create ${{user_dir}}: {0}")]
    UserFolder(String),
    #[error("it needs your secret {name}: run {command}")]
    SecretMissing { name: String, command: String },
    #[error(
        "your secret {name} was encrypted under another key; restore that key, or run {command}"
    )]
    SecretUnreadable { name: String, command: String },
    #[error("it needs your secret {0}, and the store cannot be read")]
    StoreUnreadable(String),
    #[error(
        "your secret {0} starts with `-`, so the program would take it for an option; \
         pass it in `env`, or as \"--option=${{user:{0}}}\""
    )]
    SecretIsOption(String),
}

impl Keyring {
    /// Creates a keyring that is empty until [`Self::read`] is called.
    pub(crate) fn new(state: &State, secrets: Arc<Secrets>) -> Arc<Self> {
        let (vault, state) = (Vault::new(state), state.clone());
        let (contents, reading) = Default::default();
        Arc::new(Self { vault, secrets, state, contents, reading })
    }

    pub(crate) fn is_read(&self) -> bool {
        self.contents.load().is_read
    }

    /// Reads all secrets and logins from the vault. If this fails, the previous copy stays in use.
    pub(crate) async fn read(&self) -> Result<()> {
        let _guard = self.reading.lock().await;
        let (secrets, logins) = (self.vault.list(None).await?, self.vault.list(None).await?);
        let secrets = secrets.into_iter().map(|it| (it.slot, it.record)).collect();
        self.contents.store(Arc::new(Contents {
            is_read: true,
            masked: self.mask(&secrets),
            secrets,
            logins: logins.into_iter().filter_map(|it| Some((it.slot, it.record?))).collect(),
        }));
        Ok(())
    }

    /// Registers each secret for masking. An existing credential is updated with the new value.
    fn mask(&self, secrets: &HashMap<Slot, Option<Secret>>) -> HashMap<Slot, Arc<Credential>> {
        let before = self.contents.load();
        let credential = |(slot, secret): (&Slot, &Option<Secret>)| {
            let credential = before.masked.get(slot).cloned();
            let credential = credential.unwrap_or_else(|| self.secrets.credential(&slot.owner));
            credential.set(secret.iter().map(|Secret(value)| value));
            (slot.clone(), credential)
        };
        secrets.iter().map(credential).collect()
    }

    /// Stores a secret. What an editor or `echo` adds is removed: a byte order mark, surrounding
    /// whitespace, and the carriage returns of line ends.
    pub(crate) async fn set_secret(&self, user: &str, name: &str, value: &str) -> Result<()> {
        UserValue::check_secret_name(name).map_err(anyhow::Error::msg)?;
        let value = value.trim_start_matches('\u{feff}').trim().replace("\r\n", "\n");
        ensure!(!value.is_empty(), "the secret is empty");
        ensure!(value.len() <= MAX_SECRET_BYTES, "the secret is longer than 64 KiB");
        ensure!(
            !value.contains(|c: char| c.is_control() && !matches!(c, '\n' | '\t')),
            "the secret has a control character in it; if it is from a file, save that as UTF-8"
        );
        self.vault.put(&Slot::new(user, name), Secret(value)).await?;
        self.vault.announce().await
    }

    /// Removes a secret, and returns whether it existed.
    pub(crate) async fn remove_secret(&self, user: &str, name: &str) -> Result<bool> {
        let existed = self.vault.remove::<Secret>(&Slot::new(user, name)).await?;
        self.vault.announce().await.map(|()| existed)
    }

    /// Returns the names of a user's secrets, each with the time when it was set. The time is
    /// `None` if the secret cannot be decrypted.
    pub(crate) async fn secrets_of(&self, user: &str) -> Result<Vec<(String, Option<Timestamp>)>> {
        let stored = self.vault.list::<Secret>(Some(user)).await?.into_iter();
        Ok(stored.map(|it| (it.slot.name, it.record.map(|_| it.changed))).collect())
    }

    /// Removes all of a user's records, so that a later user of that name does not inherit them.
    pub(crate) async fn remove_user(&self, user: &str) -> Result<()> {
        if self.vault.remove_owner(user).await? > 0 { self.vault.announce().await } else { Ok(()) }
    }

    /// Fills in a server's launch settings for one user, from the cached copy.
    pub(crate) fn resolve(self: &Arc<Self>, backend: &Backend, user: &str) -> ResolvedLaunch {
        let owner = owner(backend, user);
        let contents = self.contents.load();
        let personal = |what: &UserValue| match what {
            UserValue::Folder => match self.state.user_folder(owner) {
                Ok(folder) => Ok(folder.display().to_string()),
                Err(error) => Err(ResolveError::UserFolder(error.to_string())),
            },
            UserValue::Secret(name) => contents.secret(owner, name),
        };
        let launch = backend.launch.as_ref().map_err(|why| ResolveError::Config(why.to_string()));
        let launch = launch.and_then(|written| {
            let launch = written.try_map(|value| value.fill(personal))?;
            refuse_secret_flags(written, &launch).map(|()| launch)
        });
        let names = backend.user_secrets();
        let values = names.filter_map(|name| contents.secret(owner, name).ok());
        let secrets =
            ServerSecrets::new(&self.secrets, backend, owner, SecretSet::personal(values));
        let account = match &launch {
            Ok(Launch::Remote(remote)) => {
                OAuthAccount::new(self, &backend.name, owner, remote, &secrets)
            }
            _ => None,
        };
        let login = account.as_ref().and_then(|it| contents.logins.get(&it.slot)).cloned();
        ResolvedLaunch { launch, account, login, secrets }
    }
}

impl Contents {
    fn secret(&self, owner: &str, name: &str) -> Result<String, ResolveError> {
        let stored = self.secrets.get(&Slot::new(owner, name));
        let (command, name) = (command(&format!("secret set {name}"), owner), name.to_owned());
        match stored {
            Some(Some(Secret(value))) => Ok(value.clone()),
            Some(None) => Err(ResolveError::SecretUnreadable { name, command }),
            None if self.is_read => Err(ResolveError::SecretMissing { name, command }),
            None => Err(ResolveError::StoreUnreadable(name)),
        }
    }
}

/// Fails if a user's secret would become a command-line option. A user chooses the value of their
/// secret, and must not be able to set a program's options with it.
fn refuse_secret_flags(
    written: &Launch<Template>,
    filled: &Launch<String>,
) -> Result<(), ResolveError> {
    let (Launch::Child(written), Launch::Child(filled)) = (written, filled) else { return Ok(()) };
    let mut flags = written.args.iter().zip(&filled.args).filter(|(_, arg)| arg.starts_with('-'));
    let secret = flags.find_map(|(template, _)| template.leading_secret());
    secret.map_or(Ok(()), |name| Err(ResolveError::SecretIsOption(name.to_owned())))
}

/// Returns the owner of the credentials that are used for this user. A shared server has its own
/// credentials, and never uses a user's.
pub(super) fn owner<'a>(backend: &Backend, user: &'a str) -> &'a str {
    if backend.scope == Scope::Shared { EVERYONE } else { user }
}

/// Returns the command that changes this owner's credentials, worded to end a sentence.
pub(super) fn command(words: &str, owner: &str) -> String {
    match owner {
        EVERYONE | User::LOCAL => format!("`mcpbay {words}`, or use My access in `mcpbay console`"),
        _ => format!(
            "`mcpbay {words} --user {}` on the gateway's machine, or use My access in its console",
            shell_quote(owner)
        ),
    }
}

/// Quotes a name for a shell. A name may come from an identity provider, and appears in a command
/// that someone will paste.
pub(super) fn shell_quote(name: &str) -> String {
    if name.chars().all(|c| c.is_alphanumeric() || "_-.@".contains(c)) {
        return name.into();
    }
    format!("'{}'", name.replace('\'', r"'\''"))
}

//! Opens the state folder, and makes sure that it is only ever used with its own master key.
//!
//! A folder stores the id of its key. A folder from release 0.1.0 or from a partial backup has no
//! id, so the key is checked against its audit records and secrets. A new key is generated only if
//! nothing that is stored needs another one.

use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::{
    audit::Index,
    config::{Store, paths},
    store::{KeyCount, MasterKey, State, Vault},
};

pub(crate) const NEEDS_REPAIR: &str =
    "some secrets, logins or audit records are under another key: run `mcpbay key repair`";
const IF_LOST: &str = "If that key is lost for good, run `mcpbay key repair --lost`";

/// An error because the master key that this process was given is not the right one.
#[derive(Debug, thiserror::Error)]
pub(crate) enum KeyError {
    #[error(
        "the key of {0} is missing. Set MCPBAY_KEY as the gateway has it, or restore the file \
         `key` to its state folder. {IF_LOST}"
    )]
    Missing(String),
    #[error(
        "{place} was set up under another key than {given}. Set MCPBAY_KEY as the gateway has it, \
         or unset it if the gateway has none. To change to this key, run `mcpbay key repair`. \
         {IF_LOST}"
    )]
    Wrong { place: String, given: String },
    #[error(
        "{folder} has records or secrets under another key than {given}. Run `mcpbay key repair` \
         with the gateway's key: with its MCPBAY_KEY if it has one, and else without"
    )]
    Mixed { folder: PathBuf, given: String },
}

/// Who opens a state folder.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Opener {
    /// A command, which may have been run without the `MCPBAY_KEY` that the gateway has.
    Command,
    /// A gateway, whose key is by definition the one that the folder should have.
    Gateway,
}

/// A state folder that has been opened.
pub(crate) struct Opened {
    pub state: State,
    /// Whether the folder has no key id, because some of its data is under another key.
    pub is_mixed: bool,
}

/// Opens the state folder, which gets a key if it is new. A wrong or missing key is a [`KeyError`],
/// and then nothing has been written.
pub(crate) async fn open(dir: PathBuf, store: Option<&Store>, opener: Opener) -> Result<Opened> {
    if MasterKey::id_of_folder(&dir)?.is_none() {
        let set_up = set_up(&dir, store, opener).await;
        // Another process may have set the folder up in the meantime, and then its key applies.
        if MasterKey::id_of_folder(&dir)?.is_none() {
            let Opened { state, is_mixed } = set_up?;
            return Ok(Opened { state: state.with_store(store)?, is_mixed });
        }
    }
    match MasterKey::load(&dir)? {
        Some(key) if key.is_recorded_in(&dir) => {
            Ok(Opened { state: State::new(dir, key)?.with_store(store)?, is_mixed: false })
        }
        given => Err(key_error(folder_name(&dir), given.as_ref()).into()),
    }
}

/// Opens this platform's state folder for a command.
pub(crate) async fn open_state(store: Option<&Store>) -> Result<State> {
    Ok(open(paths::state_dir()?, store, Opener::Command).await?.state)
}

/// Fails as [`open()`] would for a wrong or missing key, but does not create the folder.
pub(crate) async fn check(dir: PathBuf, store: Option<&Store>) -> Result<()> {
    if dir.exists() { open(dir, store, Opener::Command).await.map(drop) } else { Ok(()) }
}

/// Checks the given key against all stored data, and stores its id if it is certainly right.
async fn set_up(dir: &Path, store: Option<&Store>, opener: Opener) -> Result<Opened> {
    let given = MasterKey::load(dir)?;
    let state = State::new(dir.into(), given.clone().unwrap_or_else(MasterKey::generate))?;
    let stored = count_stored(&state, given.is_some()).await?;
    let is_mixed = stored.others > 0;
    if is_mixed {
        check_mixed(dir, given.as_ref(), stored, opener)?;
    }

    let shared = state.clone().with_store_under_any_key(store)?;
    match (shared.store_has_another_key(given.as_slice()).await, store) {
        (Ok(true), Some(store)) => {
            return Err(key_error(format!("the store at {store}"), given.as_ref()).into());
        }
        // The key stays unconfirmed, and is checked each time that the store is used.
        (Err(_), _) if given.is_some() => return Ok(Opened { state, is_mixed }),
        (answer, _) => answer?,
    };
    let key = state.master_key().clone().saved_in(dir)?;
    // A used folder may belong to a gateway that has the variable, and has recorded nothing yet.
    let is_gateway_key = opener == Opener::Gateway || key.is_from_variable() || stored.ours == 0;
    if is_gateway_key && !is_mixed {
        // On a full or read-only disk, the next process checks the key again.
        let _ = key.claim_folder(dir);
    }
    Ok(Opened { state: state.with_key(key), is_mixed })
}

/// Counts the folder's audit segments and secrets that are under this key, and under others.
async fn count_stored(state: &State, has_key: bool) -> Result<KeyCount> {
    let segments = Index::new(state).count_under_this_key()?;
    let secrets = Vault::new(state).count_under(&[state.master_key().clone()]).await;
    // A damaged store does not show that a key is wrong, but it shows that there must be a key.
    let secrets = secrets.unwrap_or(KeyCount { ours: 0, others: usize::from(!has_key) });
    Ok(KeyCount { ours: segments.ours + secrets.ours, others: segments.others + secrets.others })
}

/// Decides who may use a folder that is partly under another key. Release 0.1.0 accepted any
/// key, and created a key file wherever the variable was not set.
fn check_mixed(
    dir: &Path,
    given: Option<&MasterKey>,
    stored: KeyCount,
    opener: Opener,
) -> Result<()> {
    let Some(key) = given else { return Err(key_error(folder_name(dir), None).into()) };
    let was_used = stored.ours > 0;
    let is_accepted = match opener {
        // A gateway may have run without recording anything, while commands used the other key.
        Opener::Gateway => was_used || MasterKey::in_folder(dir)?.is_some(),
        Opener::Command => was_used && key.is_from_variable(),
    };
    if is_accepted {
        Ok(())
    } else if was_used {
        Err(KeyError::Mixed { folder: dir.into(), given: key.to_string() }.into())
    } else {
        Err(key_error(folder_name(dir), given).into())
    }
}

/// Whether secrets or segments are under another key, so that `mcpbay key repair` is needed.
pub(crate) async fn needs_repair(state: &State) -> Result<bool> {
    let secrets = Vault::new(state).count_under(&[state.master_key().clone()]).await?;
    let index = Index::new(&state.without_store());
    Ok(secrets.others > 0
        || index.count_under_this_key()?.others > 0
            && index.verify(|_, _| {}).await?.has_another_key())
}

fn folder_name(dir: &Path) -> String {
    format!("the state folder {}", dir.display())
}

fn key_error(place: String, given: Option<&MasterKey>) -> KeyError {
    match given {
        Some(key) => KeyError::Wrong { place, given: key.to_string() },
        None => KeyError::Missing(place),
    }
}

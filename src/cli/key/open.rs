//! Makes sure that a state folder is only ever used with its own master key.
//!
//! A folder notes the id of its key. One without that note, from release 0.1.0 or from a partial
//! backup, is judged by its records and secrets. A key is made only where nothing needs another.

use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::{
    audit::Index,
    config::Store,
    store::{MasterKey, State, Vault},
};

const IF_LOST: &str = "If that key is lost for good, run `mcpbay key repair --lost`";

#[derive(Debug, thiserror::Error)]
pub enum KeyError {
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
        "{folder} has records or secrets under another key than {given}. Set MCPBAY_KEY as the \
         gateway has it, and run `mcpbay key repair`. If the other key is lost for good, add `--lost`"
    )]
    Mixed { folder: PathBuf, given: String },
}

/// Opens the state folder, which gets a key if it is new. A wrong or missing key is a [`KeyError`],
/// and then nothing has been written.
pub async fn open(dir: PathBuf, store: Option<&Store>) -> Result<State> {
    let id = MasterKey::id_of_folder(&dir)?;
    if id.is_none() {
        let set_up = set_up(&dir, store).await;
        // Another process may have set the folder up in the meantime, and its key then stands.
        if MasterKey::id_of_folder(&dir)?.is_none() {
            return set_up?.sharing(store);
        }
    }
    let id = id.or(MasterKey::id_of_folder(&dir)?);
    match MasterKey::given(&dir)? {
        Some(key) if Some(key.id()) == id => State::new(dir, key)?.sharing(store),
        given => Err(refusal(folder_name(&dir), given.as_ref()).into()),
    }
}

/// Fails as [`open`] would for a wrong or missing key, but sets up no folder that is still unused.
pub async fn check(dir: PathBuf, store: Option<&Store>) -> Result<()> {
    if dir.exists() { open(dir, store).await.map(drop) } else { Ok(()) }
}

/// Checks the given key against all that is stored, and notes it as the folder's.
async fn set_up(dir: &Path, store: Option<&Store>) -> Result<State> {
    let given = MasterKey::given(dir)?;
    let state = State::new(dir.into(), given.clone().unwrap_or_else(MasterKey::generate))?;
    check_folder(&state, given.as_ref()).await?;

    let shared = state.clone().sharing_under_any_key(store)?;
    match (shared.store_has_another_key(given.as_slice()).await, store) {
        (Ok(true), Some(store)) => {
            return Err(refusal(format!("the store at {store}"), given.as_ref()).into());
        }
        // The key stays unconfirmed, and is checked each time that the store is used.
        (Err(_), _) if given.is_some() => return Ok(state),
        (answer, _) => answer?,
    };
    let key = state.master_key().clone().saved_in(dir)?;
    // On a full or read-only disk, the next process judges the folder again.
    let _ = key.claim_folder(dir);
    Ok(state.with_key(key))
}

async fn check_folder(state: &State, given: Option<&MasterKey>) -> Result<()> {
    let mut are_ours = Index::new(state).are_under_this_key()?;
    match Vault::new(state).are_under(&[state.master_key().clone()]).await {
        Ok(records) => are_ours.extend(records),
        // A damaged store says nothing against a key, but it was written under some key.
        Err(_) => are_ours.extend(given.is_none().then_some(false)),
    }
    match given.filter(|_| are_ours.contains(&true)) {
        _ if !are_ours.contains(&false) => Ok(()),
        // In release 0.1.0, a command without the variable made a key file beside the gateway's key.
        Some(key) if key.is_from_variable() => Ok(()),
        Some(key) => {
            Err(KeyError::Mixed { folder: state.dir().into(), given: key.to_string() }.into())
        }
        None => Err(refusal(folder_name(state.dir()), given).into()),
    }
}

/// Whether secrets or segments are under another key, and wait for `mcpbay key repair`.
pub async fn needs_repair(state: &State) -> Result<bool> {
    let secrets = Vault::new(state).are_under(&[state.master_key().clone()]).await?;
    let index = Index::new(&state.alone());
    Ok(secrets.contains(&false)
        || index.are_under_this_key()?.contains(&false)
            && index.verify(|_, _| {}).await?.has_another_key())
}

fn folder_name(dir: &Path) -> String {
    format!("the state folder {}", dir.display())
}

fn refusal(place: String, given: Option<&MasterKey>) -> KeyError {
    match given {
        Some(key) => KeyError::Wrong { place, given: key.to_string() },
        None => KeyError::Missing(place),
    }
}

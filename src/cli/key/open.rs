//! Makes sure that a state folder is only ever used with its own master key.
//!
//! A folder notes the id of its key. One without that note, from release 0.1.0 or from a partial
//! backup, is judged by its records and secrets. A key is made only where nothing needs another.

use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::{
    audit::Index,
    config::Store,
    store::{KeyCount, MasterKey, State, Vault},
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
        "{folder} has records or secrets under another key than {given}. Run `mcpbay key repair` \
         with the gateway's key: with its MCPBAY_KEY if it has one, and else without"
    )]
    Mixed { folder: PathBuf, given: String },
}

/// Who opens a state folder.
#[derive(Clone, Copy, PartialEq)]
pub enum Opener {
    Command,
    /// Its key is the gateway's, which a command's may not be.
    Gateway,
}

pub struct Opened {
    pub state: State,
    /// Whether the folder has no noted key, because some of it is under another one.
    pub is_mixed: bool,
}

/// Opens the state folder, which gets a key if it is new. A wrong or missing key is a [`KeyError`],
/// and then nothing has been written.
pub async fn open(dir: PathBuf, store: Option<&Store>, opener: Opener) -> Result<Opened> {
    if MasterKey::id_of_folder(&dir)?.is_none() {
        let set_up = set_up(&dir, store, opener).await;
        // Another process may have set the folder up in the meantime, and its key then stands.
        if MasterKey::id_of_folder(&dir)?.is_none() {
            let Opened { state, is_mixed } = set_up?;
            return Ok(Opened { state: state.sharing(store)?, is_mixed });
        }
    }
    match MasterKey::given(&dir)? {
        Some(key) if key.is_noted_in(&dir) => {
            Ok(Opened { state: State::new(dir, key)?.sharing(store)?, is_mixed: false })
        }
        given => Err(refusal(folder_name(&dir), given.as_ref()).into()),
    }
}

/// Fails as [`open`] would for a wrong or missing key, but sets up no folder that is still unused.
pub async fn check(dir: PathBuf, store: Option<&Store>) -> Result<()> {
    if dir.exists() { open(dir, store, Opener::Command).await.map(drop) } else { Ok(()) }
}

/// Checks the given key against all that is stored, and notes it if it is surely the folder's.
async fn set_up(dir: &Path, store: Option<&Store>, opener: Opener) -> Result<Opened> {
    let given = MasterKey::given(dir)?;
    let state = State::new(dir.into(), given.clone().unwrap_or_else(MasterKey::generate))?;
    let stored = count_stored(&state, given.is_some()).await?;
    let is_mixed = stored.others > 0;
    if is_mixed {
        check_mixed(dir, given.as_ref(), stored, opener)?;
    }

    let shared = state.clone().sharing_under_any_key(store)?;
    match (shared.store_has_another_key(given.as_slice()).await, store) {
        (Ok(true), Some(store)) => {
            return Err(refusal(format!("the store at {store}"), given.as_ref()).into());
        }
        // The key stays unconfirmed, and is checked each time that the store is used.
        (Err(_), _) if given.is_some() => return Ok(Opened { state, is_mixed }),
        (answer, _) => answer?,
    };
    let key = state.master_key().clone().saved_in(dir)?;
    // A used folder may belong to a gateway that has the variable, and has recorded nothing yet.
    let is_gateways = opener == Opener::Gateway || key.is_from_variable() || stored.ours == 0;
    if is_gateways && !is_mixed {
        // On a full or read-only disk, the next process judges the folder again.
        let _ = key.claim_folder(dir);
    }
    Ok(Opened { state: state.with_key(key), is_mixed })
}

/// Counts the folder's segments and secrets.
async fn count_stored(state: &State, has_key: bool) -> Result<KeyCount> {
    let segments = Index::new(state).count_under_this_key()?;
    let secrets = Vault::new(state).count_under(&[state.master_key().clone()]).await;
    // A damaged store says nothing against a key, but it was written under some key.
    let secrets = secrets.unwrap_or(KeyCount { ours: 0, others: usize::from(!has_key) });
    Ok(KeyCount { ours: segments.ours + secrets.ours, others: segments.others + secrets.others })
}

/// Decides who may use a folder of which a part is under another key. Release 0.1.0 took any key,
/// and made a key file wherever the variable was not set.
fn check_mixed(
    dir: &Path,
    given: Option<&MasterKey>,
    stored: KeyCount,
    opener: Opener,
) -> Result<()> {
    let Some(key) = given else { return Err(refusal(folder_name(dir), None).into()) };
    let was_used = stored.ours > 0;
    let is_accepted = match opener {
        // A gateway may have run without recording anything, beside commands with the other key.
        Opener::Gateway => was_used || MasterKey::in_folder(dir)?.is_some(),
        Opener::Command => was_used && key.is_from_variable(),
    };
    if is_accepted {
        Ok(())
    } else if was_used {
        Err(KeyError::Mixed { folder: dir.into(), given: key.to_string() }.into())
    } else {
        Err(refusal(folder_name(dir), given).into())
    }
}

/// Whether secrets or segments are under another key, and wait for `mcpbay key repair`.
pub async fn needs_repair(state: &State) -> Result<bool> {
    let secrets = Vault::new(state).count_under(&[state.master_key().clone()]).await?;
    let index = Index::new(&state.alone());
    Ok(secrets.others > 0
        || index.count_under_this_key()?.others > 0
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

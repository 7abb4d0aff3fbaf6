//! Brings all that a state folder and its store hold under the key that this process was given.
//!
//! Nothing is deleted, and every step can be repeated, so a repair that stops is just run again.

use std::path::PathBuf;

use anyhow::{Result, ensure};

use crate::{
    audit::{AdoptionPlan, Index},
    config::Store,
    store::{MasterKey, Slot, State, Vault},
};

/// The owner of earlier keys in the vault. No user has this name.
const GATEWAY: &str = "";

pub struct Repaired {
    pub state: State,
    pub segments: AdoptionPlan,
    /// How many secrets and logins were encrypted anew.
    pub reencrypted: u64,
    /// How many are under a lost key. They stay, in case it is found.
    pub unreadable: usize,
}

/// `given` adds to the keys that the folder has. Unless some key `is_lost`, they must open all
/// that is stored, or else nothing is changed.
pub async fn repair(
    dir: PathBuf,
    store: Option<&Store>,
    given: Vec<MasterKey>,
    is_lost: bool,
) -> Result<Repaired> {
    let key = MasterKey::given(&dir)?.unwrap_or_else(MasterKey::generate);
    let state = State::new(dir.clone(), key.clone())?.sharing_under_any_key(store)?;
    let own_id = MasterKey::id_of_folder(&dir)?;
    let index = Index::new(&state);
    // Anyone who can write to the folder may have put a key file there since.
    let file = if index.has_had_sole_key()? { None } else { MasterKey::in_folder(&dir)? };
    let keys = known_keys(&state, given.iter().chain(&file).cloned().collect()).await?;
    let earlier = &keys[1..];

    let noted = earlier.iter().filter(|key| key.is_noted_in(&dir));
    let found: Vec<_> = noted.chain(&file).map(|key| state.with_key(key.clone())).collect();
    let given: Vec<_> = given.into_iter().map(|key| state.with_key(key)).collect();
    let segments = index.plan_adoption(&given, &found).await?;
    let unreadable = Vault::new(&state).count_under(&keys).await?.others;
    let is_own_key_unknown = state.store_has_another_key(&keys).await?
        || own_id.is_some_and(|id| keys.iter().all(|key| key.id() != id));
    ensure!(
        is_lost || !is_own_key_unknown && unreadable == 0 && segments.unchecked.is_empty(),
        "another key is needed, and nothing was changed. Audit segments under it: {}; secrets and \
         logins: {unreadable}. Set MCPBAY_KEY as the gateway has it, or give a key that you have kept \
         yourself with `--earlier FILE`. If it is lost for good, add `--lost`",
        segments.unchecked.len()
    );

    let state = state.with_key(key.saved_in(&dir)?);
    Index::new(&state).adopt(&segments).await?;
    let vault = Vault::new(&state);
    let reencrypted = vault.reencrypt(earlier).await?;
    for key in earlier {
        vault.put(&Slot::new(GATEWAY, &key.id()), key.clone()).await?;
    }
    state.take_over().await?;
    vault.announce().await?;
    Ok(Repaired { state, segments, reencrypted, unreadable })
}

/// The present key first. Then the `waiting` ones, and those that earlier repairs put in the vault.
async fn known_keys(state: &State, mut waiting: Vec<MasterKey>) -> Result<Vec<MasterKey>> {
    waiting.push(state.master_key().clone());
    let mut keys = Vec::<MasterKey>::new();
    while let Some(key) = waiting.pop() {
        if keys.iter().all(|known| known.id() != key.id()) {
            let stored = Vault::new(&state.with_key(key.clone())).list(Some(GATEWAY)).await?;
            waiting.extend(stored.into_iter().filter_map(|stored| stored.record));
            keys.push(key);
        }
    }
    Ok(keys)
}

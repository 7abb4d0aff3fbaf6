//! Brings all that a state folder and its store hold under the key that this process was given.
//!
//! Nothing is deleted, and every step can be repeated, so a repair that stops is just run again.

use std::{collections::BTreeSet, path::PathBuf};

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

/// `earlier` adds to the keys that the folder has. Unless some key `is_lost`, they must open all
/// that is stored, or else nothing is changed.
pub async fn repair(
    dir: PathBuf,
    store: Option<&Store>,
    earlier: Vec<MasterKey>,
    is_lost: bool,
) -> Result<Repaired> {
    let key = MasterKey::given(&dir)?.unwrap_or_else(MasterKey::generate);
    let state = State::new(dir.clone(), key.clone())?.sharing_under_any_key(store)?;
    let own_id = MasterKey::id_of_folder(&dir)?;
    let vouched: BTreeSet<_> = earlier.iter().map(MasterKey::id).chain(own_id.clone()).collect();
    let (keys, kept) = known_keys(&state, earlier).await?;
    let earlier = &keys[1..];

    let is_replaced = |state: &State| {
        let id = state.master_key().id();
        kept.contains(&id) && !vouched.contains(&id)
    };
    let (replaced, trusted): (Vec<_>, Vec<_>) =
        earlier.iter().map(|key| state.with_key(key.clone())).partition(is_replaced);
    let segments = Index::new(&state).plan_adoption(&trusted, &replaced).await?;
    let are_readable = Vault::new(&state).are_under(&keys).await?;
    let unreadable = are_readable.into_iter().filter(|is_readable| !is_readable).count();
    let is_own_key_unknown = state.store_has_another_key(&keys).await?
        || own_id.is_some_and(|id| keys.iter().all(|key| key.id() != id));
    ensure!(
        is_lost || !is_own_key_unknown && unreadable == 0 && segments.unchecked.is_empty(),
        "another key is needed, and nothing was changed. Audit segments under it: {}; secrets and \
         logins: {unreadable}. Set MCPBAY_KEY as the gateway has it, or give the other key with \
         `--earlier FILE`. If it is lost for good, add `--lost`",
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

/// The present key first. Then those that were `given`, the key file, and those in the vault.
/// With them come the ids of those in the vault, which an earlier repair has replaced.
async fn known_keys(
    state: &State,
    given: Vec<MasterKey>,
) -> Result<(Vec<MasterKey>, BTreeSet<String>)> {
    let mut waiting = given;
    waiting.extend(MasterKey::in_folder(state.dir())?);
    waiting.push(state.master_key().clone());
    let (mut keys, mut kept_ids) = (Vec::<MasterKey>::new(), BTreeSet::new());
    while let Some(key) = waiting.pop() {
        if keys.iter().all(|known| known.id() != key.id()) {
            let kept = Vault::new(&state.with_key(key.clone())).list(Some(GATEWAY)).await?;
            kept_ids.extend(kept.iter().map(|stored| stored.slot.name.clone()));
            waiting.extend(kept.into_iter().filter_map(|stored| stored.record));
            keys.push(key);
        }
    }
    Ok((keys, kept_ids))
}

//! Moves all data in a state folder and its store to the master key that this process was given.
//!
//! Nothing is deleted and every step can be repeated, so an interrupted repair is just run again.

use anyhow::{Result, ensure};

use super::{Notify, record};
use crate::{
    audit::{AdoptionPlan, Index},
    config::{Config, paths},
    redact::EVERYONE,
    store::{MasterKey, Slot, State, Vault},
};

pub(crate) struct Repaired {
    pub state: State,
    pub segments: AdoptionPlan,
    /// The counts of what was done, as they are recorded in the audit log.
    pub summary: String,
}

/// Repairs the state folder, using the `given` keys and those that the folder has. Unless a key
/// `is_lost`, these keys must open all stored data, or else nothing is changed. Secrets under a
/// lost key stay, in case it is found.
pub(crate) async fn repair(
    config: &Config,
    given: Vec<MasterKey>,
    is_lost: bool,
    notify: Notify,
) -> Result<Repaired> {
    let (dir, store) = (paths::state_dir()?, config.store.as_ref());
    let key = MasterKey::load(&dir)?.unwrap_or_else(MasterKey::generate);
    let state = State::new(dir.clone(), key.clone())?.with_store_under_any_key(store)?;
    let own_id = MasterKey::id_of_folder(&dir)?;
    let index = Index::new(&state);
    // Anyone who can write to the folder may have put a key file there since.
    let file = if index.has_had_sole_key()? { None } else { MasterKey::in_folder(&dir)? };
    let keys = known_keys(&state, given.iter().chain(&file).cloned().collect()).await?;
    let earlier = &keys[1..];

    let folder_keys = earlier.iter().filter(|key| key.is_recorded_in(&dir));
    let found: Vec<_> = folder_keys.chain(&file).map(|key| state.with_key(key.clone())).collect();
    let given: Vec<_> = given.into_iter().map(|key| state.with_key(key)).collect();
    let segments = index.plan_adoption(&given, &found).await?;
    let unreadable = Vault::new(&state).count_under(&keys).await?.others;
    let is_own_key_unknown = state.store_has_another_key(&keys).await?
        || own_id.is_some_and(|id| keys.iter().all(|key| key.id() != id));
    ensure!(
        is_lost || !is_own_key_unknown && unreadable == 0 && segments.unchecked.is_empty(),
        "another key is needed, and nothing was changed. Audit segments under it: {}; secrets and \
         logins: {unreadable}. Set MCPBAY_KEY as the gateway has it, or give a key that you have \
         kept yourself with `--earlier FILE`. If it is lost for good, add `--lost`",
        segments.unchecked.len()
    );

    let state = state.with_key(key.saved_in(&dir)?);
    Index::new(&state).adopt(&segments).await?;
    let vault = Vault::new(&state);
    let reencrypted = vault.reencrypt(earlier).await?;
    for key in earlier {
        vault.put(&Slot::new(EVERYONE, &key.id()), key.clone()).await?;
    }
    state.make_key_current().await?;
    vault.announce().await?;

    let summary = format!(
        "Audit segments adopted: {} checked, {} unchecked. \
         Secrets and logins: {reencrypted} encrypted anew, {unreadable} unreadable.",
        segments.checked.len(),
        segments.unchecked.len()
    );
    record(config, "key_repaired", None, &summary, notify).await?;
    Ok(Repaired { state, segments, summary })
}

/// Returns the current key first, followed by the `pending` keys and those that earlier repairs
/// stored in the vault.
async fn known_keys(state: &State, mut pending: Vec<MasterKey>) -> Result<Vec<MasterKey>> {
    pending.push(state.master_key().clone());
    let mut keys = Vec::<MasterKey>::new();
    while let Some(key) = pending.pop() {
        if keys.iter().all(|known| known.id() != key.id()) {
            let stored = Vault::new(&state.with_key(key.clone())).list(Some(EVERYONE)).await?;
            pending.extend(stored.into_iter().filter_map(|stored| stored.record));
            keys.push(key);
        }
    }
    Ok(keys)
}

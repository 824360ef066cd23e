//! Which trial's files a name stands for.

use std::collections::BTreeMap;

use spillway_engine::model::array::{member_id, split_member_id};
use spillway_engine::model::trial::{Trial, TrialState};
use spillway_engine::table::key::Key;

use crate::store::{Store, StoreError, typed};

/// Ids can be used again after their retention, so a chain of retries could be made to close.
const MAX_RETRIES_FOLLOWED: usize = 1000;

/// For each id, the last trial in its chain of retries that succeeded, or else the very last. `None` if it is unknown.
pub async fn standing_for_each(store: &impl Store, ids: &[String]) -> Result<Vec<Option<Trial>>, StoreError> {
    let mut found: Vec<Option<Trial>> = vec![None; ids.len()];
    let mut wanted: Vec<(usize, String)> = ids.iter().cloned().enumerate().collect();
    for _ in 0..MAX_RETRIES_FOLLOWED {
        if wanted.is_empty() {
            break;
        }
        let keys: Vec<Key> = wanted.iter().map(|(_, id)| Key::trial(id)).collect();
        let read = store.get_many(&keys).await?.into_iter().filter_map(typed::<Trial>);
        let read: BTreeMap<String, Trial> = read.map(|trial| (trial.value.id.clone(), trial.value)).collect();
        for (place, id) in std::mem::take(&mut wanted) {
            let best = found[place].as_ref();
            let Some(trial) = read.get(&id).filter(|trial| best.is_none_or(|best| best.tenant == trial.tenant)) else {
                continue;
            };
            wanted.extend(trial.retried_as.clone().map(|retry| (place, retry)));
            if has_succeeded(trial) || !best.is_some_and(has_succeeded) {
                found[place] = Some(trial.clone());
            }
        }
    }
    Ok(found)
}

/// The same for one name. A member that never ran may have been retried with its whole array.
pub async fn standing_for(store: &impl Store, id: &str) -> Result<Option<Trial>, StoreError> {
    let own = one(store, id).await?;
    let Some((array, index)) = split_member_id(id).filter(|_| !own.as_ref().is_some_and(has_succeeded)) else {
        return Ok(own);
    };
    match one(store, array).await?.filter(|head| head.array.is_some() && head.id != array) {
        Some(head) => Ok(one(store, &member_id(&head.id, index)).await?.or(own)),
        None => Ok(own),
    }
}

async fn one(store: &impl Store, id: &str) -> Result<Option<Trial>, StoreError> {
    Ok(standing_for_each(store, &[id.to_owned()]).await?.pop().flatten())
}

fn has_succeeded(trial: &Trial) -> bool {
    matches!(trial.state, TrialState::Succeeded(_))
}

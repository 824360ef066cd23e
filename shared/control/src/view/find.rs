//! Reads trials for the views, with what their own records do not say.

use std::collections::{BTreeMap, BTreeSet};

use spillway_engine::model::array::{member_id, split_member_id};
use spillway_engine::model::retry;
use spillway_engine::model::trial::{Trial, TrialState};
use spillway_engine::table::key::Key;
use spillway_engine::table::record::Record;

use crate::store::{Store, StoreError};

/// For a retry, past those that unrelated trials have taken.
const IDS_TRIED: u32 = 8;

/// By id.
pub(super) type Trials = BTreeMap<String, Trial>;

/// Those that are stored.
pub(super) async fn read_trials(store: &impl Store, ids: &[String]) -> Result<Trials, StoreError> {
    if ids.is_empty() {
        return Ok(Trials::new());
    }
    let items = store.get_many(&Vec::from_iter(ids.iter().map(|id| Key::trial(id)))).await?.into_iter();
    Ok(items.filter_map(|item| Trial::try_from(item.record).ok()).map(|trial| (trial.id.clone(), trial)).collect())
}

/// Also the members that their arrays have yet to make.
pub(super) async fn find_trials(store: &impl Store, ids: &[String]) -> Result<Trials, StoreError> {
    // The heads first, as a member may be made between the two reads.
    let arrays = BTreeSet::from_iter(ids.iter().filter_map(|id| Some(split_member_id(id)?.0.to_owned())));
    let heads = read_trials(store, &Vec::from_iter(arrays)).await?;
    let mut trials = read_trials(store, ids).await?;
    for id in ids {
        let maker = split_member_id(id).and_then(|(array, index)| Some((heads.get(array)?, index)));
        if let Some((head, index)) = maker.filter(|(head, index)| head.will_make(*index)) {
            trials.entry(id.clone()).or_insert_with(|| Trial { after: head.after.clone(), ..head.member(index) });
        }
    }
    Ok(trials)
}

/// Most trials succeed and few of those are retried, so it looks only for the retries of the others.
pub(super) async fn with_retries(store: &impl Store, mut trials: Trials) -> Result<Trials, StoreError> {
    let unsuccessful = trials.values_mut().filter(|trial| !matches!(trial.state, TrialState::Succeeded(_)));
    find_retries(store, Vec::from_iter(unsuccessful)).await?;
    Ok(trials)
}

/// Fills in `retried_as` where the original was not told: its whole array was retried, or an earlier release recorded
/// the retry.
pub(super) async fn find_retries<'a>(
    store: &impl Store,
    trials: impl IntoIterator<Item = &'a mut Trial>,
) -> Result<(), StoreError> {
    let untold = trials.into_iter().filter(|trial| trial.retried_as.is_none() && trial.state.outcome().is_some());
    let (members, others): (Vec<_>, Vec<_>) = untold.partition(|trial| trial.element.is_some());
    let arrays = BTreeSet::from_iter(members.iter().filter_map(|member| member.member_of().map(str::to_owned)));
    let heads = read_trials(store, &Vec::from_iter(arrays)).await?;
    for member in members {
        let again = member.member_of().and_then(|array| heads.get(array)?.retried_as.as_ref());
        member.retried_as = again.zip(member.index()).map(|(array, index)| member_id(array, index));
    }

    let mut searches = Vec::from_iter(others.into_iter().map(|trial| (retry::ids(trial), trial)));
    for _ in 0..IDS_TRIED {
        let keys: Vec<Key> = searches.iter_mut().filter_map(|(ids, _)| Some(Key::trial(&ids.next()?))).collect();
        if keys.is_empty() {
            break;
        }
        let found = store.get_many(&keys).await?;
        let found: BTreeMap<Key, Record> = found.into_iter().map(|item| (item.key, item.record)).collect();
        let mut found = keys.iter().map(|key| found.get(key));
        searches.retain_mut(|(_, trial)| match found.next().flatten() {
            Some(Record::Trial(next)) if retry::follows(next, trial) => {
                trial.retried_as = Some(next.id.clone());
                false
            }
            unrelated => unrelated.is_some(),
        });
    }
    Ok(())
}

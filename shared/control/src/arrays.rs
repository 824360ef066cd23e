//! Reads arrays, at a cost that does not grow with the members that have succeeded or are yet to be made.

use std::collections::BTreeMap;

use spillway_engine::model::array::{ArrayName, Outstanding, split_member_id};
use spillway_engine::model::trial::Trial;
use spillway_engine::table::Versioned;
use spillway_engine::table::pipeline_keys::Range;
use spillway_engine::transition::Standing;

use crate::ranges;
use crate::store::{Store, StoreError};

/// How an array's members stand. A retry stands for its member.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Tally {
    /// They wait, and have no record yet.
    pub unmade: u32,
    /// They are queued or run.
    pub open: Vec<Outstanding>,
    pub unsuccessful: Vec<Outstanding>,
    pub succeeded: u32,
}

/// A trial, the head of an array, or a member as it will be when its array makes it.
pub async fn find(store: &impl Store, id: &str) -> Result<Option<Trial>, StoreError> {
    // The head first, as the member may be made between the two reads.
    let maker = maker_of(store, id).await?;
    let stored = ranges::trial(store, id).await?.map(|stored| stored.value);
    let unmade =
        |(head, index): (Versioned<Trial>, u32)| Trial { after: head.value.after.clone(), ..head.value.member(index) };
    Ok(stored.or(maker.map(unmade)))
}

/// The head that has yet to make a member of this id, and the index. It reads nothing for an id of another form.
pub async fn maker_of(store: &impl Store, id: &str) -> Result<Option<(Versioned<Trial>, u32)>, StoreError> {
    let Some((array, index)) = split_member_id(id) else { return Ok(None) };
    Ok(ranges::trial(store, array).await?.filter(|head| head.value.will_make(index)).map(|head| (head, index)))
}

/// The heads of the batch's arrays.
pub async fn of_batch(store: &impl Store, batch: &str) -> Result<Vec<Trial>, StoreError> {
    let names: Vec<ArrayName> = ranges::all(store, &Range::arrays(batch)).await?;
    let heads = ranges::trials(store, names.iter().map(|name| name.0.as_str()).collect()).await?;
    let heads = heads.into_values().map(|stored| stored.value);
    Ok(heads.filter(|head| head.array.is_some() && head.batch.as_deref() == Some(batch)).collect())
}

/// As of when the head was read: a member that was made since counts as unmade.
pub async fn tally(store: &impl Store, head: &Trial) -> Result<Tally, StoreError> {
    let Some(array) = &head.array else { return Ok(Tally::default()) };
    let element = head.element_at(0);
    let mut open: Vec<Outstanding> = ranges::all(store, &Range::open(&element)).await?;
    let mut unsuccessful: Vec<Outstanding> = ranges::all(store, &Range::unsuccessful(&element)).await?;
    unsuccessful.dedup_by_key(|it| it.index);
    let has_failed = |index| unsuccessful.binary_search_by_key(&index, |it| it.index).is_ok();
    open.retain(|it| !has_failed(it.index));
    open.dedup_by_key(|it| it.index);
    let (early, ahead): (Vec<_>, Vec<_>) = open.iter().chain(&unsuccessful).partition(|it| it.index < array.made);
    let (succeeded, unmade) = (array.made - early.len() as u32, array.size - array.made - ahead.len() as u32);
    Ok(Tally { unmade, open, unsuccessful, succeeded })
}

/// By id: the retries of these elements. One that waits for others has yet to take its original's place in the array.
pub(crate) async fn retries_of(store: &impl Store, ids: Vec<&str>) -> Result<BTreeMap<String, Trial>, StoreError> {
    let fallen = ranges::trials(store, ids).await?;
    let retries =
        ranges::trials(store, fallen.values().filter_map(|it| it.value.retried_as.as_deref()).collect()).await?;
    let retries = retries.into_values().map(|stored| stored.value).filter(|retry| retry.element.is_some());
    Ok(retries.filter_map(|retry| Some((retry.retry_of.clone()?, retry))).collect())
}

pub(crate) async fn standing(store: &impl Store, head: &Trial) -> Result<Standing, StoreError> {
    let element = head.element_at(0);
    let has_open = || async {
        let first = ranges::first::<Outstanding>(store, &Range::open(&element)).await?;
        Ok::<_, StoreError>(first.is_some())
    };
    // An element that fails moves from the open ones to the others, and a retry moves it back. Neither must slip through.
    let was_open = !head.has_all_ended() || has_open().await?;
    let unsuccessful = ranges::first(store, &Range::unsuccessful(&element)).await?;
    Ok(Standing::of_array(head, was_open || has_open().await?, unsuccessful))
}

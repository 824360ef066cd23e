//! Reads what trials come after: how their parents stand, and which trial a waiting one is really stuck on.

mod retries;

use std::collections::BTreeSet;

use futures::future::try_join_all;
use spillway_engine::model::array::{Outstanding, member_id};
use spillway_engine::model::dependency::{Link, Parent, Parents, Stall};
use spillway_engine::model::trial::{Trial, TrialState};
use spillway_engine::table::Versioned;
use spillway_engine::table::key::Key;
use spillway_engine::table::pipeline_keys::Range;
use spillway_engine::transition::{Sighting, Standing};

pub use self::retries::{Revival, resubmit, revive};
use crate::store::{Store, StoreError, read};
use crate::{CALLS_AT_ONCE, arrays, ranges};

/// No story of retries, and no path to a stuck trial, is followed further.
const FURTHEST: usize = 2000;
/// So many of a trial's parents are followed, and so many ways down are compared.
const BRANCHES: usize = 20;

/// The way from a trial that waits for others to one that holds it up.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Stuck {
    /// From its parent down.
    pub path: Vec<String>,
    /// The last of the path, which waits for no other trial. `None` if that has not come, or the path goes round.
    pub end: Option<Trial>,
}

/// Up to `limit` of its parents from this position, and no further than the end of their page.
pub(crate) async fn parents_from(
    store: &impl Store,
    trial: &Trial,
    position: u32,
    limit: usize,
) -> Result<Vec<Parent>, StoreError> {
    let Some(after) = trial.after.as_ref().filter(|after| position < after.count) else { return Ok(Vec::new()) };
    let Some(start) = after.page_of(position) else {
        return Ok(after.inline.iter().skip(position as usize).take(limit).collect());
    };
    let key = Key::parents(&trial.id, start);
    match read::<Parents>(store, &key).await? {
        Some(page) => Ok(page.value.iter().skip((position - start) as usize).take(limit).collect()),
        None => Err(StoreError::Unreadable { key, cause: "it is missing".into() }),
    }
}

/// All that it was submitted to come after.
pub async fn parents(store: &impl Store, trial: &Trial) -> Result<Vec<Parent>, StoreError> {
    let mut all = Vec::new();
    loop {
        let page = parents_from(store, trial, all.len() as u32, usize::MAX).await?;
        if page.is_empty() {
            return Ok(all);
        }
        all.extend(page);
    }
}

/// How each of these stands, if it has come. With `child`, each name is followed to its last retry, short of that child.
pub(crate) async fn sight(
    store: &impl Store,
    ids: Vec<&str>,
    child: Option<&str>,
) -> Result<Vec<Option<Sighting>>, StoreError> {
    let (found, mut seen) = (ranges::trials(store, ids.clone()).await?, Vec::new());
    for some in ids.chunks(CALLS_AT_ONCE) {
        let looks = some.iter().map(|id| follow(store, id, found.get(*id).cloned(), child));
        seen.extend(try_join_all(Vec::from_iter(looks)).await?);
    }
    Ok(seen)
}

async fn follow(
    store: &impl Store,
    id: &str,
    found: Option<Versioned<Trial>>,
    child: Option<&str>,
) -> Result<Option<Sighting>, StoreError> {
    let Some(mut seen) = locate(store, id, found).await? else { return Ok(None) };
    for _ in 0..child.map_or(0, |_| FURTHEST) {
        let Some(next) = successor(store, &seen.holder.value).await?.filter(|next| Some(&**next) != child) else {
            break;
        };
        let Some(next) = locate(store, &next, ranges::trial(store, &next).await?).await? else { break };
        seen = next;
    }
    if seen.holder.value.array.is_some() && seen.holder.value.id == seen.id {
        seen.standing = arrays::standing(store, &seen.holder.value).await?;
    }
    Ok(Some(seen))
}

async fn locate(store: &impl Store, id: &str, found: Option<Versioned<Trial>>) -> Result<Option<Sighting>, StoreError> {
    let holder = match found {
        None if id.ends_with(']') => {
            // The member is read again after its head, as it may have been made meanwhile.
            let head = arrays::maker_of(store, id).await?.map(|(head, _)| head);
            ranges::trial(store, id).await?.or(head)
        }
        found => found,
    };
    Ok(holder.map(|holder| Sighting { id: id.to_owned(), standing: Standing::of(&holder.value), holder }))
}

/// Its own retry, or its place in the retry of its whole array.
async fn successor(store: &impl Store, trial: &Trial) -> Result<Option<String>, StoreError> {
    let has_fallen = matches!(trial.state, TrialState::Failed(_) | TrialState::Cancelled(_));
    let Some((array, index)) =
        trial.member_of().zip(trial.index()).filter(|_| has_fallen && trial.retried_as.is_none())
    else {
        return Ok(trial.retried_as.clone());
    };
    Ok(ranges::trial(store, array).await?.and_then(|head| Some(member_id(&head.value.retried_as?, index))))
}

/// Up to `limit` of the ids that it still waits for. Some may have ended a moment ago, or not have come.
pub async fn waits_for(store: &impl Store, trial: &Trial, limit: usize) -> Result<Vec<String>, StoreError> {
    let head = match trial.member_of() {
        Some(array) if trial.blocked_by().is_some() => ranges::trial(store, array).await?.map(|head| head.value),
        _ => None,
    };
    let trial = head.as_ref().unwrap_or(trial);
    let Some(after) = trial.blocked_by() else { return Ok(Vec::new()) };
    let (links, _): (Vec<Link>, _) = ranges::page(store, &Range::awaited(&trial.id), None, limit).await?;
    let unlinked = parents_from(store, trial, after.linked, limit - links.len()).await?;
    Ok(links.into_iter().map(|link| link.parent).chain(unlinked).map(|parent| parent.id).collect())
}

/// The ways down to trials that wait for no other, depth first. It does not enter another tenant's trial.
pub async fn obstacles(store: &impl Store, trial: &Trial) -> Result<Vec<Stuck>, StoreError> {
    let at_depth = |depth: usize, ids: Vec<String>| ids.into_iter().rev().map(move |id| (depth, id));
    let mut ahead = Vec::from_iter(at_depth(0, holding_up(store, trial).await?));
    let (mut found, mut path, mut seen) = (Vec::new(), Vec::new(), BTreeSet::new());
    while let Some((depth, id)) = ahead.pop().filter(|_| found.len() < BRANCHES && seen.len() < FURTHEST) {
        path.truncate(depth);
        let goes_round = id == trial.id || path.contains(&id);
        if !goes_round && !seen.insert(id.clone()) {
            continue;
        }
        let end = arrays::find(store, &id).await?.filter(|end| !goes_round && end.tenant == trial.tenant);
        path.push(id);
        let below = match &end {
            Some(end) if seen.len() < FURTHEST => holding_up(store, end).await?,
            _ => Vec::new(),
        };
        if below.is_empty() {
            found.push(Stuck { path: path.clone(), end });
        }
        ahead.extend(at_depth(depth + 1, below));
    }
    Ok(found)
}

async fn holding_up(store: &impl Store, trial: &Trial) -> Result<Vec<String>, StoreError> {
    match trial.blocked_by().map(|after| &after.stall) {
        Some(Some(Stall::Missing(id) | Stall::Behind(id))) => Ok(vec![id.clone()]),
        Some(None) => waits_for(store, trial, BRANCHES).await,
        None if trial.array.is_some() => {
            let open: Option<Outstanding> = ranges::first(store, &Range::open(&trial.element_at(0))).await?;
            Ok(Vec::from_iter(open.map(|member| member.id)))
        }
        None => Ok(Vec::new()),
    }
}

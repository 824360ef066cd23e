//! Makes notices of the dependants of a trial that nears its end.

use spillway_engine::model::array::Outstanding;
use spillway_engine::model::chore::Chore;
use spillway_engine::model::dependency::Link;
use spillway_engine::model::trial::{Trial, TrialState};
use spillway_engine::table::pipeline_keys::Range;
use spillway_engine::table::record::trial_list;
use spillway_engine::transition::{self, Outlook};

use super::{Chores, Left};
use crate::cloud::Clock;
use crate::ranges;
use crate::store::{Query, Store, StoreError};

/// Every pass reads every notice, so one trial gives about this many at most.
const MOST_NOTICES: usize = 24;
/// A trial that still waits for more parents than this is not near its start.
const MOST_PARENTS: usize = 200;
/// The latest successes, of any task, that run times are taken from.
const HISTORY: u32 = 200;

impl<S: Store, C: Clock> Chores<'_, S, C> {
    pub(super) async fn herald(&self, id: String) -> Result<Left, StoreError> {
        let is_under_way =
            |it: &Trial| it.state == TrialState::Running || it.array.is_some() && it.state.outcome().is_none();
        let Some(parent) = ranges::trial(self.store, &id).await?.map(|it| it.value).filter(is_under_way) else {
            return Ok(Left::Nothing);
        };
        let (links, _): (Vec<Link>, _) = ranges::page(self.store, &Range::dependants(&id), None, MOST_NOTICES).await?;
        if links.is_empty() && parent.array.is_none() {
            return Ok(Left::Nothing);
        }
        let outlook = Outlook::new(self.snapshot, self.successes().await?, self.clock.now());
        if outlook.end_of(&self.left_of(&parent, &outlook).await?).is_some() {
            self.give_notices(&links, &outlook).await?;
        }
        let next_look = outlook.next_look(&id);
        Ok(Left::Later(Chore::Herald { id }, next_look))
    }

    /// They are read once for all the chores of a slice.
    async fn successes(&self) -> Result<Vec<Trial>, StoreError> {
        let mut kept = self.successes.lock().await;
        if kept.is_none() {
            let latest = Query { backwards: true, limit: Some(HISTORY), ..Query::of(trial_list("succeeded")) };
            *kept = Some(
                self.store.list(&latest).await?.items.into_iter().filter_map(|it| it.record.try_into().ok()).collect(),
            );
        }
        Ok(kept.clone().unwrap_or_default())
    }

    async fn give_notices(&self, links: &[Link], outlook: &Outlook<'_>) -> Result<(), StoreError> {
        let children = ranges::trials(self.store, links.iter().map(|link| link.child.as_str()).collect()).await?;
        let mut given = 0;
        for link in links {
            let Some(child) = children.get(&link.child).filter(|child| outlook.would_start(&child.value)) else {
                continue;
            };
            let (awaited, more): (Vec<Link>, _) =
                ranges::page(self.store, &Range::awaited(&link.child), None, MOST_PARENTS).await?;
            // Of several parents, the first speaks for all.
            if more.is_some() || awaited.first() != Some(link) {
                continue;
            }
            let parents = ranges::trials(self.store, awaited.iter().map(|it| it.parent.id.as_str()).collect()).await?;
            let mut left =
                Vec::from_iter(awaited.iter().map(|it| it.parent.id.clone()).filter(|id| !parents.contains_key(id)));
            for parent in parents.values() {
                left.extend(self.left_of(&parent.value, outlook).await?);
            }
            let Some(due) = outlook.end_of(&left) else { continue };
            let spared = outlook.slots_for(&child.value, &left).saturating_sub(given);
            let (writes, trials) = transition::herald(child, due, spared, self.clock.now());
            ranges::commit(self.store, &writes).await?;
            given += trials;
            if given >= MOST_NOTICES {
                break;
            }
        }
        Ok(())
    }

    /// The trials that must end before this one has. If they cannot all be running, one that is not stands for them.
    async fn left_of(&self, parent: &Trial, outlook: &Outlook<'_>) -> Result<Vec<String>, StoreError> {
        let is_last_wave =
            |made: u32, size: u32, ended: u32| made == size && size.saturating_sub(ended) as usize <= outlook.running();
        if !parent.array.as_ref().is_some_and(|array| is_last_wave(array.made, array.size, array.ended)) {
            return Ok(vec![parent.id.clone()]);
        }
        let range = Range::open(&parent.element_at(0));
        let (open, _): (Vec<Outstanding>, _) = ranges::page(self.store, &range, None, outlook.running() + 1).await?;
        Ok(open.into_iter().map(|member| member.id).collect())
    }
}

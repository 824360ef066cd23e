//! Links trials to their parents, and tells them of their parents' ends. See `model::dependency`.

use spillway_engine::model::array::Outstanding;
use spillway_engine::model::chore::{Chore, CycleSearch, Due};
use spillway_engine::model::dependency::{self, CYCLE_LOOKS, Link, PATIENCE};
use spillway_engine::model::reason::Cause;
use spillway_engine::model::trial::{ExpectedTrial, Trial};
use spillway_engine::table::Versioned;
use spillway_engine::table::key::Key;
use spillway_engine::table::pipeline_keys::Range;
use spillway_engine::transition::{self, LINKS_A_STEP, Review, Sighting, Standing};

use super::{Chores, Left};
use crate::cloud::Clock;
use crate::lineage::{parents, parents_from, sight};
use crate::store::{Store, StoreError, read};
use crate::{arrays, ranges, retry, side_by_side};

/// In search of a cycle, before other chores get their turn.
const STEPS_A_TURN: usize = 32;
/// A trial that is told of one parent looks at this many others, to find one that it still waits for.
const OTHERS_LOOKED_AT: usize = 3;

impl<S: Store, C: Clock> Chores<'_, S, C> {
    async fn blocked(&self, id: &str) -> Result<Option<Versioned<Trial>>, StoreError> {
        Ok(ranges::trial(self.store, id).await?.filter(|child| child.value.blocked_by().is_some()))
    }

    pub(super) async fn link(&self, id: String, search: Option<CycleSearch>) -> Result<Left, StoreError> {
        let again = || Chore::Link { id: id.clone(), search: None };
        while let Some(child) = self.blocked(&id).await? {
            let Some(after) = child.value.blocked_by() else { break };
            // First the links of the last step, whoever made it.
            let mut next = (after.linked > 0).then(|| after.linked.saturating_sub(LINKS_A_STEP as u32));
            while let Some(from) = next {
                match self.review(&child, None, from, LINKS_A_STEP).await? {
                    Review::Waits => break,
                    Review::Decided => return Ok(Left::Nothing),
                    Review::ReadOn if from == 0 && self.is_out_of_time() => return Ok(Left::More(again())),
                    Review::ReadOn => next = Some(0),
                }
            }
            if after.is_linked() {
                break;
            }
            if let Some(parent) = after.behind()
                && ranges::trial(self.store, parent).await?.is_some_and(|parent| parent.value.is_unlinked())
            {
                return self.look_for_cycle(&child, search.unwrap_or_else(|| CycleSearch::new(&id, parent))).await;
            }
            if !self.link_next(&child).await? {
                let now = self.clock.now();
                return Ok(Left::Later(again(), dependency::next_look(after.missed_at.unwrap_or(now), now)));
            }
            if self.is_out_of_time() {
                return Ok(Left::More(again()));
            }
        }
        Ok(Left::Nothing)
    }

    /// False if it got no further.
    async fn link_next(&self, child: &Versioned<Trial>) -> Result<bool, StoreError> {
        let Some(after) = child.value.blocked_by() else { return Ok(false) };
        // Before the look, so that a name is given up only if it was missing after its time.
        let now = self.clock.now();
        let names = parents_from(self.store, &child.value, after.linked, LINKS_A_STEP).await?;
        let seen =
            sight(self.store, names.iter().map(|name| name.id.as_str()).collect(), Some(&child.value.id)).await?;
        let mut seen = Vec::from_iter(names.into_iter().zip(seen));
        for (_, seen) in &mut seen {
            self.allow_for_retries(&child.value, seen).await?;
        }
        let is_overdue = after.missed_at.is_some_and(|at| now.since(at) >= PATIENCE);
        let notice = match seen.iter().find(|(_, seen)| is_overdue && seen.is_none()) {
            Some((name, _)) => read::<ExpectedTrial>(self.store, &Key::expected_trial(&name.id)).await?,
            None => None,
        };
        let is_announced = notice.is_some_and(|it| it.value.expires > now && it.value.tenant == child.value.tenant);
        ranges::commit(self.store, &transition::link(child, &seen, is_announced, self.retention, now)).await
    }

    /// Looks at up to `limit` of the child's links from this position, and at one whose parent has been seen.
    async fn review(
        &self,
        child: &Versioned<Trial>,
        known: Option<(Link, Option<Sighting>)>,
        from: u32,
        limit: usize,
    ) -> Result<Review, StoreError> {
        let id = &child.value.id;
        let after = from.checked_sub(1).map(|before| Key::awaited(id, before).sk);
        let (mut links, _): (Vec<Link>, _) = ranges::page(self.store, &Range::awaited(id), after, limit + 1).await?;
        let are_all = from == 0 && links.len() <= limit;
        links.truncate(limit);
        links.retain(|link| known.as_ref().is_none_or(|(known, _)| known.position != link.position));
        let seen = sight(self.store, links.iter().map(|link| link.parent.id.as_str()).collect(), None).await?;
        let is_told = known.is_some();
        let mut links = Vec::from_iter(known.into_iter().chain(links.into_iter().zip(seen)));
        for (_, seen) in &mut links {
            self.allow_for_retries(&child.value, seen).await?;
        }
        let now = self.clock.now();
        let (mut writes, review) = transition::review(child, &links, are_all, self.retention, now);
        let is_unstalled = |(link, seen): &(Link, Option<Sighting>)| {
            let is_behind_it =
                |after: &dependency::Dependencies| after.behind().is_some() && link.position + 1 == after.linked;
            child.value.blocked_by().is_some_and(is_behind_it)
                && seen.as_ref().is_some_and(|it| !it.holder.value.is_unlinked())
        };
        // Any of them, as a link that is removed here is not there for its own parent to tell.
        if is_told && (review == Review::ReadOn || review == Review::Waits && links.iter().any(is_unstalled)) {
            writes.push(Chore::Link { id: id.clone(), search: None }.into_write(Due::AtOnce(now)));
        }
        ranges::commit(self.store, &writes).await?;
        Ok(review)
    }

    /// A member's retry that waits for others is not in its array yet. It stands for the member all the same, to a
    /// child that names it or was sent after it. The retry must be linked, so that it cannot be waiting for that child.
    async fn allow_for_retries(&self, child: &Trial, seen: &mut Option<Sighting>) -> Result<(), StoreError> {
        let Some(seen) = seen.as_mut().filter(|it| it.holder.value.array.is_some() && it.holder.value.id == it.id)
        else {
            return Ok(());
        };
        let Standing::Fell { is_over, .. } = seen.standing else { return Ok(()) };
        let (range, mut after, mut names) = (Range::unsuccessful(&seen.holder.value.element_at(0)), None, Vec::new());
        loop {
            let (fallen, next): (Vec<Outstanding>, _) = ranges::page(self.store, &range, after, LINKS_A_STEP).await?;
            let retries = arrays::retries_of(self.store, fallen.iter().map(|it| it.id.as_str()).collect()).await?;
            if names.is_empty() && !retries.is_empty() {
                names = parents(self.store, child).await?;
            }
            let stands_in = |retry: &Trial| {
                !retry.is_unlinked()
                    && (retry.submitted_at < child.submitted_at || names.iter().any(|name| name.id == retry.id))
            };
            let unmended = fallen.into_iter().find(|it| !retries.get(&it.id).is_some_and(stands_in));
            if unmended.is_some() || next.is_none() {
                seen.standing = Standing::of_array(&seen.holder.value, !is_over || unmended.is_none(), unmended);
                return Ok(());
            }
            after = next;
        }
    }

    /// Walks from each stalled trial to the one that it is behind. All that are found to be in a cycle fail.
    async fn look_for_cycle(&self, child: &Versioned<Trial>, mut search: CycleSearch) -> Result<Left, StoreError> {
        let (id, mut walked) = (&child.value.id, vec![child.clone()]);
        let behind = |stalled: &Versioned<Trial>| Some(stalled.value.blocked_by()?.behind()?.to_owned());
        while search.at != *id {
            if walked.len() > STEPS_A_TURN {
                return Ok(Left::More(Chore::Link { id: id.clone(), search: Some(search) }));
            }
            let stalled = self.blocked(&search.at).await?;
            let Some(next) = stalled.as_ref().and_then(behind).and_then(|next| search.step(id, &next)) else {
                return Ok(Left::Later(Chore::Link { id: id.clone(), search: None }, self.next_search(child).await?));
            };
            search = next;
            walked.extend(stalled);
        }
        for stalled in &walked {
            let cause = Cause::DependencyCycle { id: behind(stalled).unwrap_or_default() };
            self.store.commit(&transition::doom(stalled, cause, self.retention, self.clock.now())).await?;
        }
        Ok(Left::Nothing)
    }

    /// An array that gets linked tells only those that name the array itself. One that names a member must look.
    async fn next_search(&self, child: &Versioned<Trial>) -> Result<spillway_engine::basics::time::Time, StoreError> {
        let (now, after) = (self.clock.now(), child.value.after.clone().unwrap_or_default());
        let link = read::<Link>(self.store, &Key::awaited(&child.value.id, after.linked.saturating_sub(1))).await?;
        let is_told = link.is_some_and(|link| Some(&*link.value.parent.id) == after.behind());
        Ok(if is_told { now + CYCLE_LOOKS } else { dependency::next_look(child.value.submitted_at, now) })
    }

    pub(super) async fn tell(&self, id: String, version: u64, after: Option<String>) -> Result<Left, StoreError> {
        let seen = sight(self.store, vec![&id], None).await?.pop().flatten();
        if let Some(own) = seen.as_ref().map(|seen| &seen.holder.value).filter(|own| own.id == id && after.is_none())
            && !self.clear_up(own).await?
        {
            return Ok(Left::More(Chore::Tell { id, version, after }));
        }
        let (links, next): (Vec<Link>, _) =
            ranges::page(self.store, &Range::dependants(&id), after, LINKS_A_STEP).await?;
        let children = ranges::trials(self.store, links.iter().map(|link| link.child.as_str()).collect()).await?;
        let tell = |link: &Link| {
            let (link, seen, child) = (link.clone(), &seen, children.get(&link.child).cloned());
            async move {
                match self.tell_one(&link, seen, child).await {
                    Err(StoreError::Conflict) => {
                        retry(|| async {
                            self.tell_one(&link, seen, ranges::trial(self.store, &link.child).await?).await
                        })
                        .await
                    }
                    told => told,
                }
            }
        };
        side_by_side(links.iter().map(tell).collect()).await.into_iter().collect::<Result<(), _>>()?;
        Ok(next.map_or(Left::Nothing, |after| Left::More(Chore::Tell { id, version, after: Some(after) })))
    }

    async fn tell_one(
        &self,
        link: &Link,
        seen: &Option<Sighting>,
        child: Option<Versioned<Trial>>,
    ) -> Result<(), StoreError> {
        match child.filter(|child| child.value.blocked_by().is_some()) {
            Some(child) => self.review(&child, Some((link.clone(), seen.clone())), 0, OTHERS_LOOKED_AT).await.map(drop),
            None => {
                self.store
                    .commit(&transition::abandon(std::slice::from_ref(link), self.retention, self.clock.now()))
                    .await
            }
        }
    }

    /// Removes what a trial needed while it waited for others. False if some is left.
    async fn clear_up(&self, trial: &Trial) -> Result<bool, StoreError> {
        if trial.after.is_some() && trial.blocked_by().is_none() && trial.ready_at.is_none() {
            let (links, next): (Vec<Link>, _) =
                ranges::page(self.store, &Range::awaited(&trial.id), None, LINKS_A_STEP).await?;
            ranges::commit(self.store, &transition::abandon(&links, self.retention, self.clock.now())).await?;
            if next.is_some() {
                return Ok(false);
            }
        }
        ranges::commit(self.store, &transition::clear_up(trial, self.retention)).await.map(|_| true)
    }
}

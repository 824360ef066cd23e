//! Makes arrays' members, counts their ends, passes on cancels, and ends arrays. See `model::array`.

use spillway_engine::basics::time::{MINUTE, Time, millis};
use spillway_engine::model::array::Outstanding;
use spillway_engine::model::chore::Chore;
use spillway_engine::model::trial::{Cancel, Trial};
use spillway_engine::table::pipeline_keys::Range;
use spillway_engine::table::{Item, Versioned};
use spillway_engine::transition;

use super::{Chores, Left};
use crate::cancel::cancel_trial;
use crate::cloud::Clock;
use crate::store::{Store, StoreError};
use crate::{ranges, side_by_side};

const CANCELS_A_STEP: usize = 48;

impl<S: Store, C: Clock> Chores<'_, S, C> {
    /// After a conflict the next round reads again which of them are left.
    pub(super) async fn count(&self, array: &str, ends: &[Item]) -> Result<(), StoreError> {
        let head = match ranges::trial(self.store, array).await {
            Err(StoreError::Unreadable { .. }) => None,
            head => head?,
        };
        let writes = transition::count_ends(head, ends, self.look_ahead(), self.retention, self.clock.now());
        match self.store.commit(&writes).await {
            Err(StoreError::Conflict) => Ok(()),
            counted => counted,
        }
    }

    pub(super) async fn tend(&self, id: String, version: u64, after: Option<String>) -> Result<Left, StoreError> {
        let again = |after| Left::More(Chore::Array { id: id.clone(), version, after });
        let is_live =
            |head: &Versioned<Trial>| head.value.state.outcome().is_none() && head.value.blocked_by().is_none();
        let Some(head) = ranges::trial(self.store, &id).await?.filter(is_live) else { return Ok(Left::Nothing) };
        let (Some(array), element) = (&head.value.array, head.value.element_at(0)) else { return Ok(Left::Nothing) };
        if let Some(cancel) = head.value.cancel.as_ref().filter(|_| !array.is_cancel_passed_on) {
            return Ok(again(self.pass_on(&head, cancel, after).await?));
        }
        if let Some(indices) = transition::next_members(&head.value, self.look_ahead()) {
            let found = self.store.get_many(&transition::member_keys(&head.value, indices.clone())).await?;
            self.store
                .commit(&transition::make_members(&head, indices, &found, self.retention, self.clock.now()))
                .await?;
            return Ok(again(None));
        }
        if array.made < array.size {
            // Ends call for more members, but a fleet that grows does not. All who come here write the same chore.
            let next_minute = Time((self.clock.now().0 / millis(MINUTE) + 1) * millis(MINUTE));
            return Ok(Left::Later(Chore::Array { id, version: 0, after: None }, next_minute));
        }
        let has_open = || async {
            Ok::<_, StoreError>(ranges::first::<Outstanding>(self.store, &Range::open(&element)).await?.is_some())
        };
        if head.value.has_all_ended() && !has_open().await? {
            let unsuccessful = ranges::first(self.store, &Range::unsuccessful(&element)).await?;
            // A retry may have taken a failure's place between the two reads. Its end then brings this chore back.
            if !has_open().await? {
                self.store
                    .commit(&transition::end_array(&head, unsuccessful, self.retention, self.clock.now()))
                    .await?;
            }
        }
        Ok(Left::Nothing)
    }

    /// Cancels the next of its open elements, and returns where to go on.
    async fn pass_on(
        &self,
        head: &Versioned<Trial>,
        cancel: &Cancel,
        after: Option<String>,
    ) -> Result<Option<String>, StoreError> {
        let range = Range::open(&head.value.element_at(0));
        let (open, next): (Vec<Outstanding>, _) = ranges::page(self.store, &range, after, CANCELS_A_STEP).await?;
        let cancels = open.iter().map(|it| cancel_trial(self.store, self.clock, &it.id, cancel, self.retention));
        side_by_side(cancels.collect()).await.into_iter().collect::<Result<(), _>>()?;
        if next.is_none() {
            self.store.commit(&transition::note_cancel_passed_on(head)).await?;
        }
        Ok(next)
    }
}

//! Gives a batch that has got a record queues of its own, and brings a record back when members come.

use std::convert::identity;

use spillway_engine::model::array::ArrayName;
use spillway_engine::model::batch::Batch;
use spillway_engine::model::chore::Chore;
use spillway_engine::table::key::MEMBER_PREFIX;
use spillway_engine::table::pipeline_keys::Range;

use super::{Chores, Left};
use crate::cloud::Clock;
use crate::store::{Store, StoreError};
use crate::{batches, ranges, retry, side_by_side};

const PAGE: usize = 100;

impl<S: Store, C: Clock> Chores<'_, S, C> {
    /// Does what the snapshot itself shows to be needed. Returns for how many batches.
    pub(super) async fn wake_batches(&self) -> Result<u32, StoreError> {
        let wake = |name| retry(move || self.rewrite(name, identity));
        let woken = side_by_side(self.snapshot.dormant_batches().into_iter().map(wake).collect()).await;
        let stragglers = self.snapshot.stragglers();
        let done = (woken.len() + stragglers.len()) as u32;
        for (batch, ids) in stragglers {
            batches::set_apart(self.store, batch, ids, identity).await?;
        }
        woken.into_iter().collect::<Result<(), _>>().map(|()| done)
    }

    /// The arrays first, so that the members which they make from then on need no moving.
    pub(super) async fn set_apart(&self, batch: String, after: Option<String>) -> Result<Left, StoreError> {
        let (ids, next): (Vec<String>, _) = if after.as_ref().is_some_and(|after| after.starts_with(MEMBER_PREFIX)) {
            ranges::page(self.store, &batches::members(&batch), after, PAGE).await?
        } else {
            let (names, next): (Vec<ArrayName>, _) =
                ranges::page(self.store, &Range::arrays(&batch), after, PAGE).await?;
            (names.into_iter().map(|name| name.0).collect(), next.or(Some(MEMBER_PREFIX.to_owned())))
        };
        batches::set_apart(self.store, &batch, ids.iter().map(String::as_str).collect(), identity).await?;
        if next.is_some() {
            return Ok(Left::More(Chore::SetApart { batch, after: next }));
        }
        self.rewrite(&batch, |batch| Batch { is_set_apart: true, ..batch }).await.map(|()| Left::Nothing)
    }

    /// A record that has expired starts again with no limits.
    async fn rewrite(&self, name: &str, change: fn(Batch) -> Batch) -> Result<(), StoreError> {
        let stored = batches::stored(self.store, name).await?;
        let batch = stored.current().cloned().unwrap_or_else(|| Batch::named(name));
        self.store.commit(&stored.replace(change(batch), self.clock.now())).await
    }
}

//! One pass at a time, and no wake-up lost: whoever finds the lease held marks it, and the holder cannot let go of a
//! marked lease without looking again. Each step is one conditional write.

use std::time::Duration;

use spillway_engine::basics::time::Time;
use spillway_engine::model::scaler::Lease;
use spillway_engine::table::key::Key;
use spillway_engine::table::record::Record;
use spillway_engine::table::{Expected, Versioned, Wake, Write};

use crate::cloud::Clock;
use crate::retry;
use crate::store::{Store, StoreError, read};

/// The deadline is when the scaler starts nothing new. Its function is ended at most this long after.
pub const WIND_DOWN: Duration = Duration::from_secs(10);
/// For clocks that disagree, and for a write that lands after its sender has died.
const MARGIN: Duration = Duration::from_secs(10);
/// AWS does not stop a loop through DynamoDB. The only write of the scaler that wakes the scaler is `hand_on`, and
/// after this many in a row it leaves the rest to the schedule.
const MAX_OVERRUNS: u32 = 20;

pub(super) struct Held {
    stored: Versioned<Lease>,
}

fn put(lease: &Lease, expect: Expected) -> Write {
    Write::put(Key::lease(), Record::Lease(lease.clone())).expecting(expect)
}

impl Held {
    pub async fn take_or_mark(
        store: &impl Store,
        clock: &impl Clock,
        holder: &str,
        deadline: Time,
    ) -> Result<Option<Held>, StoreError> {
        retry(|| async {
            let stored = read::<Lease>(store, &Key::lease()).await?;
            let expect = Expected::read(stored.as_ref().map(|stored| stored.version));
            let Versioned { version, value: lease } = stored.unwrap_or_default();
            // The SDK sent our write twice, and the second failed on the first.
            if lease.holder.as_deref() == Some(holder) && lease.until == deadline + WIND_DOWN + MARGIN {
                return Ok(Some(Held { stored: Versioned { version, value: lease } }));
            }
            if lease.holder.is_some() && lease.until > clock.now() {
                if !lease.marked {
                    store.commit(&[put(&Lease { marked: true, ..lease }, expect)]).await?;
                }
                return Ok(None);
            }
            let until = deadline + WIND_DOWN + MARGIN;
            let value = Lease { holder: Some(holder.to_owned()), until, marked: false, ..lease };
            store.commit(&[put(&value, expect)]).await?;
            Ok(Some(Held { stored: Versioned { version: expect.next_version(), value } }))
        })
        .await
    }

    /// False if it was marked. The mark is then cleared, and the holder must make another pass.
    pub async fn release(&mut self, store: &impl Store) -> Result<bool, StoreError> {
        if !self.stored.value.marked {
            match store.commit(&[put(&Lease::default(), Expected::Version(self.stored.version))]).await {
                Err(StoreError::Conflict) => {}
                released => return released.map(|()| true),
            }
        }
        let kept = self.rewrite(store, |lease| (Lease { marked: false, ..lease }, false)).await?;
        Ok(!kept)
    }

    /// Lets go, marked or not, and wakes the next invocation if this one got somewhere.
    pub async fn hand_on(&mut self, store: &impl Store, progressed: bool) -> Result<(), StoreError> {
        let free = |lease: Lease| {
            let overruns = lease.overruns.saturating_add(1);
            (Lease { overruns, ..Lease::default() }, progressed && overruns <= MAX_OVERRUNS)
        };
        self.rewrite(store, free).await.map(drop)
    }

    /// False if the lease is no longer ours.
    async fn rewrite(
        &mut self,
        store: &impl Store,
        change: impl Fn(Lease) -> (Lease, bool),
    ) -> Result<bool, StoreError> {
        let rewritten = retry(|| async {
            let stored = read::<Lease>(store, &Key::lease()).await?;
            let Some(stored) = stored.filter(|stored| stored.value.holder == self.stored.value.holder) else {
                return Ok(None);
            };
            let (expect, (value, wakes)) = (Expected::Version(stored.version), change(stored.value));
            let write = put(&value, expect);
            store.commit(&[if wakes { write.waking(Wake::Scaler) } else { write }]).await?;
            Ok(Some(Versioned { version: expect.next_version(), value }))
        })
        .await?;
        Ok(rewritten.map(|stored| self.stored = stored).is_some())
    }
}

//! One pass at a time, and no wake-up lost: whoever finds the lease held marks it with what it was told, and the holder
//! cannot let go of a marked lease without reading that. Each step is one conditional write.

use std::mem::take;
use std::time::Duration;

use spillway_engine::basics::time::{SECOND, Time};
use spillway_engine::model::scaler::{Changed, JournalPage, Lease};
use spillway_engine::table::key::Key;
use spillway_engine::table::record::Record;
use spillway_engine::table::{Expected, MAX_WRITES, Versioned, Wake, Write};

use super::journal;
use super::noting::Notes;
use crate::cloud::Clock;
use crate::store::{Query, Store, StoreError, query_all, typed};

/// The deadline is when the scaler starts nothing new. Its function is ended at most this long after.
pub const WIND_DOWN: Duration = Duration::from_secs(10);
/// For clocks that disagree, and for a write that lands after its sender has died.
const MARGIN: Duration = Duration::from_secs(10);
/// AWS does not stop a loop through DynamoDB. The only write of the scaler that wakes the scaler is `hand_on`, and
/// after this many in a row it leaves the rest to the schedule.
const MAX_OVERRUNS: u32 = 20;
/// The schedule is a minute, and imprecise. After a longer gap the stream, which keeps a record for two minutes, may
/// have dropped some.
const ABSENCE: Duration = SECOND.saturating_mul(100);
/// Each conflict means that another invocation got its mark in, and a stream has few shards.
const TRIES: u32 = 16;

pub(super) struct Held {
    version: u64,
    /// As it is to be written next. Its `told` is what this holder has taken out of the stored one, and not yet read.
    lease: Lease,
    /// The version of the lease at the latest turn's start.
    turn: u64,
    inbox: Vec<Key>,
    /// It has been marked before, so it probably is again.
    is_busy: bool,
    now: Time,
}

fn put(lease: Lease, expect: Expected) -> Write {
    Write::put(Key::lease(), Record::Lease(Lease { told: lease.told.bounded(), ..lease })).expecting(expect)
}

/// The lease, and the keys of what `tell` has left beside it.
pub(super) async fn read(store: &impl Store) -> Result<(Option<Versioned<Lease>>, Vec<Key>), StoreError> {
    let items = query_all(store, Query::of(Key::lease().pk)).await?;
    let inbox = items.iter().filter(|item| item.key.told_of().is_some()).map(|item| item.key.clone()).collect();
    Ok((items.into_iter().find_map(typed), inbox))
}

impl Held {
    pub async fn take_or_mark(
        store: &impl Store,
        clock: &impl Clock,
        holder: &str,
        deadline: Time,
        told: &Changed,
    ) -> Result<Option<Held>, StoreError> {
        let (until, mut tried) = (deadline + WIND_DOWN + MARGIN, None);
        for _ in 0..TRIES {
            let (stored, inbox) = read(store).await?;
            let expect = Expected::read(stored.as_ref().map(|stored| stored.version));
            let before = stored.unwrap_or_default().value;
            // The SDK sent our write twice, and the second failed on the first.
            if before.holder.as_deref() == Some(holder) && before.until == until {
                return Ok(tried);
            }
            let mut lease = before.clone();
            lease.told.merge(told);
            let write = if lease.holder.is_some() && lease.until > clock.now() {
                lease = Lease { marked: true, told: lease.told.bounded(), ..lease };
                if lease == before {
                    return Ok(None);
                }
                tried = None;
                put(lease, expect)
            } else {
                let turn = expect.next_version();
                // What a holder did before it died is in no journal.
                let journal = lease.journal.take().filter(|_| lease.holder.is_none());
                let journal = Some(journal.unwrap_or_else(|| journal::after_a_gap(turn)));
                lease = Lease { holder: Some(holder.to_owned()), until, marked: false, journal, ..lease };
                let write = put(Lease { told: Changed::default(), ..lease.clone() }, expect);
                tried = Some(Held { version: turn, lease, turn, inbox, is_busy: false, now: clock.now() });
                write
            };
            match store.commit(&[write]).await {
                Err(StoreError::Conflict) => {}
                written => return written.map(|()| tried),
            }
        }
        Err(StoreError::Conflict)
    }

    /// What this turn is to read.
    pub async fn begin_turn(&mut self, store: &impl Store, now: Time) -> Changed {
        let mut told = take(&mut self.lease.told);
        self.lease.doubted.iter().for_each(|(_, doubted)| told.merge(doubted));
        self.lease.doubted.take_if(|(until, _)| *until <= now);
        told.everything |= now.since(self.lease.healed_at) > ABSENCE;
        if told.heal || told.everything {
            self.lease.healed_at = now;
        }
        // Deleted before their records are read, so that none is lost which is written again meanwhile.
        for keys in take(&mut self.inbox).chunks(MAX_WRITES) {
            told.extend(keys.iter().cloned());
            // Those that stay are read once more.
            let _ = store.commit(&Vec::from_iter(keys.iter().cloned().map(Write::delete))).await;
        }
        told
    }

    /// What earlier turns wrote without an answer, for as long as it may land.
    pub fn doubted(&self) -> Option<&Changed> {
        self.lease.doubted.as_ref().map(|(_, doubted)| doubted)
    }

    pub fn journal(&self) -> Option<&JournalPage> {
        self.lease.journal.as_ref()
    }

    /// For the next turn to read.
    pub fn leave(&mut self, unread: &Changed) {
        self.lease.told.merge(unread);
    }

    /// Returns the turn's number.
    pub fn end_turn(&mut self, told: &Changed, notes: &Notes, now: Time) -> u64 {
        self.leave(&notes.unseen);
        if !notes.doubted.is_empty() {
            let (_, mut doubted) = self.lease.doubted.take().unwrap_or_default();
            doubted.merge(&notes.doubted);
            self.lease.doubted = Some((now + MARGIN, doubted.bounded()));
        }
        let mut changed = told.clone();
        changed.merge(&notes.written);
        changed.remove(&Key::lease());
        journal::append(self.lease.journal.get_or_insert_default(), self.turn, changed);
        self.now = now;
        self.turn
    }

    /// False if it was marked. The mark is then taken, and the holder must make another pass.
    pub async fn release(&mut self, store: &impl Store) -> Result<bool, StoreError> {
        if !self.is_busy {
            self.turn_page(store).await;
            match store.commit(&[put(self.freed(0), Expected::Version(self.version))]).await {
                Err(StoreError::Conflict) => self.is_busy = true,
                released => return released.map(|()| true),
            }
        }
        self.rewrite(store, Aim::Release).await.map(|kept| !kept)
    }

    /// Takes any mark, for another pass. False if the lease is no longer ours.
    pub async fn renew(&mut self, store: &impl Store) -> Result<bool, StoreError> {
        self.rewrite(store, Aim::Keep).await
    }

    /// Lets go, marked or not, and wakes the next invocation if this one got somewhere.
    pub async fn hand_on(&mut self, store: &impl Store, progressed: bool) -> Result<(), StoreError> {
        self.rewrite(store, Aim::HandOn { progressed }).await.map(drop)
    }

    /// True if the lease is still ours afterwards.
    async fn rewrite(&mut self, store: &impl Store, mut aim: Aim) -> Result<bool, StoreError> {
        for _ in 0..TRIES {
            let (stored, inbox) = read(store).await?;
            let Some(stored) = stored.filter(|stored| stored.value.holder == self.lease.holder) else {
                return Ok(false);
            };
            self.leave(&stored.value.told);
            // An older release has marked it, and says nothing of why.
            self.lease.told.everything |= stored.value.journal.is_none();
            if stored.value.marked && aim == Aim::Release {
                aim = Aim::Keep;
            }
            let expect = Expected::Version(stored.version);
            self.turn_page(store).await;
            let write = if aim == Aim::Keep {
                put(Lease { told: Changed::default(), ..self.lease.clone() }, expect)
            } else {
                let overruns = if aim == Aim::Release { 0 } else { self.lease.overruns.saturating_add(1) };
                let wakes = aim == (Aim::HandOn { progressed: true }) && overruns <= MAX_OVERRUNS;
                let write = put(self.freed(overruns), expect);
                if wakes { write.waking(Wake::Scaler) } else { write }
            };
            match store.commit(&[write]).await {
                Err(StoreError::Conflict) => {}
                written => {
                    (self.version, self.turn, self.inbox) = (expect.next_version(), expect.next_version(), inbox);
                    return written.map(|()| aim == Aim::Keep);
                }
            }
        }
        Err(StoreError::Conflict)
    }

    async fn turn_page(&mut self, store: &impl Store) {
        if let Some(page) = &mut self.lease.journal {
            journal::turn_page(store, page, self.now).await;
        }
    }

    fn freed(&self, overruns: u32) -> Lease {
        Lease { holder: None, until: Time(0), overruns, ..self.lease.clone() }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Aim {
    Keep,
    /// Unless it is marked.
    Release,
    HandOn {
        progressed: bool,
    },
}

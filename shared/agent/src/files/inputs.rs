//! Fetching an attempt's inputs onto a shelf, when it starts or before.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use futures::TryFutureExt;
use spillway_engine::basics::text::quote;
use spillway_engine::model::files::Mark;
use spillway_engine::model::files::access::{Cursor, Input, Want};
use spillway_files::{Error, Fault, Listing, Meter, S3, all, show_bytes};

use super::index::Kind;
use super::job::Job;
use super::scope::{Parts, Scope};
use super::shelf::{Room, Shelf};
use super::{Trouble, workdir};

/// In all of one attempt's inputs. Their list is held in memory.
const MOST_ENTRIES: usize = 500_000;
/// A source may be replaced while it is fetched.
const TRIES: u32 = 3;

/// What one input holds, and the keys that read it.
pub struct Found {
    pub input: Input,
    pub listing: Listing,
    s3: S3,
}

pub struct Arrival {
    pub shelf: Shelf,
    pub found: Vec<Found>,
    /// A resident command that is up has them already.
    pub has_task_files: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Urgency {
    Now,
    /// It takes only room that nothing else needs.
    Ahead,
}

pub async fn fetch(scope: &Scope, with_task_files: bool, urgency: Urgency, meter: &Meter) -> Result<Arrival, Trouble> {
    let (Parts { cache, shelves, .. }, mut tries) = (&*scope.parts, 0);
    let mut uses_cache = true;
    loop {
        meter.reset();
        let found = find(scope).await?;
        let wanted: Vec<&Found> = found.iter().filter(|found| with_task_files || !found.input.of_task).collect();
        let bytes = wanted.iter().fold(0, |sum: u64, found| sum.saturating_add(found.listing.manifest.bytes()));
        let is_task_alone = scope.files.inputs.is_empty();
        let room = make_room(scope, "the inputs have", bytes, urgency).await;
        room.map_err(|error| Trouble::of_input(error, is_task_alone))?;
        meter.expect(bytes);
        let shelf = shelves.add()?;
        let (dir, is_of_task) = (&shelf.dir, &AtomicBool::new(false));
        let lay_out = wanted.into_iter().map(|Found { input, listing, s3 }| async move {
            let fill = |object, into| async move {
                match uses_cache {
                    true => cache.fill(s3, &scope.tenant, &object, &into, meter).await,
                    false => s3.get(&object, &into, meter).await,
                }
            };
            listing.lay_out(dir, fill).await.map_err(|error| blame(error, input, is_of_task))
        });
        tries += 1;
        match all(lay_out).and_then(|_| unpack(scope, &shelf, urgency)).await {
            Ok(()) => {
                mark(scope, &found);
                return Ok(Arrival { shelf, found, has_task_files: with_task_files });
            }
            Err(error) if error.fault == Fault::Changed && tries < TRIES => {}
            // Others may have written meanwhile, and the cache doubles what a file takes.
            Err(error) if error.fault == Fault::DiskFull && uses_cache && urgency == Urgency::Now => {
                drop(shelf);
                cache.leave_room(u64::MAX).await;
                uses_cache = false;
            }
            Err(error) => return Err(Trouble::of_input(error, is_of_task.load(Relaxed))),
        }
    }
}

async fn unpack(scope: &Scope, shelf: &Shelf, urgency: Urgency) -> Result<(), Error> {
    let blame = |error: Error| error.within("the folder that was sent");
    let Some(packed) = workdir::open(scope, shelf).await.map_err(blame)? else { return Ok(()) };
    make_room(scope, "the folder that was sent has", packed.bytes(), urgency).await?;
    packed.lay_out(&shelf.dir).await.map_err(blame)
}

fn blame(error: Error, input: &Input, is_of_task: &AtomicBool) -> Error {
    is_of_task.store(input.of_task, Relaxed);
    let whose = if input.of_task { "the task's file" } else { "the input" };
    error.within(format_args!("{whose} {}", quote(&input.path)))
}

/// Asks each source what it holds now, with the attempt's own keys. So the cache serves nothing stale or forbidden.
async fn find(scope: &Scope) -> Result<Vec<Found>, Trouble> {
    let (mut found, mut next) = (Vec::new(), Some(Cursor::default()));
    let (entries, is_of_task) = (&AtomicUsize::new(0), &AtomicBool::new(false));
    while let Some(cursor) = next {
        let (s3, grant) = scope.parts.access.open(&scope.attempt, Want::Inputs(cursor)).await?;
        let s3 = &s3;
        let find = grant.inputs.into_iter().map(|input| async move {
            let listing =
                s3.find(&input.origin, &input.path).await.map_err(|error| blame(error, &input, is_of_task))?;
            let count = listing.manifest.entries.len();
            if entries.fetch_add(count, Relaxed) + count > MOST_ENTRIES {
                return Err(Error::new(Fault::Refused, format!("the inputs hold more than {MOST_ENTRIES} files")));
            }
            Ok(Found { input, listing, s3: s3.clone() })
        });
        found.extend(all(find).await.map_err(|error| Trouble::of_input(error, is_of_task.load(Relaxed)))?);
        next = grant.next;
    }
    found.sort_by(|a, b| a.input.path.cmp(&b.input.path));
    Ok(found)
}

/// Clears the way for this many bytes, or says that they do not fit. `subject` is such as `the checkpoint has`.
pub async fn make_room(scope: &Scope, subject: &str, bytes: u64, urgency: Urgency) -> Result<(), Error> {
    let Parts { cache, shelves, drop_prefetches, .. } = &*scope.parts;
    let room = || {
        let Room { free, headroom } = shelves.room();
        if urgency == Urgency::Now { free + cache.bytes() } else { free.saturating_sub(headroom) / 2 }
    };
    if bytes > room() && urgency == Urgency::Now {
        drop_prefetches();
        shelves.let_files_leave().await;
    }
    if bytes > room() {
        let cause =
            format!("{subject} {}, and the worker's disk has room for {}", show_bytes(bytes), show_bytes(room()));
        return Err(Error::new(Fault::DiskFull, cause));
    }
    cache.leave_room(bytes).await;
    Ok(())
}

fn mark(scope: &Scope, found: &[Found]) {
    for (name, source) in &scope.files.inputs {
        let is_of_it = |rest: &str| rest.is_empty() || rest.starts_with('/');
        let parts = found.iter().filter(|found| found.input.path.strip_prefix(name).is_some_and(is_of_it));
        if let Some(largest) = parts.flat_map(|found| found.listing.objects()).max_by_key(|object| object.file.size) {
            scope.parts.cache.mark(Mark::of(&scope.tenant, source), &scope.tenant, &largest, Kind::Input);
        }
    }
}

/// The fetching of an attempt that has not started.
pub struct Prefetch {
    pub meter: Meter,
    has_turn: Arc<AtomicBool>,
    job: Job<Option<Arrival>>,
}

impl Prefetch {
    pub fn start(scope: Arc<Scope>) -> Prefetch {
        let (meter, has_turn) = (Meter::default(), Arc::new(AtomicBool::new(false)));
        let (counted, got_turn) = (meter.clone(), has_turn.clone());
        let job = Job::start(async move {
            let _turn = scope.parts.turns.acquire().await;
            got_turn.store(true, Relaxed);
            fetch(&scope, !scope.is_resident, Urgency::Ahead, &counted).await.ok()
        });
        Prefetch { meter, has_turn, job }
    }

    /// `None` if it has not begun, or failed. The attempt then fetches for itself, and has the last word on any fault.
    pub async fn finish(self) -> Option<Arrival> {
        if self.has_turn.load(Relaxed) { self.job.await } else { None }
    }
}

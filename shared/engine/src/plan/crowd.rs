//! While many queues wait, the scaler notes which trials have a place and which caps the others wait at. With that and
//! the fleet, a view can say why one trial waits.

use std::collections::{BTreeMap, BTreeSet};

use crate::basics::text::digest;
use crate::basics::time::Time;
use crate::model::crowd::{Cap, Crowd, Place};
use crate::model::trial::Entry;
use crate::plan::change::Change;
use crate::plan::explain::explain;
use crate::plan::wait::{Block, Explanation, Wait};
use crate::table::Write;
use crate::table::key::Key;
use crate::table::record::Record;
use crate::table::snapshot::Snapshot;

/// More queues than this are a crowd, until half as many are left.
const MANY: usize = 32;
/// So that the record fits its item. Beyond this there is none, and the views read everything.
const MOST_PLACED: usize = 4000;

fn short(id: &str) -> String {
    digest(id)[..12].to_owned()
}

pub(super) fn note(snapshot: &Snapshot, explain: impl FnOnce() -> Explanation) -> Vec<Change> {
    let is_crowd = snapshot.queues.len() > if snapshot.crowd.is_some() { MANY / 2 } else { MANY };
    let write = match is_crowd.then(|| of(snapshot, &explain())).flatten() {
        crowd if crowd == snapshot.crowd => return Vec::new(),
        Some(crowd) => Write::put(Key::crowd(), Record::Crowd(crowd)),
        None => Write::delete(Key::crowd()),
    };
    vec![Change::of(write)]
}

fn of(snapshot: &Snapshot, explanation: &Explanation) -> Option<Crowd> {
    let mut places: BTreeMap<Place, Vec<String>> = BTreeMap::new();
    for (id, wait) in &explanation.by_trial {
        let place = match wait.unspilled().clone() {
            Wait::Booting { worker, .. } => Place::Booting { worker },
            Wait::Launching { pool } | Wait::Allocating { pool, .. } => Place::Launching { pool },
            Wait::Deferred { pool } => Place::Deferred { pool },
            Wait::Backlog { pool, trials_per_worker } => Place::Backlog { pool, trials_per_worker },
            Wait::Base => Place::Base,
            _ => continue,
        };
        places.entry(place).or_default().push(short(id));
    }
    let mut caps = BTreeMap::new();
    for wait in explanation.by_queue.values().chain(explanation.by_trial.values()) {
        let blocks = match wait {
            Wait::Blocked(blocks) => blocks.iter().map(|(pool, block)| (pool, block)).collect(),
            Wait::BehindOthers { pool, block } => vec![(pool, block)],
            _ => continue,
        };
        for (pool, block) in blocks {
            let cap = match *block {
                Block::PoolFull(limit) => Cap::Pool(limit),
                Block::GroupFull(limit) => Cap::Group(limit),
                Block::FleetFull(limit) => Cap::Fleet(limit),
                _ => continue,
            };
            if !caps.contains_key(pool) {
                caps.insert(pool.clone(), cap);
            }
        }
    }
    let weight = waiting_weight(snapshot, None).ceil() as u64;
    let stored = snapshot.crowd.as_ref().map(|crowd| crowd.weight);
    let weight = stored.filter(|stored| stored.abs_diff(weight) <= weight / 10).unwrap_or(weight);
    let fits = places.values().map(Vec::len).sum::<usize>() <= MOST_PLACED;
    fits.then(|| Crowd { weight, places: places.into_iter().collect(), caps })
}

/// The tenants that wait take turns by weight. `own` counts as one of them.
pub(crate) fn waiting_weight(snapshot: &Snapshot, own: Option<&str>) -> f64 {
    let heads = snapshot.queues.values().filter_map(|queue| queue.entries.values().next());
    let names: BTreeSet<&str> = heads.map(|entry| entry.tenant.as_str()).chain(own).collect();
    names.into_iter().map(|name| snapshot.tenant(name)).filter(|limits| !limits.suspended).map(|l| l.weight).sum()
}

/// Why a trial waits in the snapshot's crowd. The snapshot holds no other entry, so its plan gives what would stop the
/// trial by itself, and otherwise a place that is believed only if the scaler has given it.
pub fn explain_in_crowd(snapshot: &Snapshot, entry: &Entry, now: Time) -> Wait {
    let alone = explain(snapshot, now).of(entry).clone();
    let Some(crowd) = &snapshot.crowd else { return alone };
    let pool_of = |worker: &str| snapshot.workers.get(worker).map(|stored| stored.value.pool.clone());
    let (would_have_place, pool) = match alone.unspilled() {
        Wait::Assigning { worker } => (true, pool_of(worker)),
        Wait::Booting { pool, .. }
        | Wait::Launching { pool }
        | Wait::Allocating { pool, .. }
        | Wait::Deferred { pool }
        | Wait::Backlog { pool, .. } => (true, Some(pool.clone())),
        Wait::Base | Wait::Queued => (true, None),
        Wait::Blocked(_) | Wait::BaseBusy => (false, None),
        _ => return alone,
    };
    let own = short(&entry.id);
    let given = crowd.places.iter().find(|(_, trials)| trials.contains(&own)).and_then(|(place, _)| {
        Some(match place.clone() {
            Place::Booting { worker } => {
                let machine = &snapshot.workers.get(&worker)?.value;
                let is_ready = matches!(&alone, Wait::Assigning { worker: free } if *free == worker);
                if is_ready {
                    return Some(alone.clone());
                }
                Wait::Booting { pool: machine.pool.clone(), worker, since: machine.came_at }
            }
            Place::Launching { pool } if snapshot.clusters.contains_key(&pool) => {
                Wait::Allocating { pool, progress: None }
            }
            Place::Launching { pool } => Wait::Launching { pool },
            Place::Deferred { pool } => Wait::Deferred { pool },
            Place::Backlog { pool, trials_per_worker } => Wait::Backlog { pool, trials_per_worker },
            Place::Base => Wait::Base,
        })
    });
    let at_a_cap = || {
        let block = match *crowd.caps.get(pool.as_ref()?)? {
            Cap::Pool(limit) => Block::PoolFull(limit),
            Cap::Group(limit) => Block::GroupFull(limit),
            Cap::Fleet(limit) => Block::FleetFull(limit),
        };
        Some(Wait::Blocked(vec![(pool.clone()?, block)]))
    };
    given.or_else(at_a_cap).unwrap_or(if would_have_place { Wait::Queued } else { alone })
}

//! Machines of a warm pool. Each boots once, is stopped, and may join its group days later under the same id.
//! Until then no listing shows it, so it is no worker, and what is heard of it must not be held against it afterwards.

use crate::basics::time::{DAY, Time};
use crate::model::mailbox::{Orders, Status};
use crate::model::news::ProviderNews;
use crate::model::worker::Worker;
use crate::table::Write;
use crate::table::key::Key;
use crate::table::record::Record;
use crate::table::snapshot::Snapshot;

fn is_warm(snapshot: &Snapshot, pool: &str) -> bool {
    snapshot.config.pools.get(pool).is_some_and(|pool| pool.warm_workers > 0)
}

/// An agent that no group lists gets its pool's set-up and no trial. So it runs that and pulls the images before
/// its machine is stopped, which is most of what a warm pool saves.
pub(in crate::plan) fn setup_ahead(snapshot: &Snapshot, mailbox: &str, status: &Status, now: Time) -> Vec<Write> {
    let wanted = status.joining && is_warm(snapshot, &status.pool) && !snapshot.config.observe_only;
    let Some(worker_setup) = snapshot.instructions.worker_setup(&status.pool).filter(|_| wanted) else {
        return Vec::new();
    };
    let orders = Orders {
        session: Some(status.session.clone()),
        worker_setup: Some(worker_setup.digest.clone()),
        ..Orders::default()
    };
    vec![
        Write::put(Key::worker_setup(mailbox), Record::WorkerSetup(worker_setup.clone())).expiring(now + DAY),
        Write::put(Key::orders(mailbox), Record::Orders(orders)).expiring(now + DAY),
    ]
}

/// The last status from before the stop says that the agent is ready, or that it has left. Neither is so now. If the
/// status was new after all, the agent writes it again.
pub(in crate::plan) fn forget_old_status(snapshot: &Snapshot, newcomer: &Worker) -> Option<Write> {
    let may_be_old =
        is_warm(snapshot, &newcomer.pool) && snapshot.status(newcomer).is_none_or(|status| !status.joining);
    may_be_old.then(|| Write::delete(Key::status(&newcomer.mailbox)))
}

/// Whether EC2's event may be a late one, of the first boot or of the stop after it.
pub(in crate::plan) fn is_of_earlier_life(snapshot: &Snapshot, worker: &Worker, news_item: &ProviderNews) -> bool {
    // A pool that has left the config may have been warm.
    let may_be_warm = snapshot.config.pools.get(&worker.pool).is_none_or(|pool| pool.warm_workers > 0);
    matches!(news_item, ProviderNews::Machine { at, .. } if *at < worker.came_at) && may_be_warm
}

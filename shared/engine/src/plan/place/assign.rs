//! The changes that a placement comes to: attempts that start, and the end of trials that nothing can ever run.

use std::time::Duration;

use super::placement::Placement;
use super::queues::QueueHead;
use super::room::MachineRoom;
use crate::basics::time::DAY;
use crate::model::mailbox::AttemptId;
use crate::model::reason::Cause;
use crate::model::trial::{Attempt, Code, Outcome};
use crate::model::worker::{Held, Tenancy};
use crate::plan::change::{Change, Edit, MAX_STEPS, Step};
use crate::plan::wait::Wait;
use crate::table::Write;
use crate::table::key::Key;
use crate::table::record::Record;
use crate::transition::Start;

/// A trial that a change of config has stranded waits this long for the change to be undone.
const STRANDED: Duration = DAY;

impl Placement<'_> {
    pub fn changes(&self) -> Vec<Change> {
        if self.snapshot.config.observe_only {
            return Vec::new();
        }
        let mut changes: Vec<Change> = self.supply.rooms().iter().filter_map(|room| self.assign(room)).collect();
        let shares =
            (!changes.is_empty()).then(|| self.tenants.shares()).filter(|shares| *shares != self.snapshot.shares);
        changes.extend(shares.map(|shares| Change::of(Write::put(Key::shares(), Record::Shares(shares)))));
        changes.extend(self.queues.real().flat_map(|head| self.refuse(head)));
        changes
    }

    fn refuse(&self, head: &QueueHead) -> Vec<Change> {
        let (code, cause) = match &head.rest {
            Some(Wait::NoFit(pools)) => (Code::NoFit, Cause::NoFit { pools: pools.clone() }),
            Some(Wait::UnknownTask(task)) => (Code::UnknownTask, Cause::UnknownTask { task: task.clone() }),
            _ => return Vec::new(),
        };
        let (now, pushed_at) = (self.now, self.snapshot.config_pushed_at);
        let hopeless = head.entries.iter().filter(|e| e.submitted_at >= pushed_at || now.since(pushed_at) >= STRANDED);
        let changes = hopeless.map(|entry| {
            let outcome = Outcome { at: now, code, reason: cause.clone().into(), exit_code: None };
            let step = Step::Refuse(Box::new(entry.as_ref().clone()), outcome);
            Change { subject: entry.key(), writes: Vec::new(), steps: vec![step] }
        });
        changes.collect()
    }

    fn assign(&self, room: &MachineRoom) -> Option<Change> {
        let (snapshot, now) = (self.snapshot, self.now);
        let worker = room.worker.filter(|_| !room.assigned.is_empty())?;
        let mut edit = Edit::of(snapshot.workers.get(&worker.name)?, now);
        for (trial, cards) in room.assigned.iter().take(MAX_STEPS) {
            let (head, entry) = (&self.queues[trial.queue], self.queues.entry(*trial));
            let (worker, task) = (&mut edit.worker, head.task?);
            // Before the meter is read, so that a dedicated tenant pays for the boot.
            if worker.tenancy == Tenancy::Unused {
                let dedicated = self.tenants[head.tenant].limits.dedicated;
                worker.tenancy = if dedicated { Tenancy::Dedicated(entry.tenant.clone()) } else { Tenancy::Shared };
            }
            worker.read_meter(now);
            worker.count_attempt(&entry.tenant, now);
            let share = head.needs.share_of(room.whole, worker.slots);
            let alike = (0..worker.hardware.gpus).filter(|gpu| worker.is_free(*gpu)).take(share.gpus as usize);
            let held = Held {
                attempt: AttemptId::new(&entry.id, entry.submitted_at, entry.attempt),
                trial: entry.id.clone(),
                task: entry.task.clone(),
                tenant: entry.tenant.clone(),
                batch: entry.batch.clone(),
                share,
                gpus: if cards.is_empty() { alike.collect() } else { cards.clone() },
                started_at: now,
                pushed_at: snapshot.config_pushed_at,
                own_image: entry.own_image,
                timeout: task.timeout_for(entry.timeout),
                kill_grace: task.kill_grace,
                ..Held::default()
            };
            let attempt = Attempt {
                id: held.attempt.clone(),
                number: entry.attempt,
                worker: worker.name.clone(),
                pool: worker.pool.clone(),
                instance_type: worker.instance_type().map(str::to_owned),
                started_at: now,
                revision: Some(snapshot.config.revision().to_owned()),
                outcome: None,
            };
            worker.attempts.push(held.clone());
            let start = Start { entry: entry.clone(), held, mailbox: worker.mailbox.clone(), attempt };
            edit.steps.push(Step::Start(Box::new(start)));
        }
        edit.finish()
    }
}

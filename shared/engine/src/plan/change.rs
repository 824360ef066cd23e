//! One transaction of a plan, and the editor that builds one for a worker.

use std::collections::BTreeMap;

use crate::basics::time::{MINUTE, Span, Time};
use crate::config::Config;
use crate::model::charges::FiledSheet;
use crate::model::decision::{Action, Decision};
use crate::model::ledger::Usage;
use crate::model::mailbox::AttemptReport;
use crate::model::reason::Cause;
use crate::model::service::Endpoint;
use crate::model::trial::{Cancel, Entry, Outcome, Payload};
use crate::model::worker::{BootFailure, Ended, Held, Parting, Worker, WorkerState};
use crate::plan::draft::Draft;
use crate::table::key::Key;
use crate::table::record::Record;
use crate::table::{Expected, Item, MAX_WRITES, Op, Versioned, Write};
use crate::transition::{self, AttemptEnd, Settlement, Start};

/// Eight inputs of the largest size fit one transaction's 4 MB.
pub(super) const MAX_STEPS: usize = 8;
/// The end of an array's member writes the most.
const WRITES_A_STEP: usize = 11;

#[derive(Clone, Debug, PartialEq)]
pub struct Change {
    /// The record that it is about.
    pub subject: Key,
    pub writes: Vec<Write>,
    pub steps: Vec<Step>,
}

/// The part of a change whose writes depend on items that a snapshot does not hold.
#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    Start(Box<Start>),
    /// Of an attempt that was lined up.
    Begin(Box<Held>),
    /// Of a service that has answered.
    Announce(Box<Held>, Endpoint),
    Settle(Box<Settlement>),
    Refuse(Box<Entry>, Outcome),
    Bill(Usage),
}

/// The waiting trial at this key cannot be acted on as planned: it was cancelled meanwhile.
#[derive(Clone, Debug, PartialEq)]
pub struct Stale(pub Key);

impl Change {
    pub(super) fn of(write: Write) -> Change {
        Change { subject: write.key.clone(), writes: vec![write], steps: Vec::new() }
    }

    /// Whether it stores a decision about the fleet.
    pub fn decides(&self) -> bool {
        let is_decision = |op: &Op| matches!(op, Op::Put { record, .. } if matches!(**record, Record::Decision(_)));
        self.writes.iter().any(|write| is_decision(&write.op))
    }

    /// What must be read before the change can be completed.
    pub fn reads(&self) -> Vec<Key> {
        let batch_cancel = |batch: &Option<String>| batch.as_deref().map(Key::batch_cancel);
        let keys = self.steps.iter().flat_map(|step| match step {
            Step::Start(start) => {
                let Entry { id, batch, .. } = &start.entry;
                [Some(Key::trial(id)), Some(start.entry.payload_key()), batch_cancel(batch), workspace_key(&start.held)]
            }
            Step::Settle(end) => {
                let output = end.has_output.then(|| Key::attempt_output(&end.mailbox, &end.held.attempt));
                [Some(Key::trial(&end.held.trial)), output, batch_cancel(&end.held.batch), None]
            }
            Step::Begin(held) | Step::Announce(held, _) => [Some(Key::trial(&held.trial)), None, None, None],
            Step::Refuse(entry, _) => [Some(Key::trial(&entry.id)), None, None, None],
            Step::Bill(line) => [Some(line.key()), None, None, None],
        });
        keys.flatten().collect()
    }

    /// All the writes of the transaction, given the items at `reads`.
    pub fn complete(self, items: Vec<Item>, config: &Config, now: Time) -> Result<Vec<Write>, Stale> {
        let mut items = Fetched(items.into_iter().map(|item| (item.key.clone(), item)).collect());
        let mut writes = self.writes;
        for step in self.steps {
            writes.extend(match step {
                Step::Start(start) => {
                    let Entry { id, batch, .. } = &start.entry;
                    let stored = items.take(&Key::trial(id)).zip(items.payload(&start.entry));
                    let workspace = workspace_key(&start.held).and_then(|key| items.take(&key));
                    (stored.filter(|_| items.batch_cancel(batch).is_none()))
                        .and_then(|(trial, payload)| transition::start(&start, trial, payload, workspace, config))
                        .ok_or_else(|| Stale(start.entry.key()))?
                }
                Step::Settle(end) => {
                    let trial = items.take(&Key::trial(&end.held.trial));
                    let output = items.take(&Key::attempt_output(&end.mailbox, &end.held.attempt));
                    let cancel = items.batch_cancel(&end.held.batch);
                    transition::settle(&end, trial, output.map(|output| output.value), cancel, config, now)
                }
                Step::Begin(held) => transition::begin(&held, items.take(&Key::trial(&held.trial))),
                Step::Announce(held, endpoint) => {
                    transition::announce(&held, endpoint, items.take(&Key::trial(&held.trial)), now)
                }
                Step::Refuse(entry, outcome) => (items.take(&Key::trial(&entry.id)))
                    .and_then(|trial| transition::refuse(&entry, outcome, trial, config))
                    .ok_or_else(|| Stale(entry.key()))?,
                Step::Bill(mut line) => {
                    let row = items.take::<Usage>(&line.key());
                    row.iter().for_each(|row| line.add(&row.value));
                    let as_read = Expected::read(row.map(|row| row.version));
                    vec![Write::put(line.key(), Record::Usage(line)).expecting(as_read)]
                }
            });
        }
        Ok(writes)
    }
}

fn workspace_key(held: &Held) -> Option<Key> {
    held.workspace.as_ref().map(|name| Key::workspace(&held.tenant, name))
}

struct Fetched(BTreeMap<Key, Item>);

impl Fetched {
    fn take<T: TryFrom<Record>>(&mut self, key: &Key) -> Option<Versioned<T>> {
        let item = self.0.remove(key)?;
        T::try_from(item.record).ok().map(|value| Versioned { version: item.version, value })
    }

    /// An array's members share theirs.
    fn payload(&self, entry: &Entry) -> Option<Payload> {
        self.0.get(&entry.payload_key())?.record.clone().try_into().ok()
    }

    fn batch_cancel(&self, batch: &Option<String>) -> Option<Cancel> {
        self.0.get(&Key::batch_cancel(batch.as_ref()?))?.record.clone().try_into().ok()
    }
}

/// A worker's record on its way to being changed.
pub(super) struct Edit<'a> {
    before: Option<&'a Versioned<Worker>>,
    pub worker: Draft<'a>,
    pub writes: Vec<Write>,
    pub steps: Vec<Step>,
    pub now: Time,
    /// How far the meter may be read: now, or the machine's end if EC2 has told of it.
    pub metered_until: Time,
}

impl<'a> Edit<'a> {
    pub fn of(before: &'a Versioned<Worker>, now: Time) -> Edit<'a> {
        Edit::new(Some(before), Draft::Stored(&before.value), now)
    }

    pub fn replacing(before: Option<&'a Versioned<Worker>>, worker: Worker, now: Time) -> Edit<'a> {
        Edit::new(before, Draft::Copy(Box::new(worker)), now)
    }

    fn new(before: Option<&'a Versioned<Worker>>, worker: Draft<'a>, now: Time) -> Edit<'a> {
        Edit { before, worker, writes: Vec::new(), steps: Vec::new(), now, metered_until: now }
    }

    pub fn is_full(&self) -> bool {
        self.steps.len() == MAX_STEPS
    }

    /// Ends the attempt at `index`. False if this transaction is full, and the next must do it.
    pub fn settle(&mut self, index: usize, end: AttemptEnd, report: Option<&AttemptReport>) -> bool {
        if self.is_full() {
            return false;
        }
        self.worker.read_meter(self.metered_until);
        let held = &self.worker.attempts[index];
        let was_lined_up = !held.turn.has_begun();
        let never_started = was_lined_up && report.map_or(end.is_unlisted_at_farewell(), |report| report.never_started);
        if was_lined_up && !never_started {
            self.worker.count_attempt(index);
        }
        if let Some(report) = report.filter(|report| !report.never_started) {
            self.worker.charge_stop(index, report.ran_for.0);
        }
        self.worker.close_attempt(index);
        let held = self.worker.attempts.remove(index);
        self.worker.idle_since = self.now;
        let mut held_for = Span(self.metered_until.since(held.started_at));
        if held.lane.is_some() {
            // Its slot went on to the next, so the time since its start says nothing.
            held_for = report
                .map(|report| report.ran_for)
                .or(was_lined_up.then_some(Span::default()))
                .unwrap_or(held_for)
                .min(held_for);
        }
        if report.is_some() && !never_started {
            let ends = &mut self.worker.last_ended;
            ends.retain(|ended| self.now.since(ended.at) < MINUTE);
            ends.drain(..ends.len().saturating_sub(MAX_STEPS - 1));
            ends.push(Ended { task: held.task.clone(), held_for, at: self.now });
        }
        self.steps.push(Step::Settle(Box::new(Settlement {
            mailbox: self.worker.mailbox.clone(),
            end,
            ran_for: report.map_or(held_for, |report| report.ran_for.min(held_for)),
            has_output: report.is_some_and(|report| report.has_output),
            files: report.and_then(|report| report.files.stored.clone()),
            unstored: report.and_then(|report| report.files.unstored.clone()),
            stderr_tail: report.and_then(|report| report.stderr_tail.clone()),
            held,
            is_spared: false,
            is_unpriced: self.worker.meter.rate().known().is_none(),
            never_started,
            is_silent: report.is_some_and(|report| report.is_silent),
            used: report.and_then(|report| report.used),
            gpu_idle: report.and_then(|report| report.gpu_idle),
        })));
        true
    }

    /// The attempt that was settled last uses no retry.
    pub fn spare(&mut self) {
        if let Some(Step::Settle(settlement)) = self.steps.last_mut() {
            settlement.is_spared = true;
        }
    }

    /// The one way to a machine's end. It refuses a worker that holds an attempt, and cannot be undone.
    pub fn fence(&mut self, cause: Cause, boot_failure: Option<BootFailure>) {
        if self.worker.attempts.is_empty() && self.worker.state.is_live() {
            self.decide(Action::Release, cause.clone());
            self.worker.state = WorkerState::Leaving(Parting { at: self.now, reason: cause.into(), boot_failure });
            self.worker.wake_timer = None;
        }
    }

    /// The worker is no more, and costs no more. A fenced one keeps the reason that it was fenced for.
    pub fn bury(&mut self, cause: Cause, boot_failure: Option<BootFailure>) {
        self.decide(Action::Leave, cause.clone());
        let reason = cause.into();
        self.worker.read_meter(self.metered_until);
        self.worker.close_charges();
        // Should the machine turn up again, the time in between must not overdraw a wallet.
        self.worker.meter.is_waived |= self.worker.meter.is_prepaid;
        let parting = self.worker.state.parting().cloned().unwrap_or(Parting { at: self.now, reason, boot_failure });
        self.worker.state = WorkerState::Gone(Parting { at: self.now, ..parting });
        self.worker.wake_timer = None;
    }

    pub fn decide(&mut self, action: Action, cause: Cause) {
        let (pool, worker) = (self.worker.pool.clone(), Some(self.worker.name.clone()));
        let decision = Decision { at: self.now, pool, action, worker, desired: None, reason: cause.into() };
        self.writes.push(decision.into_write());
    }

    /// `None` if nothing changed.
    pub fn finish(mut self) -> Option<Change> {
        let Draft::Copy(mut worker) = self.worker else { return None };
        let room = MAX_WRITES.saturating_sub(self.writes.len() + self.steps.len() * WRITES_A_STEP + 2);
        self.writes.extend(file_sheets(&mut worker, self.before.map_or(0, |before| before.version) + 1, room));
        if self.before.is_some_and(|before| before.value == *worker) {
            return None;
        }
        let subject = Key::worker(&worker.name);
        self.writes.extend(transition::put_worker(self.before, *worker));
        Some(Change { subject, writes: self.writes, steps: self.steps })
    }
}

/// They go with a write of the worker's record, so that they cost no call of their own.
fn file_sheets(worker: &mut Worker, version: u64, room: usize) -> Vec<Write> {
    let due = if worker.has_sheets_to_file() { room.min(worker.meter.sheets.len()) } else { 0 };
    let file = |(nth, sheet)| {
        FiledSheet { worker: worker.name.clone(), came_at: worker.came_at, version, sheet }.into_write(nth)
    };
    worker.meter.sheets.drain(..due).enumerate().map(file).collect()
}

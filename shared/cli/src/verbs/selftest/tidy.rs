//! Clearing up after a test, however it ended: first its trials stop, then its machine goes, then its records do.

use std::time::Duration;

use spillway_aws::logs::Stream;
use spillway_engine::basics::time::{SECOND, Time};
use spillway_engine::model::trial::{Trial, TrialState};
use spillway_engine::model::worker::{Tenancy, Worker};
use spillway_engine::plan::Wait;
use spillway_engine::table::key::Key;

use super::case::{Act, BY_SCHEDULE, Case, End, PROMPTLY, Step, TO_END_A_MACHINE, lingers};
use super::obstacles;
use super::subject::Subject;

/// For a message that is on its way to intake, or the last line of a log.
const IN_TRANSIT: Duration = SECOND.saturating_mul(20);
const ASK_FOR_CONSOLE_EVERY: Duration = SECOND.saturating_mul(15);
const FAILED_CALLS_TO_GIVE_UP: u32 = 5;

#[derive(Clone, Debug, Default)]
pub struct Tidying {
    /// What would remain if the program ended now.
    pub left: Vec<String>,
    stage: Stage,
    began: Time,
    drained: Option<String>,
    /// When both trials were first seen to have ended.
    quiet_since: Option<Time>,
    console_asked_at: Option<Time>,
    failed_calls: u32,
}

#[derive(Clone, Debug, Default, PartialEq)]
enum Stage {
    Clearing,
    /// These calls are all that is left. They are kept, since a deleted trial looks like one that has yet to come.
    Erasing(Vec<Act>),
    #[default]
    Over,
}

/// Something that is still there, and for how long after the test's end it is worth waiting for.
struct Remnant {
    what: String,
    patience: Duration,
}

fn unended(id: &str) -> String {
    format!("the trial {id}; run `spillway cancel {id}`")
}

impl Tidying {
    pub fn begin(subject: &Subject, is_submitted: bool, now: Time) -> Tidying {
        if !is_submitted {
            return Tidying::default();
        }
        let left = vec![unended(&subject.first), unended(&subject.second)];
        Tidying { left, stage: Stage::Clearing, began: now, ..Tidying::default() }
    }

    pub fn is_over(&self) -> bool {
        self.stage == Stage::Over
    }

    /// Takes in what came of this round's calls. Each is made again in the next round, up to a point.
    pub fn note(&mut self, error: Option<String>) {
        self.failed_calls = if error.is_some() { self.failed_calls + 1 } else { 0 };
        match error {
            None if matches!(self.stage, Stage::Erasing(_)) => self.stage = Stage::Over,
            Some(error) if self.failed_calls >= FAILED_CALLS_TO_GIVE_UP => self.give_up(&error),
            _ => {}
        }
    }

    pub fn give_up(&mut self, error: &str) {
        if !self.is_over() {
            self.left.push(format!("records or logs, until their retention ends ({error})"));
            self.stage = Stage::Over;
        }
    }

    /// `stopped_at` is the step that did not pass.
    pub fn advance(&mut self, case: Case, end: &mut End, stopped_at: Option<Step>) -> Vec<Act> {
        let Case { subject, scene, trials } = case;
        match &self.stage {
            Stage::Clearing => {}
            Stage::Erasing(acts) => return acts.clone(),
            Stage::Over => return Vec::new(),
        }
        let elapsed = scene.now.since(self.began);
        let mut acts = cancels(case, elapsed);
        let mut remnants = remaining_trials(case);
        if trials.recorded().next().is_some() && trials.recorded().all(|trial| trial.state.outcome().is_some()) {
            self.quiet_since.get_or_insert(scene.now);
            let spare = spare_machine(case).filter(|_| self.drained.is_none());
            self.drained = spare.map(|machine| machine.name.clone()).or(self.drained.take());
        }
        let drained = self.drained.as_ref().and_then(|name| scene.worker(name));
        let is_undrained = |machine: &&Worker| is_unused(machine) && !scene.snapshot.drains.contains_key(&machine.name);
        acts.extend(drained.filter(is_undrained).map(|machine| Act::Drain(machine.name.clone())));
        let has_been_waited_for = matches!(end, End::Failed(_)) && stopped_at == Some(Step::Gone);
        remnants.extend(self.remaining_machines(case, has_been_waited_for));
        remnants.extend(open_request(case).filter(|_| self.drained.is_none()));

        // Without the scaler no trial ends and no machine goes.
        let is_hopeful = obstacles::absent_scaler(case).is_none();
        let is_going = remnants.iter().any(|remnant| elapsed < remnant.patience) && is_hopeful;
        let wants_console = take_console(case, end) && elapsed < PROMPTLY;
        if wants_console && self.console_asked_at.is_none_or(|at| scene.now.since(at) >= ASK_FOR_CONSOLE_EVERY) {
            self.console_asked_at = Some(scene.now);
            acts.push(Act::FetchConsole);
        }
        let awaits_logs = has_open_log(case) && self.quiet_since.is_some_and(|at| scene.now.since(at) < IN_TRANSIT);
        self.left = remnants.into_iter().map(|remnant| remnant.what).collect();
        if is_going || wants_console || awaits_logs || !acts.is_empty() && elapsed < IN_TRANSIT {
            self.left.push(format!("the records and logs of {} and {}", subject.first, subject.second));
        } else {
            acts.extend(self.erasure(case, end));
            self.stage = Stage::Erasing(acts.clone());
        }
        acts
    }

    fn remaining_machines(&self, case: Case, has_been_waited_for: bool) -> Vec<Remnant> {
        let is_its_own = |machine: &&Worker| {
            case.used_machines().any(|used| used.name == machine.name)
                || self.drained.as_ref() == Some(&machine.name) && machine.tenancy == Tenancy::Unused
                || case.subject.machine.as_ref() == Some(&machine.name) && obstacles::failed_to_boot(machine)
        };
        let machines = case.scene.workers_in(&case.subject.pool).filter(|machine| lingers(machine));
        let remnant = |machine: &Worker| Remnant {
            what: format!("the machine {}, which the scaler ends; `spillway workers` shows it", machine.name),
            patience: if has_been_waited_for { Duration::ZERO } else { TO_END_A_MACHINE },
        };
        machines.filter(is_its_own).map(remnant).collect()
    }

    /// A trial that has not ended keeps its record, which its worker and its queue refer to.
    fn erasure(&self, case: Case, end: &End) -> Vec<Act> {
        let Case { subject, scene, trials } = case;
        let ended = || trials.recorded().filter(|trial| trial.state.outcome().is_some());
        let keys = ended().flat_map(|trial| [Key::payload(&trial.id), Key::output(&trial.id), Key::trial(&trial.id)]);
        let attempts = ended().flat_map(|trial| &trial.attempts);
        let mut streams: Vec<Stream> = attempts.map(|attempt| Stream::attempt(&attempt.worker, &attempt.id)).collect();
        // After a failure the agent's own log is the evidence.
        let is_spent = |name: &&String| {
            !subject.earlier_workers.contains(*name) && scene.worker(name).is_some_and(|w| w.state.is_gone())
        };
        let machine = self.drained.as_ref().or(subject.machine.as_ref()).filter(is_spent);
        streams.extend(machine.filter(|_| !matches!(end, End::Failed(_))).map(|name| Stream::agent(name)));
        // The account serves budgets. What was spent stays in the ledger.
        let records = Act::DeleteRecords(keys.chain([Key::account(&subject.task)]).collect());
        streams.into_iter().map(Act::DeleteLog).chain([records]).collect()
    }
}

/// A submit that intake has not recorded meets the cancel when it comes, and never runs.
fn cancels(Case { subject, trials, .. }: Case, elapsed: Duration) -> Vec<Act> {
    // A cancel that reached intake after the record was deleted would leave a new one.
    let is_on_its_way = subject.is_cancel_sent && elapsed < IN_TRANSIT;
    let is_open = |trial: &Trial| trial.cancel.is_none() && trial.state.outcome().is_none();
    let both = [(&subject.first, &trials.first, false), (&subject.second, &trials.second, is_on_its_way)];
    let open =
        both.into_iter().filter(|(_, trial, is_on_its_way)| !is_on_its_way && trial.as_ref().is_none_or(is_open));
    open.map(|(id, ..)| Act::Cancel(id.clone())).collect()
}

fn remaining_trials(Case { subject, scene, trials }: Case) -> Vec<Remnant> {
    let to_stop = scene.snapshot.config.worker_grace.0 + BY_SCHEDULE;
    let remnant = |(id, trial): (&String, &Option<Trial>)| {
        let (what, patience) = match trial {
            None => (format!("the message of {id}, which is cancelled and will not run"), IN_TRANSIT),
            Some(trial) if trial.state.outcome().is_some() => return None,
            Some(trial) if trial.state == TrialState::Running && trial.cancel.is_some() => {
                (format!("the trial {id}, which is cancelled and ends when its worker answers"), to_stop)
            }
            Some(_) => (unended(id), to_stop),
        };
        Some(Remnant { what, patience })
    };
    [(&subject.first, &trials.first), (&subject.second, &trials.second)].into_iter().filter_map(remnant).collect()
}

fn is_unused(machine: &Worker) -> bool {
    machine.machine.is_some() && machine.state.is_live() && machine.tenancy == Tenancy::Unused
}

/// A machine that came for the test and never got a trial would sit out its idle timeout. One that other trials have
/// claimed is theirs, and so is one that the pool's minimum calls for.
fn spare_machine(Case { subject, scene, trials }: Case<'_>) -> Option<&Worker> {
    let group = scene.snapshot.group_of(&subject.pool, scene.now)?;
    let machines = || scene.snapshot.workers_of(&group.name);
    let live = machines().filter(|machine| machine.state.is_live()).count() as u32;
    let is_claimed = |machine: &Worker| {
        scene.explanation.by_trial.values().any(|wait| match wait {
            Wait::Booting { worker, .. } | Wait::Assigning { worker } => *worker == machine.name,
            Wait::Backlog { pool, .. } => *pool == subject.pool,
            _ => false,
        })
    };
    let is_followed = |machine: &Worker| subject.machine.as_ref() == Some(&machine.name);
    let came_for_it = |machine: &Worker| {
        !subject.earlier_workers.contains(&machine.name) && (is_followed(machine) || trials.attempts().next().is_none())
    };
    let spare = machines().filter(|machine| is_unused(machine) && came_for_it(machine) && !is_claimed(machine));
    spare
        .max_by_key(|machine| is_followed(machine))
        .filter(|_| live > subject.settings.minimum_at(scene.now).max(group.min))
}

/// A request that was withdrawn may still bring its machine. One that AWS has refused brings none.
fn open_request(case: Case) -> Option<Remnant> {
    let Case { subject, scene, .. } = case;
    let group = scene.snapshot.group_of(&subject.pool, scene.now).filter(|_| subject.machine.is_none())?;
    let live = scene.snapshot.workers_of(&group.name).filter(|machine| machine.state.is_live()).count() as u32;
    let is_launching = |wait: &&Wait| matches!(wait, Wait::Launching { pool } if *pool == subject.pool);
    let for_others = scene.explanation.by_trial.values().filter(is_launching).count() as u32;
    let wanted = (live + for_others).max(subject.settings.minimum_at(scene.now)).max(group.min);
    let is_refused = obstacles::new_backoff(case).is_some() || group.refusal.is_some();
    let asked = if is_refused { group.target } else { group.requested };
    let what = format!("a request for a machine of pool {}, which the scaler withdraws", subject.pool);
    (asked > wanted).then_some(Remnant { what, patience: BY_SCHEDULE })
}

/// True while the console of a machine that never reported is still to come.
fn take_console(Case { subject, scene, .. }: Case, end: &mut End) -> bool {
    let End::Failed(failure) = end else { return false };
    if failure.silent_machine.is_none() || failure.console.is_some() {
        return false;
    }
    let backoff = scene.snapshot.group_of(&subject.pool, scene.now).and_then(|group| group.backoff.as_ref());
    // Of machines that fail together, one's console is fetched.
    failure.console = backoff.and_then(|backoff| backoff.console.clone());
    failure.console.is_none()
}

/// An agent that is still sending would make the stream again.
fn has_open_log(Case { scene, trials, .. }: Case) -> bool {
    trials.recorded().any(|trial| {
        let worker = trial.attempts.last().and_then(|attempt| scene.worker(&attempt.worker));
        worker.is_some_and(|worker| !worker.state.is_gone()) && !trials.log(&trial.id).is_closed
    })
}

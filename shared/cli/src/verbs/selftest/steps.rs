//! The steps of one pool's test, and what each makes of what was read.

use spillway_engine::basics::needs::{Hardware, Needs};
use spillway_engine::basics::text::count;
use spillway_engine::basics::units::Size;
use spillway_engine::model::mailbox::Condition;
use spillway_engine::model::trial::TrialState;
use spillway_engine::model::worker::Worker;
use spillway_engine::plan::Wait;

use super::case::{BY_SCHEDULE, Case, PROMPTLY, Step, TO_END_A_MACHINE, Verdict, failed, waits};
use super::{obstacles, remedy};

/// A driver keeps some of a card's memory for itself.
const LEAST_VRAM_PERCENT: u64 = 80;

/// A step that has passed is not blamed for what went wrong after it, so a fault counts only against one that waits.
pub fn judge(step: Step, case: Case) -> Verdict {
    let verdict = match step {
        _ if step.needs_a_machine() && !case.subject.settings.kind().has_group() => Verdict::Skipped,
        Step::Ready => obstacles::before_submit(case),
        Step::Accepted => accepted(case),
        Step::Requested => requested(case),
        Step::Launched => with_machine(case, launched),
        Step::Joined => with_machine(case, joined),
        Step::Gpus => with_machine(case, gpus),
        Step::Protected => with_machine(case, protected),
        Step::Log => log(case),
        Step::Outcome => outcome(case),
        Step::Cancelled => cancelled(case),
        Step::Gone => gone(case),
    };
    match verdict {
        Verdict::Waits(..) => obstacles::fault(step, case).map_or(verdict, Verdict::Failed),
        _ => verdict,
    }
}

fn accepted(Case { subject, trials, .. }: Case) -> Verdict {
    if trials.recorded().count() == 2 {
        return Verdict::Passed(format!("intake recorded {} and {}", subject.first, subject.second));
    }
    waits(PROMPTLY, "the messages are on the trial queue, and intake has not recorded them", remedy::INTAKE)
}

fn requested(case: Case) -> Verdict {
    let Case { subject, scene, trials } = case;
    let Some(group) = scene.snapshot.group_of(&subject.pool, scene.now) else { return obstacles::of_trials(case) };
    let live = scene.snapshot.workers_of(&group.name).filter(|worker| worker.state.is_live()).count();
    let is_launching = trials.recorded().any(|trial| matches!(scene.wait_of(trial), Some(Wait::Launching { .. })));
    match &subject.machine {
        Some(name) if subject.earlier_workers.contains(name) => {
            Verdict::Passed("no need: the pool had a machine that no trial had used".to_owned())
        }
        Some(_) => Verdict::Passed(format!("of the group {}", group.name)),
        // A launch can fail between two looks.
        None if is_launching && group.target as usize > live || obstacles::new_backoff(case).is_some() => {
            Verdict::Passed(format!("of the group {}", group.name))
        }
        None if is_launching => waits(BY_SCHEDULE, "the scaler has not asked for a machine", remedy::SCALER),
        None => obstacles::of_trials(case),
    }
}

fn with_machine(case: Case, judge: fn(Case, &Worker) -> Verdict) -> Verdict {
    case.machine().map_or_else(|| obstacles::of_trials(case), |machine| judge(case, machine))
}

fn launched(_: Case, machine: &Worker) -> Verdict {
    Verdict::Passed(format!("{}, a {}", machine.name, machine.instance_type().unwrap_or_default()))
}

fn joined(Case { subject, scene, .. }: Case, machine: &Worker) -> Verdict {
    let (name, pool) = (&machine.name, &subject.settings);
    let Some(status) = scene.snapshot.status(machine) else {
        let cause = format!("the agent of {name} has not reported");
        return waits(pool.boot_timeout.0 + BY_SCHEDULE, cause, remedy::never_reported(name));
    };
    let lacks_gpus = machine.state.reason().is_some_and(remedy::is_about_gpus);
    if status.condition == Condition::Ready || machine.first_ready_at.is_some() || lacks_gpus {
        return Verdict::Passed(format!("version {}", status.agent_version));
    }
    let cause = format!("{name} is running its set-up, or pulling images");
    waits(pool.boot_timeout.0 + pool.setup_timeout.0 + BY_SCHEDULE, cause, remedy::read_agent_log(name))
}

pub fn describe_gpus(hardware: &Hardware) -> String {
    match (hardware.gpus, &hardware.gpu) {
        (0, _) => "no GPU".to_owned(),
        (gpus, Some(model)) if hardware.vram_mib > 0 => {
            format!("{gpus} {model} of {}", Size { mib: hardware.vram_mib }.as_sold())
        }
        (gpus, Some(model)) => format!("{gpus} {model}"),
        (gpus, None) => count(gpus as usize, "GPU"),
    }
}

fn gpus(Case { scene, .. }: Case, machine: &Worker) -> Verdict {
    let (name, kind) = (&machine.name, machine.instance_type().unwrap_or_default());
    if let Some(reason) = machine.state.reason().filter(|reason| remedy::is_about_gpus(reason)) {
        return failed(format!("{name}, a {kind}, is of no use: {reason}"), remedy::GPUS);
    }
    let (Some(promised), Some(status)) = (scene.snapshot.facts(kind), scene.snapshot.status(machine)) else {
        return waits(BY_SCHEDULE, format!("EC2 has not said what a {kind} has"), remedy::LIFECYCLE);
    };
    let found = &status.hardware;
    // By the rule that places a trial which asks for the model.
    let is_model = Needs { gpu: promised.gpu.clone(), ..Needs::default() }.unmet_by_hardware(found).is_none();
    let has_memory = found.vram_mib == 0 || found.vram_mib * 100 >= promised.vram_mib * LEAST_VRAM_PERCENT;
    if found.gpus == promised.gpus && is_model && has_memory {
        return Verdict::Passed(format!("{}, as EC2 says of a {kind}", describe_gpus(found)));
    }
    let (found, promised) = (describe_gpus(found), describe_gpus(promised));
    failed(format!("the agent of {name} found {found}, and a {kind} has {promised}"), remedy::GPUS)
}

/// The scaler calls a machine ready only once Auto Scaling has listed it so.
fn protected(Case { subject, .. }: Case, machine: &Worker) -> Verdict {
    if machine.first_ready_at.is_some() {
        return Verdict::Passed("in service, and protected from scale-in".to_owned());
    }
    let cause = format!("{} is not yet in service and protected from scale-in", machine.name);
    waits(subject.settings.boot_timeout.0 + BY_SCHEDULE, cause, remedy::PROTECTION)
}

fn log(case: Case) -> Verdict {
    let trials = case.trials;
    if trials.recorded().any(|trial| trials.log(&trial.id).has_greeting) {
        return Verdict::Passed("read back from CloudWatch Logs".to_owned());
    }
    match (trials.attempts().next(), trials.logs.values().find_map(|log| log.as_ref().err())) {
        (None, _) => obstacles::of_trials(case),
        (_, Some(error)) if remedy::is_refusal(error) => failed(error, remedy::READ_LOGS),
        (_, Some(error)) => waits(PROMPTLY, error, remedy::READ_LOGS),
        (Some(attempt), None) => no_log(&attempt.worker),
    }
}

fn no_log(worker: &str) -> Verdict {
    waits(PROMPTLY, format!("{worker} was given the trial, and no line of its log has come"), remedy::no_log(worker))
}

fn outcome(case: Case) -> Verdict {
    let Case { scene, trials, subject } = case;
    let succeeded = trials.first.as_ref().filter(|first| matches!(first.state, TrialState::Succeeded(_)));
    let Some(attempt) = succeeded.and_then(|first| first.attempts.last()) else { return obstacles::of_trials(case) };
    let name = &attempt.worker;
    let Some(output) = &trials.output else {
        return failed(format!("the trial succeeded on {name}, but its output is lost"), remedy::read_agent_log(name));
    };
    // The machine that ran it need not be the one that it first waited for.
    if let Some(machine) = scene.worker(name).filter(|_| subject.settings.kind().has_group())
        && let verdict @ Verdict::Failed(_) = gpus(case, machine)
    {
        return verdict;
    }
    if trials.is_unsent {
        return waits(BY_SCHEDULE, "the trial succeeded, and the notifier has not taken its event", remedy::NOTIFIER);
    }
    let given = match output.devices.split(',').filter(|device| !device.is_empty()).count() {
        0 => "no GPU".to_owned(),
        devices => count(devices, "GPU"),
    };
    let listed = Some(output.cards.replace(';', ", ")).filter(|cards| !cards.is_empty());
    let listed = listed.map(|cards| format!("; nvidia-smi shows it {cards}")).unwrap_or_default();
    Verdict::Passed(format!("succeeded on {name} with {given}{listed}"))
}

fn cancelled(case: Case) -> Verdict {
    let Case { subject, trials, .. } = case;
    let ran = trials.second.as_ref().and_then(|second| Some((second, &second.attempts.last()?.worker)));
    let Some((second, worker)) = ran else { return obstacles::of_trials(case) };
    match second.state {
        TrialState::Cancelled(_) if subject.is_cancel_sent => {
            Verdict::Passed(format!("{worker} stopped a second trial while it ran"))
        }
        TrialState::Running if !subject.is_cancel_sent => no_log(worker),
        TrialState::Running if second.cancel.is_none() => {
            waits(PROMPTLY, "the cancel is on the trial queue, and intake has not recorded it", remedy::INTAKE)
        }
        TrialState::Running => {
            waits(BY_SCHEDULE, format!("{worker} has not stopped the trial"), remedy::read_agent_log(worker))
        }
        _ => obstacles::of_trials(case),
    }
}

fn gone(case: Case) -> Verdict {
    match case.used_machines().next() {
        None => Verdict::Passed("AWS confirmed its end".to_owned()),
        Some(machine) if machine.state.is_live() => {
            waits(BY_SCHEDULE, format!("the scaler has not released {}", machine.name), remedy::SCALER)
        }
        Some(machine) => {
            let cause = format!("{} was released, and AWS has not ended it", machine.name);
            waits(TO_END_A_MACHINE, cause, remedy::LINGERS)
        }
    }
}

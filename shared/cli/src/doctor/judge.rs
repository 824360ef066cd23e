//! From evidence to findings. Each check says either what is wrong and how to mend it, or that all is well.

use std::collections::BTreeMap;
use std::time::Duration;

use spillway_control::view::{self, SCALER_OVERDUE};
use spillway_engine::config::Pool;
use spillway_engine::config::review::warnings;
use spillway_engine::names;
use spillway_engine::text::count;
use spillway_engine::time::{MINUTE, Time, show};
use spillway_engine::worker::{Standing, Worker};
use spillway_fleet::Inspection;

use super::{Evidence, Finding, Function, quota, rules};

const VERSION: &str = env!("CARGO_PKG_VERSION");
/// The functions that a queue or the table's stream triggers. The others have only EventBridge rules.
const TRIGGERED: [&str; 3] = ["intake", "scaler", "notifier"];
pub(super) const RECREATE: &str = "run `spillway destroy`, which keeps the table, and then `spillway deploy`";
const OUTBOX_OVERDUE: Duration = MINUTE.saturating_mul(5);
const MACHINE_OVERDUE: Duration = MINUTE.saturating_mul(15);

pub(super) fn judge(evidence: &Evidence, now: Time) -> Vec<Finding> {
    let checks = [
        ("quota", quota::judge(evidence), "the vCPU quotas cover max_workers"),
        ("groups", groups(evidence), "each launches protected, and nothing else scales it"),
        ("pools", pools(evidence, now), "none is paused or backing off"),
        ("triggers", triggers(evidence), "each function exists, and its triggers are enabled"),
        ("scaler", scaler(evidence, now), "it has run lately"),
        ("dead letters", dead_letters(evidence), "there are none"),
        ("events", events(evidence, now), "none is held up"),
        ("workers", workers(evidence, now), "none is silent, stuck or off in its clock"),
        ("versions", versions(evidence), "this program, the scaler and the agents agree"),
        ("config", config(evidence), "nothing in it looks doubtful"),
    ];
    let or_well = |(check, findings, well): (_, Vec<Finding>, &str)| match findings.is_empty() {
        true => vec![Finding { check, state: "ok", finding: well.to_owned(), mend: None }],
        false => findings,
    };
    checks.into_iter().flat_map(or_well).collect()
}

fn groups(evidence: &Evidence) -> Vec<Finding> {
    let inspections = match &evidence.groups {
        Ok(inspections) => inspections,
        Err(cause) => return vec![Finding::unknown("groups", "the Auto Scaling groups", cause)],
    };
    let mut findings = Vec::new();
    for (name, pool) in evidence.snapshot.config.pools.iter().filter(|(_, pool)| !pool.base) {
        let mut own = inspections.iter().filter(|inspection| inspection.group.pool == *name).peekable();
        if own.peek().is_none() {
            findings.push(Finding::problem(
                "groups",
                format!("pool {name} has no Auto Scaling group"),
                "run `spillway deploy`",
            ));
        }
        findings.extend(own.flat_map(|inspection| group(pool, inspection)));
    }
    findings
}

fn group(pool: &Pool, inspection: &Inspection) -> Vec<Finding> {
    let group = &inspection.group;
    let aws = |verb: &str, rest: &str| {
        format!("run `aws autoscaling {verb} --auto-scaling-group-name {} {rest}`", group.name)
    };
    let mut findings = Vec::new();
    let mut problem = |what: &str, mend: &str| {
        findings.push(Finding::problem(
            "groups",
            format!("the group {} of pool {} {what}", group.name, group.pool),
            mend,
        ));
    };
    if !inspection.launches_protected {
        let mend = aws("update-auto-scaling-group", "--new-instances-protected-from-scale-in");
        problem("does not launch its machines protected from scale-in", &mend);
    }
    for policy in &inspection.scaling_policies {
        let what = format!("has the scaling policy {policy}, which fights the scaler over the desired capacity");
        problem(&what, &aws("delete-policy", &format!("--policy-name {policy}")));
    }
    for action in &inspection.scheduled_actions {
        let mend = aws("delete-scheduled-action", &format!("--scheduled-action-name {action}"));
        problem(
            &format!("has the scheduled action {action}"),
            &format!("give the pool a schedule instead, and {mend}"),
        );
    }
    if inspection.ecs_managed {
        let what = "belongs to an ECS capacity provider, whose managed protection takes protection off busy machines";
        problem(what, "delete the capacity provider, and the group's AmazonECSManaged tag");
    }
    if inspection.weighted {
        problem("counts its capacity in weights, vCPUs or memory", "take the weights off, so that it counts machines");
    }
    for process in ["Launch", "Terminate"] {
        if group.suspension(process).is_some_and(|suspension| !suspension.by_aws) {
            let mend = aws("resume-processes", &format!("--scaling-processes {process}"));
            problem(&format!("has its {process} process suspended"), &mend);
        }
    }
    if let Some(wanted) = pool.max_workers.filter(|wanted| *wanted > group.max) {
        let raise = aws("update-auto-scaling-group", &format!("--max-size {wanted}"));
        let mend = if pool.group.is_some() { &raise } else { "run `spillway deploy`" };
        problem(&format!("has a maximum size of {}, below max_workers = {wanted}", group.max), mend);
    }
    if group.min > pool.min_workers {
        let finding =
            format!("the group {} has a minimum size of {}, so those machines never go", group.name, group.min);
        findings.push(Finding::warning("groups", finding, aws("update-auto-scaling-group", "--min-size 0")));
    }
    findings
}

/// A pool that a person has paused or drained is as they want it, so that is only a reminder.
fn pools(evidence: &Evidence, now: Time) -> Vec<Finding> {
    let snapshot = &evidence.snapshot;
    let finding = |pool: view::PoolView| {
        let (reason, resume) = (pool.reason?, format!("`spillway pool resume {}`", pool.name));
        let trouble = snapshot.group_of(&pool.name, now).and_then(|group| group.trouble.as_ref());
        match (pool.state, trouble) {
            ("paused", Some(trouble)) if trouble.lasting => {
                Some(Finding::problem("pools", reason, format!("remove that cause, then run {resume}")))
            }
            ("paused", Some(_)) => {
                let mend = format!("it resumes by itself once that cause has passed; {resume} tries at once");
                Some(Finding::problem("pools", reason, mend))
            }
            ("backing_off", _) => Some(Finding::warning("pools", reason, "remove that cause, unless it passes")),
            ("paused" | "draining", _) => {
                Some(Finding::warning("pools", reason, format!("when it is wanted again, run {resume}")))
            }
            _ => None,
        }
    };
    view::pools(snapshot, now).into_iter().filter_map(finding).collect()
}

fn triggers(evidence: &Evidence) -> Vec<Finding> {
    let finding = |(short_name, answer): &(&str, super::Answer<Function>)| {
        let name = names::function(&evidence.snapshot.config.name, short_name);
        let problem =
            |what: &str, mend: &str| Some(Finding::problem("triggers", format!("the function {name} {what}"), mend));
        let function = match answer {
            Ok(function) => function,
            Err(cause) => return Some(Finding::unknown("triggers", &format!("the function {name}"), cause)),
        };
        let is_enabled =
            |(_, state): &(String, String)| ["Enabled", "Enabling", "Creating", "Updating"].contains(&&**state);
        match function.triggers.first() {
            _ if !function.exists => {
                problem("does not exist", &format!("run `spillway deploy`; if that finds no change, {RECREATE}"))
            }
            _ if function.reserved_concurrency == Some(0) => problem(
                "has a reserved concurrency of 0, so it never runs",
                &format!("run `aws lambda delete-function-concurrency --function-name {name}`"),
            ),
            _ if !TRIGGERED.contains(short_name) || function.triggers.iter().any(is_enabled) => None,
            Some((id, _)) => problem(
                "has its trigger disabled",
                &format!("run `aws lambda update-event-source-mapping --uuid {id} --enabled`"),
            ),
            None => problem("has no trigger", RECREATE),
        }
    };
    evidence.functions.iter().filter_map(finding).chain(rules::judge(evidence)).collect()
}

fn scaler(evidence: &Evidence, now: Time) -> Vec<Finding> {
    let snapshot = &evidence.snapshot;
    let has_run = snapshot.watch.at > Time::default();
    let silence = now.since(if has_run { snapshot.watch.at } else { snapshot.config_pushed_at });
    if silence < SCALER_OVERDUE {
        return Vec::new();
    }
    let function = names::function(&snapshot.config.name, "scaler");
    let finding = format!("it should run each minute, and has not for {}", show(silence));
    vec![Finding::problem(
        "scaler",
        finding,
        format!("mend any trigger named above, or find the cause with `aws logs tail /aws/lambda/{function}`"),
    )]
}

fn dead_letters(evidence: &Evidence) -> Vec<Finding> {
    let log = format!("aws logs tail /aws/lambda/{}", names::function(&evidence.snapshot.config.name, "intake"));
    match &evidence.dead_letters {
        Ok(0) => Vec::new(),
        Ok(letters) => vec![Finding::problem(
            "dead letters",
            format!("{} could not be recorded, and may be trials or cancels", count(*letters, "message")),
            format!("find the cause with `{log}`, mend it, and run `spillway redrive`"),
        )],
        Err(cause) => vec![Finding::unknown("dead letters", "the dead-letter queue", cause)],
    }
}

fn events(evidence: &Evidence, now: Time) -> Vec<Finding> {
    let log = format!("aws logs tail /aws/lambda/{}", names::function(&evidence.snapshot.config.name, "notifier"));
    match &evidence.oldest_unsent {
        Ok(Some(at)) if now.since(*at) >= OUTBOX_OVERDUE => vec![Finding::problem(
            "events",
            format!("an event has waited {} to be sent; none is lost", show(now.since(*at))),
            format!("find the cause with `{log}`"),
        )],
        Ok(_) => Vec::new(),
        Err(cause) => vec![Finding::unknown("events", "the events that wait to be sent", cause)],
    }
}

fn workers(evidence: &Evidence, now: Time) -> Vec<Finding> {
    let finding = |worker: &Worker| {
        let name = &worker.name;
        let skew = evidence.snapshot.status(worker).and_then(|status| status.clock_skew_secs);
        match (&worker.standing, skew) {
            (Standing::Fenced(fence), _) if now.since(fence.at) >= MACHINE_OVERDUE => Some(Finding::problem(
                "workers",
                format!("the machine {name} was released {} ago and is still there", show(now.since(fence.at))),
                format!(
                    "look for a lifecycle hook on its group, or run `aws ec2 terminate-instances --instance-ids {name}`"
                ),
            )),
            (Standing::Silent, _) => Some(Finding::warning(
                "workers",
                format!("{name} has missed heartbeats"),
                "look at its agent and its network",
            )),
            (Standing::Inherited, _) => Some(Finding::warning(
                "workers",
                format!("{name} was in its group before the adoption, and takes no trials"),
                format!("start an agent on it, or end it with `spillway worker drain {name}`"),
            )),
            (standing, Some(skew)) if standing.is_live() => {
                Some(Finding::warning("workers", format!("the clock of {name} is {skew:+}s off"), "turn on NTP there"))
            }
            _ => None,
        }
    };
    evidence.snapshot.all_workers().filter_map(finding).collect()
}

fn versions(evidence: &Evidence) -> Vec<Finding> {
    let snapshot = &evidence.snapshot;
    let scaler = Some(snapshot.watch.version.as_str()).filter(|version| !version.is_empty()).unwrap_or(VERSION);
    let mut findings = Vec::new();
    if scaler != VERSION {
        let finding = format!("this program is version {VERSION}, and the scaler is {scaler}");
        findings.push(Finding::warning("versions", finding, "run `spillway deploy` from the newer one, and use that"));
    }
    let mut others: BTreeMap<&str, Vec<&str>> = BTreeMap::new();
    for worker in snapshot.all_workers().filter(|worker| worker.standing.is_live()) {
        if let Some(status) = snapshot.status(worker).filter(|status| status.agent_version != scaler) {
            others.entry(&status.agent_version).or_default().push(&worker.name);
        }
    }
    findings.extend(others.into_iter().map(|(version, names)| {
        let finding = format!(
            "the scaler is {scaler}, and the agent is {version} on {}, such as {}",
            count(names.len(), "worker"),
            names[0]
        );
        let mend =
            "install the new agent on base workers; after `spillway deploy`, machines are replaced as they fall idle";
        Finding::warning("versions", finding, mend)
    }));
    findings
}

fn config(evidence: &Evidence) -> Vec<Finding> {
    let snapshot = &evidence.snapshot;
    let doubt =
        |warning| Finding::warning("config", warning, "unless that is meant, change it and run `spillway config push`");
    let mut findings: Vec<Finding> = warnings(&snapshot.config, &snapshot.types).into_iter().map(doubt).collect();
    if evidence.file.as_ref().is_some_and(|file| file != snapshot.config.source()) {
        let mend = "see how with `spillway config push --dry-run`";
        findings.push(Finding::warning("config", "the file differs from the config that is in force", mend));
    }
    findings
}

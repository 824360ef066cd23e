//! A sound deployment, spoilt in one way at a time.

use spillway_engine::config::Config;
use spillway_engine::group::{Group, Suspension};
use spillway_engine::mailbox::Status;
use spillway_engine::needs::Hardware;
use spillway_engine::state::{GroupState, PushedConfig, Trouble, TypeFacts};
use spillway_engine::table::Versioned;
use spillway_engine::time::{HOUR, MINUTE};
use spillway_engine::worker::{Parting, Standing, Worker};

use super::rules::{Kind, Rule};
use super::*;

const NOW: Time = Time(1_800_000_000_000);
const G_ON_DEMAND: &str = "L-DB2E81BA";
const CONFIG: &str =
    "name = \"lab\"\n[tasks.t]\ncommand = [\"t\"]\n[pools.gpu]\ninstance_types = [\"g5.2xlarge\"]\nmax_workers = 5\n";

fn stored<T>(value: T) -> Versioned<T> {
    Versioned { version: 1, value }
}

fn sound() -> Evidence {
    let mut snapshot = Snapshot::new(PushedConfig { config: Config::parse(CONFIG).unwrap(), pushed_at: NOW - HOUR });
    let (instance_type, hardware) = ("g5.2xlarge".to_owned(), Some(Hardware { cpus: 8, ..Hardware::default() }));
    snapshot.types.insert(instance_type.clone(), TypeFacts { instance_type, hardware, checked_at: NOW });
    snapshot.group_states.insert("g".into(), stored(GroupState { pool: "gpu".into(), ..GroupState::default() }));
    snapshot.watch.at = NOW - MINUTE * 2;
    let worker = Worker { name: "w".into(), mailbox: "w".into(), pool: "gpu".into(), ..Worker::default() };
    snapshot.workers.insert("w".into(), stored(worker));
    let group = Group { name: "g".into(), pool: "gpu".into(), max: 5, ..Group::default() };
    let function = Function { exists: true, triggers: vec![("u1".into(), "Enabled".into())], ..Function::default() };
    let rule = |name: &str, kind| Rule { name: name.into(), kind, enabled: true };
    let run_by = |rules: &[Rule]| Ok(Function { rules: Some(Ok(rules.to_vec())), ..function.clone() });
    let rules = [rule("minute", Kind::Schedule), rule("news", Kind::MachineEvents)];
    Evidence {
        snapshot,
        file: Some(CONFIG.to_owned()),
        quotas: [(G_ON_DEMAND, Ok(40.0))].into(),
        groups: Ok(vec![Inspection { group, launches_protected: true, ..Inspection::default() }]),
        functions: vec![
            ("intake", Ok(function.clone())),
            ("scaler", run_by(&rules[..1])),
            ("lifecycle", run_by(&rules)),
        ],
        dead_letters: Ok(0),
        oldest_unsent: Ok(Some(NOW - MINUTE)),
    }
}

fn unsound(evidence: &Evidence) -> Vec<String> {
    judge::judge(evidence, NOW).iter().filter(|finding| finding.state != "ok").map(describe).collect()
}

/// The one finding has this state, and it or its advice has these words.
#[track_caller]
fn check(spoil: impl FnOnce(&mut Evidence), state: &str, words: &str) {
    let mut evidence = sound();
    spoil(&mut evidence);
    let findings = unsound(&evidence);
    assert!(findings.len() == 1 && findings[0].contains(state) && findings[0].contains(words), "{findings:#?}");
}

fn group(evidence: &mut Evidence) -> &mut Inspection {
    &mut evidence.groups.as_mut().unwrap()[0]
}

fn intake(evidence: &mut Evidence) -> &mut Function {
    evidence.functions[0].1.as_mut().unwrap()
}

#[test]
fn a_sound_deployment_has_no_finding() {
    assert_eq!(unsound(&sound()), [""; 0]);
}

#[test]
fn a_quota_must_cover_max_workers() {
    check(|e| e.quotas = [(G_ON_DEMAND, Ok(0.0))].into(), "problem", "no machine of pool gpu can start");
    check(|e| e.quotas = [(G_ON_DEMAND, Ok(39.0))].into(), "problem", "--quota-code L-DB2E81BA --desired-value 40");
    check(|e| e.quotas = [(G_ON_DEMAND, Err("AccessDenied".into()))].into(), "unknown", "AccessDenied");
}

#[test]
fn pools_share_a_quota_up_to_the_cap_over_all_of_them() {
    let pool =
        |name, spot| format!("[pools.{name}]\ninstance_types = [\"g5.2xlarge\"]\nmax_workers = 5\nspot = {spot}\n");
    let mut evidence = sound();
    let config = format!("max_workers = 7\n{CONFIG}{}{}", pool("more", false), pool("cheap", true));
    evidence.snapshot.config = Config::parse(&config).unwrap();
    evidence.quotas.insert("L-3819A6DF", Ok(40.0));
    let findings = quota::judge(&evidence);
    assert!(findings.len() == 1 && findings[0].finding.ends_with("pool gpu, more comes to 56"), "{findings:?}");
}

#[test]
fn a_group_must_be_left_to_the_scaler() {
    check(|e| group(e).launches_protected = false, "problem", "--new-instances-protected-from-scale-in");
    check(|e| group(e).scaling_policies.push("cpu".into()), "problem", "delete-policy --auto-scaling-group-name g");
    check(|e| group(e).scheduled_actions.push("night".into()), "problem", "--scheduled-action-name night");
    check(|e| group(e).ecs_managed = true, "problem", "ECS");
    check(|e| group(e).weighted = true, "problem", "weights");
    check(|e| group(e).group.max = 4, "problem", "spillway deploy");
    check(|e| group(e).group.min = 1, "warning", "--min-size 0");
    let suspension = Suspension { process: "Terminate".into(), by_aws: false };
    check(|e| group(e).group.suspended.push(suspension), "problem", "--scaling-processes Terminate");
    check(|e| e.groups = Ok(Vec::new()), "problem", "pool gpu has no Auto Scaling group");
}

#[test]
fn what_stops_the_functions_is_found() {
    check(|e| intake(e).triggers[0].1 = "Disabled".into(), "problem", "--uuid u1 --enabled");
    check(|e| intake(e).triggers.clear(), "problem", "has no trigger");
    check(|e| intake(e).reserved_concurrency = Some(0), "problem", "delete-function-concurrency");
    check(|e| intake(e).exists = false, "problem", "spillway-lab-intake does not exist");
    check(|e| e.snapshot.watch.at = NOW - MINUTE * 3, "problem", "has not for 3m");
    check(|e| e.dead_letters = Ok(3), "problem", "spillway redrive");
    check(|e| e.oldest_unsent = Ok(Some(NOW - HOUR)), "problem", "an event has waited 1h");
}

#[test]
fn a_rule_that_is_disabled_or_gone_is_named_once() {
    fn rules(evidence: &mut Evidence) -> impl Iterator<Item = &mut Answer<Vec<Rule>>> {
        evidence.functions.iter_mut().flat_map(|(_, function)| &mut function.as_mut().unwrap().rules)
    }
    let disable = |evidence: &mut Evidence, name| {
        rules(evidence).flatten().flatten().for_each(|rule| rule.enabled = rule.name != name);
    };
    check(|e| disable(e, "minute"), "problem", "aws events enable-rule --name minute");
    check(|e| disable(e, "news"), "problem", "aws events enable-rule --name news");
    check(|e| *rules(e).next().unwrap() = Ok(Vec::new()), "problem", "does not run the function spillway-lab-scaler");
    check(|e| rules(e).for_each(|rules| *rules = Err("AccessDenied".into())), "unknown", "AccessDenied");
}

#[test]
fn what_the_table_shows_is_found() {
    for (cause, lasting, words) in [("no such AMI", true, "no such AMI"), ("no capacity", false, "resumes by itself")] {
        let trouble = Trouble { failures: 3, cause: cause.into(), lasting, ..Trouble::default() };
        check(|e| e.snapshot.group_states.get_mut("g").unwrap().value.trouble = Some(trouble), "problem", words);
    }
    let fenced = Standing::Fenced(Parting { at: NOW - HOUR, reason: String::new(), dud: None });
    check(|e| e.snapshot.workers.get_mut("w").unwrap().value.standing = fenced, "problem", "is still there");
    check(|e| e.snapshot.watch.version = "0.0.9".into(), "warning", "the scaler is 0.0.9");
    let status = Status { agent_version: "0.0.9".into(), ..Status::default() };
    check(|e| e.snapshot.statuses = [("w".to_owned(), stored(status))].into(), "warning", "0.0.9 on 1 worker");
    check(|e| e.file = Some(format!("{CONFIG}slots = 2")), "warning", "the file differs");
}

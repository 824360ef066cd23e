//! Commands that stay up between trials.

use serde_json::{Value, json};
use spillway_engine::basics::json::Json;
use spillway_engine::model::mailbox::{AttemptSpec, Condition, Ending, WorkerSetup};

use crate::rig::{Rig, assert_says, is_alive, wait_for};

/// Runs the first of a trial's `args` as Python, then answers with its own process id and the trial.
const SERVER: &str = r#"
import json, os, sys, time
print("loading {the model}")
for line in sys.stdin:
    trial = json.loads(line)
    say = lambda **fields: print(json.dumps({"id": trial["id"], **fields}))
    answer = {"output": {"pid": str(os.getpid()), "trial": trial}}
    exec("".join(trial["args"][:1]))
    say(**answer)
"#;

fn spec(rig: &Rig, python: &str) -> AttemptSpec {
    let task = json!({"command": ["python3", "-c", SERVER], "resident": true, "kill_grace": "1s"});
    AttemptSpec { args: vec![python.to_owned()], ..rig.spec(task) }
}

#[track_caller]
fn answer(rig: &mut Rig, spec: AttemptSpec) -> Value {
    let attempt = rig.start(spec);
    assert_eq!(rig.ending(&attempt), Ending::Exited(0), "{:?}", rig.report(&attempt));
    serde_json::from_str(&rig.output(&attempt).unwrap()).unwrap()
}

#[track_caller]
fn pid(rig: &mut Rig, adjust: impl FnOnce(&mut AttemptSpec)) -> String {
    let mut spec = spec(rig, "");
    adjust(&mut spec);
    answer(rig, spec)["pid"].as_str().unwrap().to_owned()
}

#[test]
fn one_process_takes_trial_after_trial_each_with_its_own_log_and_scratch() {
    let mut rig = Rig::ready();
    let python = "open(trial['scratch'] + '/x', 'x'); print('working on', trial['id'], file=sys.stderr)";
    let specs = [
        spec(&rig, python),
        AttemptSpec { input: Json::parse("{\r\n\"a\": \"b\\n\"\n}").unwrap(), ..spec(&rig, python) },
    ];
    let [first, second] = specs.clone().map(|spec| answer(&mut rig, spec));
    assert_eq!(first["pid"], second["pid"]);
    assert_eq!((&second["trial"]["id"], &second["trial"]["input"]), (&json!("t-2"), &json!({"a": "b\n"})));
    assert!(!std::fs::exists(second["trial"]["scratch"].as_str().unwrap()).unwrap());
    assert_says(rig.log(&specs[0].attempt), &["loading {the model}", "working on t-1"]);
    assert_eq!(rig.log(&specs[1].attempt), ["working on t-2"]);
}

#[test]
fn an_arrays_members_share_a_process_and_get_their_index_in_their_line() {
    let mut rig = Rig::ready();
    let [first, second] = ["0", "7"].map(|index| {
        let mut member = spec(&rig, "assert 'SPILLWAY_INDEX' not in os.environ");
        member.task.env.insert("SPILLWAY_INDEX".into(), index.into());
        answer(&mut rig, member)
    });
    assert_eq!((&first["pid"], &second["trial"]["index"]), (&second["pid"], &json!(7)));
}

#[test]
fn the_largest_input_and_output_fit() {
    let mut rig = Rig::ready();
    let input = Json::parse(&format!("\"{}\"", "x".repeat(256 * 1024 - 2))).unwrap();
    let largest = AttemptSpec { input, ..spec(&rig, "answer = {'output': trial['input'][:65534]}") };
    assert_eq!(answer(&mut rig, largest).as_str().unwrap().len(), 65_534);
}

#[test]
fn an_error_fails_the_trial_and_keeps_the_process() {
    let mut rig = Rig::ready();
    let before = pid(&mut rig, |_| {});
    let attempt = rig.start(spec(&rig, "answer = {'error': 'no such video'}"));
    assert_eq!(rig.ending(&attempt), Ending::Exited(1));
    assert_eq!(rig.report(&attempt).stderr_tail.as_deref(), Some("no such video"));
    assert_eq!(pid(&mut rig, |_| {}), before);
}

#[test]
fn a_cancel_ends_the_process_and_the_next_trial_gets_a_new_one() {
    let mut rig = Rig::ready();
    let before = pid(&mut rig, |_| {});
    let attempt = rig.start(spec(&rig, "say(progress=0.5, message='half'); time.sleep(600)"));
    assert_eq!(wait_for("progress", || rig.report(&attempt).progress).fraction, Some(0.5));
    rig.stop(&attempt);
    assert_eq!(rig.ending(&attempt), Ending::Stopped);
    assert!(!is_alive(&before));
    assert_ne!(pid(&mut rig, |_| {}), before);
}

#[test]
fn a_broken_answer_fails_the_trial_at_once() {
    let mut rig = Rig::ready();
    for (python, words) in [
        ("answer = {'result': 1}", ["BadOutput", "unknown field `result`"]),
        ("answer = {'output': float('nan')}", ["BadOutput", "holds NaN"]),
        ("answer = {'output': json.loads('[' * 300 + ']' * 300)}", ["BadOutput", "past a limit"]),
        ("answer = {'output': 'x' * 65535}", ["BadOutput", "larger than 64 KiB"]),
        ("answer = {'output': 'x' * 5000000}", ["BadOutput", "larger than 64 KiB"]),
        ("sys.exit(0)", ["BadOutput", "without an answer"]),
        ("sys.exit(5)", ["Exited", "5"]),
    ] {
        assert_says(rig.run(spec(&rig, python)), &words);
    }
}

#[test]
fn a_process_that_died_while_waiting_fails_no_trial() {
    let mut rig = Rig::ready();
    let last = spec(&rig, "say(output=os.getppid()); sys.exit(1)");
    let keeper = answer(&mut rig, last).to_string();
    wait_for("the keeper to end", || (!is_alive(&keeper)).then_some(()));
    pid(&mut rig, |_| {});
}

#[test]
fn a_waiting_process_yields_to_another_tenant_another_task_a_new_setup_and_the_agents_exit() {
    let mut rig = Rig::ready();
    let first = pid(&mut rig, |_| {});
    let second = pid(&mut rig, |spec| spec.tenant = "lab-b".into());
    assert!(!is_alive(&first) && is_alive(&second));
    assert_eq!(rig.run(rig.shell(&format!("! kill -0 {second}"))), Ending::Exited(0));

    let third = pid(&mut rig, |_| {});
    assert_eq!(rig.prepare(WorkerSetup::default()), Condition::Ready);
    assert!(!is_alive(&third));
    let fourth = pid(&mut rig, |_| {});
    rig.close();
    assert!(!is_alive(&fourth));
}

#[test]
fn a_process_that_retires_itself_fails_no_trial() {
    let mut rig = Rig::ready();
    let last = spec(&rig, "say(output=1); sys.stdin.readline(); sys.exit(0)");
    answer(&mut rig, last);
    pid(&mut rig, |_| {});
}

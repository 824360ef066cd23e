//! A trial's life on a single worker: order, cancels, time limits, retries and batches.

use std::fs;

use serde_json::{Value, json};
use spillway_control::cloud::{Clock, SystemClock};
use spillway_tests::{Output, Stack, is_running, wait_for, wait_until};

use crate::support::{HOLD, User, assert_says, column, reason};

const CONFIG: &str = r#"
name = "trials"

[tasks.echo]
command = ["sh", "-c", 'printf "{\"input\": %s, \"arg\": \"%s\"}" "$(cat "$SPILLWAY_INPUT")" "$1" > "$SPILLWAY_OUTPUT"', "sh"]
accepts_args = true

[tasks.stubborn]
command = ["sh", "-c", '''
trap 'touch $DIR/terminated' TERM
echo $$ > $DIR/pid-$SPILLWAY_TRIAL_ID
echo $SPILLWAY_TRIAL_ID >> $DIR/starts
while :; do sleep 0.2; done
''']
kill_grace = "2s"

[tasks.flaky]
command = ["sh", "-c", 'echo "try $SPILLWAY_ATTEMPT" >&2; [ $SPILLWAY_ATTEMPT -ge $1 ] || [ -e $DIR/mended ] || exit 7', "sh"]
accepts_args = true
retries = 1

[pools.gpu]
instance_types = ["g5.2xlarge"]
max_workers = 1
idle_timeout = "10m"

[tasks.hold]
"#;

#[test]
fn order_and_cancels() {
    let stack = Stack::start(&format!("{CONFIG}{HOLD}"));
    higher_priorities_go_first(&stack);
    a_cancel_may_come_before_its_submit(&stack);
    a_cancel_takes_a_trial_out_of_the_queue_or_ends_its_processes(&stack);
    a_cancel_after_the_end_changes_nothing(&stack);
    a_batch_is_cancelled_whole_and_for_good(&stack);
    trials_run_in_the_order_of_sending(&stack);
}

#[test]
fn outcomes_and_retries() {
    let stack = Stack::start(&format!("{CONFIG}{HOLD}"));
    submit_waits_for_the_output_and_leaves_the_events_alone(&stack);
    a_trial_ends_at_its_timeout(&stack);
    a_failed_command_gets_its_retries(&stack);
    the_failures_of_a_batch_run_again_under_linked_ids(&stack);
    a_cancelled_batch_follows_its_retries(&stack);
    a_story_has_one_live_retry_at_most(&stack);
}

fn higher_priorities_go_first(stack: &Stack) {
    stack.run("submit hold --id first");
    stack.started("first");
    for (id, priority) in [("low", -1), ("plain", 0), ("high", 5), ("later", 0)] {
        assert_eq!(stack.run(&format!("submit hold --id {id} --priority {priority}")), format!("{id}\n"));
        stack.let_go(id);
    }
    let shown = stack.shown_as("later", "max_workers");
    assert_eq!((&shown["state"], reason(&shown)), (&json!("waiting"), "pool gpu is at max_workers = 1"));
    assert!(shown["queue"]["place"] == 3 && shown["queue"]["estimated_start"].is_string(), "{shown}");
    let status = stack.json("status");
    assert_eq!([&status["waiting"], &status["running"], &status["desired_capacity"]], [4, 1, 1]);
    wait_until("the progress to show", || stack.run("show first").contains("40% holding"));
    stack.fails(5, "wait first --timeout 1s");

    stack.let_go("first");
    stack.run("wait first low plain high later");
    assert_eq!(stack.starts(), ["first", "high", "plain", "later", "low"]);
}

fn a_cancel_may_come_before_its_submit(stack: &Stack) {
    stack.send(json!({"action": "cancel", "id": "early", "by": "web", "reason": "wrong camera"}));
    let shown = stack.shown_as("early", "cancelled");
    assert_eq!((&shown["state"], &shown["cancel"]["by"]), (&json!("cancelled"), &json!("web")));
    stack.fails(4, "submit hold --id early --wait");
    let outcome = stack.outcome("early");
    assert_eq!((reason(&outcome), &outcome["attempt"]), ("cancelled by web: wrong camera", &Value::Null));
}

fn a_cancel_takes_a_trial_out_of_the_queue_or_ends_its_processes(stack: &Stack) {
    stack.run("submit stubborn --id running");
    let pid = stack.started("running");
    stack.run("submit hold --id waiting");
    assert_eq!(stack.json("cancel waiting")["state"], "cancelled");

    assert_eq!(stack.json("cancel running --wait --by me")["reason"], "cancelled by me");
    assert!(stack.path("terminated").exists(), "SIGTERM comes first");
    assert!(!is_running(pid), "SIGKILL follows");
    assert_eq!(["running", "waiting"].map(|id| stack.outcome(id)["state"].clone()), ["cancelled"; 2]);
    assert!(!stack.starts().iter().any(|id| id == "waiting" || id == "early"));
}

fn a_cancel_after_the_end_changes_nothing(stack: &Stack) {
    let before = stack.json("show first");
    assert_says(&stack.run("cancel first"), "had already succeeded");
    // Intake takes messages about one id in their order, and this one's rejection can be waited for.
    stack.send_all([json!({"action": "cancel", "id": "first"}), json!({"id": "first", "task": "echo"})]);
    stack.event("the rejection", |event| event["refers_to"] == "first");
    assert_eq!(stack.json("show first"), before);
}

fn a_batch_is_cancelled_whole_and_for_good(stack: &Stack) {
    stack.let_go("b0");
    stack.run("submit hold --id b0 --batch b --wait");
    fs::write(stack.path("b.jsonl"), (1..=12).map(|n| format!("{{\"id\": \"b{n}\"}}\n")).collect::<String>()).unwrap();
    stack.run("submit b.jsonl --task hold --batch b");
    let running = wait_for("one to run", || column(&stack.json("list --batch b --state running"), "id").pop());
    let pid = stack.started(&running);
    stack.run("submit echo --id bystander");

    stack.run("cancel --batch b --wait");
    assert!(!is_running(pid));
    stack.run("submit hold --id b13 --batch b");
    let ended: Value = serde_json::from_str(&stack.fails(4, "wait --batch b --json").stdout).unwrap();
    assert_eq!(column(&ended, "state"), [vec!["succeeded"], vec!["cancelled"; 13]].concat());
    assert_eq!(stack.outcome("bystander")["state"], "succeeded");
}

fn trials_run_in_the_order_of_sending(stack: &Stack) {
    stack.let_all_go();
    let ran_last = |ids: &[String]| {
        stack.run(&format!("wait {}", ids.join(" ")));
        assert_eq!(stack.starts()[stack.starts().len() - ids.len()..], *ids);
    };
    let descending = |prefix: &str, count: usize| Vec::from_iter((0..count).rev().map(|n| format!("{prefix}{n:02}")));
    let submit = |id: &String| json!({"id": id, "task": "hold"}).to_string();
    let (batch, file) = (descending("m", 10), descending("f", 22));
    fs::write(stack.path("order.jsonl"), Vec::from_iter(file.iter().map(submit)).join("\n")).unwrap();
    stack.run("submit order.jsonl");
    ran_last(&file);

    // SQS may split a batch, so this one goes to intake as it is, with one millisecond for all.
    let sent = SystemClock.now().0.to_string();
    let record = |id| json!({"messageId": id, "body": submit(id), "attributes": {"SentTimestamp": sent}});
    stack.invoke("intake", &json!({"Records": Vec::from_iter(batch.iter().map(record))}));
    ran_last(&batch);

    // These wait, so their dates show the order, also past the first calls, which are made one by one.
    let long = descending("w", 160);
    fs::write(stack.path("order.jsonl"), Vec::from_iter(long.iter().map(submit)).join("\n")).unwrap();
    stack.run("tenant set away --suspend");
    stack.run("submit order.jsonl --tenant away");
    let listed = wait_for("all to be listed", || {
        Some(column(&stack.json("list --tenant away"), "id")).filter(|ids| ids.len() == long.len())
    });
    assert_eq!(Vec::from_iter(listed.into_iter().rev()), long);
}

fn submit_waits_for_the_output_and_leaves_the_events_alone(stack: &Stack) {
    let input = r#"{"z":1.10,"big":12345678901234567890123}"#;
    let printed = stack.cli(&["submit", "echo", "--input", input, "--wait", "--json", "--", "$HOME; id"]);
    assert_says(&printed, &format!(r#""output": {{"input": {input}, "arg": "$HOME; id"}}"#));
    let shown: Value = serde_json::from_str(&printed).unwrap();
    assert_eq!(stack.outcome(shown["id"].as_str().unwrap())["output"], shown["output"]);
    assert_says(&stack.fails(3, "show nothing").stderr, "there is no trial \"nothing\"");
    assert_says(&stack.fails(3, "tenant show defualt").stderr, "did you mean \"default\"");
}

fn a_trial_ends_at_its_timeout(stack: &Stack) {
    assert_says(&stack.fails(4, "submit stubborn --id slow --timeout 3s --wait").stdout, "its timeout of 3s");
    assert_eq!(stack.outcome("slow")["code"], "timeout");
    assert!(!is_running(stack.started("slow")));
}

fn a_failed_command_gets_its_retries(stack: &Stack) {
    let shown = stack.json("submit flaky --id second --batch study --wait --arg 2");
    assert_eq!(column(&shown["attempts"], "code"), ["exit_code", "succeeded"]);
    stack.fails(4, "submit flaky --id never --batch study --wait --input [1] --arg 3");
    let outcome = stack.outcome("never");
    assert_eq!((&outcome["attempt"], &outcome["exit_code"]), (&json!(2), &json!(7)));
    assert_says(reason(&outcome), "try 2");
}

fn the_failures_of_a_batch_run_again_under_linked_ids(stack: &Stack) {
    stack.fails(4, "retry never --wait");
    stack.fails(4, "wait --batch study");
    fs::write(stack.path("mended"), "").unwrap();
    assert_eq!(column(&stack.json("retry --batch study --wait"), "id"), ["never-retry-2"]);
    let shown = stack.json("show never-retry-2");
    assert_eq!(
        [&shown["retry_of"], &shown["input"], &shown["args"]],
        [&json!("never-retry-1"), &json!([1]), &json!(["3"])]
    );
    stack.run("wait --batch study");
    assert_eq!(stack.json("retry --batch study"), json!([]));
    let first = stack.json("show never");
    assert_eq!([&first["state"], &first["retried_as"]], ["failed", "never-retry-1"]);
    assert_says(&stack.run("show never"), "retried as never-retry-1");
    assert_eq!(stack.outcome("never-retry-2")["retry_of"], "never-retry-1");
}

fn a_cancelled_batch_follows_its_retries(stack: &Stack) {
    fs::remove_file(stack.path("mended")).unwrap();
    stack.fails(4, "submit flaky --id c --batch stopped --wait --arg 3");
    stack.run("cancel --batch stopped");
    stack.fails(4, "retry --batch stopped --wait");
    assert_says(&stack.fails(4, "wait --batch stopped").stderr, "\"c-retry-1\" did not succeed");

    fs::write(stack.path("mended"), "").unwrap();
    assert_eq!(stack.run("retry --batch stopped"), "c-retry-2\n");
    assert_eq!(column(&stack.json("wait --batch stopped"), "state"), ["failed", "failed", "succeeded"]);
    assert_eq!(stack.json("retry --batch stopped"), json!([]));
    assert_eq!(column(&stack.json("list --batch stopped"), "retried_as"), ["c-retry-1", "c-retry-2", "null"]);
}

fn a_story_has_one_live_retry_at_most(stack: &Stack) {
    stack.run("submit hold --id live");
    assert_says(&stack.fails(2, "retry live").stderr, "cancel it or wait for it first");
    stack.run("cancel live --wait");
    let outputs = std::thread::scope(|scope| {
        [(); 3].map(|()| scope.spawn(|| stack.try_cli(&["retry", "live", "live"]))).map(|thread| thread.join().unwrap())
    });
    let is_refused = |output: &Output| output.code == 2 && output.stderr.contains("was retried as \"live-retry-1\"");
    assert!(outputs.iter().all(|output| output.stdout == "live-retry-1\n" || is_refused(output)), "{outputs:?}");
    assert!(is_refused(&stack.try_cli(&["retry", "live"])));
    stack.fails(3, "show live-retry-2");
}

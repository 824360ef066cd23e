//! Sweeps, arrays and pipelines, as `docs/sweeps.md` tells them.

use std::fs;

use serde_json::{Value, json};
use spillway_tests::{Stack, wait_until};

use crate::support::{HOLD, User, assert_says, column, reason};

/// `fit` fails for a negative `lr` until the file `mended` is there.
const CONFIG: &str = r#"
name = "sweeps"
pools.cpu = { instance_types = ["c7i.large"], max_workers = 1, slots = 2, price_per_hour = 3.6, idle_timeout = "10m" }

[tasks.fit]
retries = 0
command = ["sh", "-c", '''
echo "$SPILLWAY_TRIAL_ID" | tee -a $DIR/starts
if grep -q '"lr":-' "$SPILLWAY_INPUT" || [ "$SPILLWAY_INDEX" = 1 ]; then
  [ -e $DIR/mended ] || { echo "diverged at step $$" >&2; exit 3; }
fi
cp "$SPILLWAY_INPUT" "$SPILLWAY_OUTPUT"
''']

[tasks.hold]
"#;

fn start() -> Stack {
    Stack::start(&format!("{CONFIG}{HOLD}"))
}

fn counts(batch: &Value) -> [u64; 5] {
    ["waiting", "running", "succeeded", "failed", "cancelled"].map(|state| batch[state].as_u64().unwrap())
}

#[test]
fn what_breaks_is_held_mended_and_run_again() {
    let stack = start();
    bad_rows_are_named_and_nothing_is_sent(&stack);
    a_sweep_is_held_resumed_and_retried(&stack);
    a_sweep_that_is_sent_again_runs_only_what_is_new(&stack);
    fs::remove_file(stack.path("mended")).unwrap();
    a_retry_of_an_array_brings_back_what_came_after_it(&stack);
}

fn bad_rows_are_named_and_nothing_is_sent(stack: &Stack) {
    fs::write(stack.path("bad.csv"), "lr,who\n1,a\n2\n3,b,c\n").unwrap();
    let refusal = stack.fails(2, "submit fit --batch bad --each bad.csv").stderr;
    assert_says(&refusal, "line 3: it has 1 field,");
    assert_says(&refusal, "line 4: it has 3 fields,");
    for verb in ["show", "resume", "results"] {
        stack.fails(3, &format!("batch {verb} bad"));
    }
}

fn a_sweep_is_held_resumed_and_retried(stack: &Stack) {
    let grid = "--grid lr=-1,0.1,0.2,0.3,0.4,0.5 --grid seed=1,2";
    stack.fails(4, &format!("submit fit --batch tune {grid} --max-running 1 --max-failures 2 --wait"));
    let held = stack.json("batch show tune");
    assert_eq!((&held["state"], &held["total"], &held["failed"]), (&json!("held"), &json!(12), &json!(2)), "{held}");
    assert_says(reason(&held), "max_failures = 2");
    assert_eq!(
        (column(&held["failures"], "count"), &held["failures"][0]["example"]),
        (vec!["2".into()], &json!("tune-0"))
    );
    assert_says(&stack.run("batch show tune"), "diverged at step");
    stack.shown_as("tune-11", "batch_held");

    fs::write(stack.path("mended"), "").unwrap();
    assert_eq!(stack.run("retry --batch tune"), "tune-0-retry-1\ntune-1-retry-1\n");
    stack.run("batch resume tune --max-running 2");
    let done = stack.json("batch show tune --wait");
    assert_eq!((counts(&done), &done["max_running"]), ([0, 0, 12, 0, 0], &json!(2)));
    assert!(done["cost"].as_f64().unwrap() > 0.0 && stack.starts().len() == 14, "{done}");
    assert_eq!(stack.json("wait tune-0")["id"], "tune-0-retry-1");

    let rows = stack.json("batch results tune");
    assert_eq!(column(&rows, "id"), Vec::from_iter((0..12).map(|n| format!("tune-{n}"))));
    assert_eq!(column(&rows, "output.lr")[..3], ["-1", "-1", "0.1"]);
    assert_eq!(column(&rows, "retried_as")[1..3], ["tune-1-retry-1", "null"]);
}

fn a_sweep_that_is_sent_again_runs_only_what_is_new(stack: &Stack) {
    let send = |rows: &str| {
        fs::write(stack.path("rows.csv"), format!("who;lr\r\n{rows}")).unwrap();
        stack.run("submit fit --batch rows --each rows.csv --input {\"lr\":9} --wait");
        stack.starts().iter().filter(|id| id.starts_with("rows")).count()
    };
    assert_eq!(
        [send("007;0,5\r\nb;\r\n"), send("007;0,5\r\nb;\r\n"), send("new;1\r\nb;\r\n007;0,5\r\nb;\r\n")],
        [2, 2, 4]
    );
    let table = stack.run("batch results rows");
    let ends = Vec::from_iter(table.lines().map(|row| row.splitn(9, ',').last().unwrap()));
    assert_eq!(
        ends,
        ["input.who,input.lr,output.who,output.lr", "007,0.5,007,0.5", "b,9,b,9", "new,1,new,1", "b,9,b,9"]
    );
}

fn a_retry_of_an_array_brings_back_what_came_after_it(stack: &Stack) {
    assert_eq!(stack.run("submit fit --id parts --array 3 --after rows"), "parts\n");
    stack.run("submit fit --id merge --after parts");
    stack.run("submit fit --id plots --array 1 --after merge");
    stack.fails(4, "wait parts merge plots");
    assert_eq!(stack.json("show merge")["code"], "dependency_failed");
    assert_eq!(counts(&stack.json("show parts")["array"]), [0, 0, 2, 1, 0]);
    assert_says(&stack.fails(2, "retry merge").stderr, "failed because of \"parts");

    fs::write(stack.path("mended"), "").unwrap();
    assert_eq!(stack.run("retry parts"), "parts[1]-retry-1\nmerge-retry-1\nplots-retry-1\n");
    assert_eq!(column(&stack.json("wait plots"), "id"), ["plots-retry-1[0]"]);
    assert_eq!(column(&stack.json("wait parts"), "id"), ["parts[0]", "parts[1]-retry-1", "parts[2]"]);
    assert_eq!(stack.json("show parts")["state"], "succeeded");
    assert_eq!(column(&stack.json("batch results plots"), "retried_as"), ["plots-retry-1[0]"]);
    assert_eq!(stack.run("logs parts --follow"), "parts[0]\nparts[1]-retry-1\nparts[2]\n");
}

#[test]
fn what_waits_is_explained_reordered_and_cancelled() {
    let stack = start();
    stack.run("submit hold --id busy --array 2 --tenant ada");
    wait_until("both slots to be taken", || stack.starts().len() == 2);
    stack.run("submit hold --id first --batch line --tenant ada");
    stack.run("batch hold line");
    // Its other parent runs, and so is not what holds it up.
    stack.run("submit hold --id second --after busy --after first --tenant ada");
    stack.run("submit hold --id third --array 100000 --after second --tenant ada");
    wait_until("the cause to show", || stack.json("show third[7]")["dependencies"]["stuck_on"]["code"] == "batch_held");
    assert_says(&stack.run("show third"), "first (by way of second), which waits: batch line was held");
    assert_eq!(counts(&stack.json("batch show third")), [100_000, 0, 0, 0, 0]);
    assert_eq!(column(&stack.json("list --batch third --limit 2"), "id"), ["third[0]", "third[1]"]);
    assert_says(&stack.fails(2, "cancel --tenant ada").stderr, "this cancels 100004 trials");
    stack.fails(5, "batch show line --wait --wait-timeout 1s");

    stack.run("submit hold --batch late --grid n=0,1,2 --tenant bob");
    stack.run("priority --batch late --to -1");
    stack.run("priority late-2 --to 5");
    assert_eq!(column(&stack.json("list --batch late"), "priority"), ["-1", "-1", "5"]);
    stack.let_go("busy[0]");
    stack.started("late-2");

    stack.run("submit hold --id more --array 2 --after late-2 --tenant bob");
    assert_eq!(stack.json("list --tenant bob --older-than 1h"), json!([]));
    assert_eq!(column(&stack.json("list --tenant bob --newer-than 1h --state running"), "id"), ["late-2"]);
    stack.run("cancel --tenant bob --state waiting --yes --wait");
    assert_eq!(counts(&stack.json("batch show late")), [0, 1, 0, 0, 2]);
    assert_eq!(counts(&stack.json("batch show more")), [0, 0, 0, 0, 2]);
    stack.run("submit hold --id long --array 5000 --tenant eve");
    let place = || stack.json("show long[4999]")["queue"]["place"].as_u64();
    wait_until("the members without a record to count towards a place", || place() >= Some(4000));
    stack.run("cancel busy --wait");
    assert_eq!(counts(&stack.json("show busy")["array"]), [0, 0, 1, 0, 1]);
}

//! Messages as applications really send them, the ones that are refused, and the ones that cannot be recorded.

use std::fs;
use std::process::Stdio;

use aws_sdk_sqs::types::QueueAttributeName::{DelaySeconds, RedrivePolicy, VisibilityTimeout};
use serde_json::{Value, json};
use spillway_control::store::Store;
use spillway_engine::table::Write;
use spillway_engine::table::key::Key;
use spillway_store::DynamoStore;
use spillway_tests::{Stack, binary, wait_until};

use crate::support::{User, assert_says, column, reason};

const CONFIG: &str = r#"
name = "messages"

[tasks.echo]
command = ["sh", "-c", 'echo ran >> $DIR/starts; cp "$SPILLWAY_INPUT" "$SPILLWAY_OUTPUT"']

[tasks.measure]
command = ["sh", "-c", 'wc -c < "$SPILLWAY_INPUT" > "$SPILLWAY_OUTPUT"']

[pools.gpu]
instance_types = ["g5.2xlarge"]
max_workers = 1
slots = 4
idle_timeout = "10m"
"#;
const ODD_ID: &str = "a/b #1 é 日本 '\"$(x)\n\u{1b}[2J\u{9b}";
const ENDLESS: &str = "18446744073709551615s 1000000000ns";
const MAX_INPUT_BYTES: usize = 256 * 1024;

#[test]
fn each_message_is_accepted_known_as_a_repeat_or_rejected() {
    let stack = Stack::start(CONFIG);
    any_spelling_of_a_submit_runs(&stack);
    a_repeat_does_nothing_and_other_content_is_rejected(&stack);
    a_bad_message_names_its_cause_and_holds_up_no_other(&stack);
    submit_refuses_what_intake_would_reject(&stack);
    submit_returns_once_what_it_sent_can_be_shown(&stack);
    ids_cannot_drive_the_terminal_and_a_closed_pipe_is_quiet(&stack);
    what_cannot_be_recorded_becomes_a_dead_letter_and_is_redriven(&stack);
}

fn any_spelling_of_a_submit_runs(stack: &Stack) {
    let input = json!({"text": "é \"q\" \\ $HOME `id`\n", "list": [1, null, 0.5]});
    let submit = |id: Value| json!({"id": id, "task": "echo", "input": input});
    let sns = |message: Value| json!({"Type": "Notification", "TopicArn": "arn:aws:sns:us-east-1:1:t", "Message": message.to_string()});
    let bridge = |detail: Value| json!({"version": "0", "source": "app", "detail-type": "trial", "detail": detail});
    let bodies = [
        ("sns", sns(submit(json!("sns"))).to_string()),
        ("bridge", bridge(submit(json!("bridge"))).to_string()),
        ("both", sns(bridge(submit(json!("both")))).to_string()),
        ("pretty", format!("\u{feff}{:#}\n", submit(json!("pretty"))).replace('\n', "\r\n")),
        ("42", submit(json!(42)).to_string()),
        ("nulls", format!(r#"{{"tenant":null,"needs":null,"args":null,"input":{input},"task":"echo","id":"nulls"}}"#)),
        (ODD_ID, submit(json!(ODD_ID)).to_string()),
    ];
    stack.send_all(bodies.iter().map(|(_, body)| body));
    for (id, _) in bodies {
        assert_eq!(stack.outcome(id)["output"], input, "{id}");
    }
}

fn a_repeat_does_nothing_and_other_content_is_rejected(stack: &Stack) {
    let runs = stack.starts().len();
    stack.send(r#"{"id": "same", "task": "echo", "input": {"a": 1, "b": 2}}"#);
    stack.outcome("same");
    stack
        .send_all([r#"{"input":{"b":2,"a":1},"task":"echo","id":"same"}"#, r#"{"id":"same","task":"echo","input":3}"#]);
    let rejection = stack.event("the rejection", |event| event["refers_to"] == "same");
    assert_eq!((&rejection["code"], &rejection["id"]), (&json!("id_taken"), &Value::Null));
    assert_eq!(stack.json("show same")["output"], json!({"a": 1, "b": 2}));
    assert_eq!(stack.starts().len(), runs + 1);
}

fn a_bad_message_names_its_cause_and_holds_up_no_other(stack: &Stack) {
    let sized =
        |id: &str, bytes: usize| json!({"id": id, "task": "measure", "input": "x".repeat(bytes - 2)}).to_string();
    let bad = [
        ("{\"id\": \"cut".to_owned(), "invalid_json", "not JSON"),
        (r#"{"id": "x", "task": "echo", "priorty": 1}"#.to_owned(), "unknown_field", "did you mean \"priority\""),
        (r#"{"id": "x", "task": "ecko"}"#.to_owned(), "unknown_task", "did you mean \"echo\""),
        (r#"{"id": "x", "task": "echo", "args": ["-v"]}"#.to_owned(), "args_not_accepted", "accepts_args"),
        (r#"{"task": "echo"}"#.to_owned(), "missing_field", "\"id\""),
        (json!({"id": "x", "task": "echo", "timeout": ENDLESS}).to_string(), "invalid_field", "100 years"),
        (sized("x", MAX_INPUT_BYTES + 1), "too_large", "the limit is 262144"),
    ];
    stack.send_all(bad.iter().map(|(body, ..)| body.clone()).chain([sized("largest", MAX_INPUT_BYTES)]));
    assert_eq!(stack.outcome("largest")["output"], MAX_INPUT_BYTES);
    for (_, code, words) in bad {
        let rejection = stack.event(code, |event| event["code"] == code);
        assert_says(reason(&rejection), words);
        assert!(rejection["state"] == "rejected" && rejection["id"].is_null() && rejection["message_id"].is_string());
    }
    stack.fails(3, "show x");
}

fn submit_refuses_what_intake_would_reject(stack: &Stack) {
    assert_says(&stack.fails(2, "submit ecko --wait").stderr, "did you mean \"echo\"");
    assert_says(&stack.fails(2, "submit echo --id same --wait").stderr, "with other content");
    assert_says(&stack.fails(2, "submit echo --memory 32").stderr, "with a unit");
    for flag in ["--timeout", "--wait-timeout"] {
        let refusal = stack.try_cli(&["submit", "echo", "--wait", flag, ENDLESS]);
        assert!(refusal.code == 2 && refusal.stderr.contains("100 years"), "{refusal:?}");
    }
    fs::write(stack.path("escaped.json"), json!("\u{ffff}".repeat(80_000)).to_string()).unwrap();
    assert_says(&stack.fails(2, "submit echo --input @escaped.json").stderr, "is 480002 bytes; the limit is 262144");
    for line in ["submit echo --input @/dev/zero", "submit /dev/zero"] {
        assert_says(&stack.fails(2, line).stderr, "the limit of");
    }
    fs::write(stack.path("notice.jsonl"), r#"{"action": "expect", "id": "n", "task": "echo", "in": "99years"}"#)
        .unwrap();
    assert_says(&stack.fails(2, "submit notice.jsonl").stderr, "at most 7d");

    let good = "{\"id\": \"f1\", \"task\": \"echo\"}\n\n";
    fs::write(
        stack.path("f.jsonl"),
        format!("{good}{{\"id\": \"f2\", \"task\": \"nope\"}}\n{{\"id\": \"f1\", \"task\": \"measure\"}}"),
    )
    .unwrap();
    let refusal = stack.fails(2, "submit --file f.jsonl").stderr;
    assert_says(&refusal, "line 3: there is no task \"nope\"");
    assert_says(&refusal, "line 4: the id \"f1\" is used above");

    // Had the refused file's first line been sent, this would be other content under its id.
    fs::write(stack.path("f.jsonl"), good).unwrap();
    let mut piped = stack.command(binary("spillway"));
    piped.args(["submit", "--input", "7", "--wait", "--json"]).stdin(fs::File::open(stack.path("f.jsonl")).unwrap());
    assert_eq!(column(&serde_json::from_slice(&piped.output().unwrap().stdout).unwrap(), "output"), ["7"]);
}

fn submit_returns_once_what_it_sent_can_be_shown(stack: &Stack) {
    let delay = |seconds: &str| {
        let set = stack.sqs().set_queue_attributes().queue_url(&stack.env["SPILLWAY_QUEUE_URL"]);
        stack.block_on(set.attributes(DelaySeconds, seconds).send()).unwrap();
    };
    delay("2");
    let notice = |id: &str| json!({"action": "expect", "id": id, "task": "echo", "in": "1d"});
    for (message, code) in [(notice("soon"), "expected"), (notice("same"), "succeeded")] {
        let sent = stack.try_cli(&["submit", &message.to_string()]);
        assert!(sent.code == 0 && !sent.stderr.contains("not yet seen"), "{sent:?}");
        assert_eq!(stack.cli_json(&["show", message["id"].as_str().unwrap()])["state"], code);
    }
    stack.run("submit echo --id delayed");
    stack.run("show delayed");
    delay("0");
}

fn ids_cannot_drive_the_terminal_and_a_closed_pipe_is_quiet(stack: &Stack) {
    for text in
        [stack.run("list"), stack.run("list --json"), stack.cli(&["show", ODD_ID]), stack.cli(&["cancel", ODD_ID])]
    {
        assert!(text.contains("a/b #1 é 日本") && !text.contains(['\u{1b}', '\u{9b}']), "{text:?}");
    }
    assert!(column(&stack.json("list"), "id").iter().any(|id| id == ODD_ID));

    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let listed = stack.command(binary("spillway")).arg("list").stdout(Stdio::from(writer)).output().unwrap();
    assert_eq!((listed.status.code(), &listed.stderr[..]), (Some(141), &b""[..]));
}

fn what_cannot_be_recorded_becomes_a_dead_letter_and_is_redriven(stack: &Stack) {
    // Twelve hours of deliveries become two seconds, and intake can record nothing while the config is away.
    let (sqs, queue) = (stack.sqs(), &stack.env["SPILLWAY_QUEUE_URL"]);
    let attributes = stack.block_on(sqs.get_queue_attributes().queue_url(queue).attribute_names(RedrivePolicy).send());
    let mut policy: Value = serde_json::from_str(&attributes.unwrap().attributes.unwrap()[&RedrivePolicy]).unwrap();
    let mut deliver = |times: u32, seconds_apart: &str| {
        policy["maxReceiveCount"] = json!(times);
        let set = sqs.set_queue_attributes().queue_url(queue).attributes(VisibilityTimeout, seconds_apart);
        stack.block_on(set.attributes(RedrivePolicy, policy.to_string()).send()).unwrap();
    };
    deliver(2, "1");
    let store = DynamoStore::new(&stack.aws, &stack.name);
    let config = stack.block_on(store.get(&Key::config())).unwrap().unwrap();
    stack.block_on(store.commit(&[Write::delete(Key::config())])).unwrap();
    stack.send_all([json!({"id": "late", "task": "echo"}), json!({"action": "cancel", "id": "unwanted"})]);
    wait_until("two dead letters", || stack.json("redrive --dry-run")["would_move"] == 2);

    deliver(250, "10");
    stack.block_on(store.commit(&[Write::put(Key::config(), config.record)])).unwrap();
    assert_says(&stack.fails(6, "doctor").stdout, "spillway redrive");
    assert_eq!(stack.json("redrive")["moved"], 2);
    assert_eq!(stack.outcome("late")["state"], "succeeded");
    stack.shown_as("unwanted", "cancelled");
    assert_eq!(stack.json("redrive --dry-run")["would_move"], 0);
}

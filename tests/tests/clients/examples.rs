//! The programs in `examples/clients`, against the local stack.

use serde_json::{Value, json};
use spillway_tests::{Stack, repository_file};

use crate::validator::{assert_valid, schema};

const CONFIG: &str = r#"
    name = "clients"
    tasks.echo.command = ["sh", "-c", 'cp "$SPILLWAY_INPUT" "$SPILLWAY_OUTPUT"']
    tasks.long.command = ["sleep", "600"]
    pools.gpu = { instance_types = ["g5.xlarge"], max_workers = 1, slots = 2, price_per_hour = 1 }
"#;

#[test]
fn each_example_submits_cancels_and_listens() {
    let stack = Stack::start(CONFIG);
    let mut heard = Vec::new();
    for (runner, file) in [("python3", "client.py"), ("tsx", "client.ts"), ("bash", "client.sh")] {
        let run_logged = |args: &[&str]| {
            let mut command = stack.command("timeout");
            // A client that ignores the endpoint, as version 1 of the AWS CLI can, must fail here and not reach AWS.
            command.envs(["HTTPS_PROXY", "https_proxy"].map(|name| (name, &stack.env["AWS_ENDPOINT_URL"])));
            command.args(["150", runner]).arg(repository_file("examples/clients").join(file)).args(args);
            let output = command.output().unwrap();
            assert!(output.status.success(), "{file} {args:?}: {}", String::from_utf8_lossy(&output.stderr));
            (String::from_utf8(output.stdout).unwrap(), String::from_utf8(output.stderr).unwrap())
        };
        let run = |args: &[&str]| run_logged(args).0;
        let mut last_event = |id: &str| {
            heard.extend(run(&["listen", id]).lines().map(|line| serde_json::from_str::<Value>(line).unwrap()));
            heard.last().unwrap().clone()
        };
        let (id, input) = (format!("{file} \"é\" $(id) \\"), json!({"video": "it's ü", "n": [1, 2.5]}));
        run(&["submit", &id, "echo", &input.to_string()]);
        let event = last_event(&id);
        assert_eq!((&event["state"], &event["output"]), (&json!("succeeded"), &input), "{file}");

        run(&["submit", file, "long"]);
        run(&["cancel", file, "wrong camera"]);
        assert_eq!(last_event(file)["reason"], format!("cancelled by {file}: wrong camera"));

        run(&["submit", "typo", "ecoh"]);
        assert_eq!(last_event("typo")["code"], "unknown_task", "{file}");

        // An earlier release let such outputs through, and anyone with the right may put anything on the queue.
        let event = |output: String| format!(r#"{{"id":"odd","seq":1,"state":"succeeded","output":{output}}}"#);
        let deep = event("[".repeat(30_000) + &"]".repeat(30_000));
        let unreadable = [deep, "not JSON".into(), "null".into(), "[7]".into(), "{}".into()];
        for body in unreadable.iter().chain([&event("9".repeat(5000))]) {
            let call = stack.sqs().send_message().queue_url(&stack.env["SPILLWAY_EVENTS_URL"]).message_body(body);
            stack.block_on(call.send()).unwrap();
        }
        run(&["submit", "behind", "ecoh"]);
        let (printed, logged) = run_logged(&["listen", "behind"]);
        assert!(printed.lines().last().unwrap().contains("unknown_task"), "{file}");
        assert!(unreadable.iter().all(|body| logged.contains(&format!(": {body}\n"))), "{file}: {logged:.2000}");
    }
    let mut closed = schema("event.schema");
    closed["additionalProperties"] = false.into();
    assert_valid(&closed, &heard);
}

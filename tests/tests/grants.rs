//! What an attempt's keys reach, under the templates' policies and the session policy as the emulator enforces them.
//! The test asks for them as the agent does.

use std::fs;

use aws_credential_types::Credentials;
use aws_sdk_s3::Client;
use aws_sdk_s3::error::ProvideErrorMetadata;
use serde_json::json;
use spillway_control::store::{Query, Store, query_all, typed};
use spillway_engine::model::files::access::{Answer, Cursor, Grant, Origin, Proof, Request, Secret, Want};
use spillway_engine::model::files::{Address, layout};
use spillway_engine::model::mailbox::AttemptSpec;
use spillway_engine::table::Write;
use spillway_engine::table::key::Key;
use spillway_engine::table::record::Record;
use spillway_store::DynamoStore;
use spillway_tests::{Stack, wait_for};

const CONFIG: &str = r#"
name = "grants"
tasks.hold = { command = ["sleep", "600"], reads = ["s3://lab-data/{tenant}/*"] }
pools.gpu = { instance_types = ["g5.2xlarge"], max_workers = 1 }
"#;
const TENANT: &str = "a* ${aws:userid}";

fn client(stack: &Stack, grant: Option<&Grant>) -> Client {
    let mut config = aws_sdk_s3::config::Builder::from(&stack.aws).force_path_style(true);
    if let Some(Grant { keys, .. }) = grant {
        let keys = Credentials::new(&keys.id, &keys.secret.0, Some(keys.token.0.clone()), None, "grant");
        config = config.credentials_provider(keys);
    }
    Client::from_conf(config.build())
}

/// Whether these keys may read, write and list at the address. Any failure but a refusal fails the test.
fn reach(stack: &Stack, grant: &Grant, Address { bucket, key }: &Address) -> String {
    let s3 = client(stack, Some(grant));
    let object = format!("{key}{}", if key.ends_with('/') { "x" } else { "" });
    stack.block_on(client(stack, None).put_object().bucket(bucket).key(&object).send()).unwrap();
    let codes = stack.block_on(async {
        [
            s3.get_object().bucket(bucket).key(&object).send().await.err().map(|error| error.meta().clone()),
            s3.put_object().bucket(bucket).key(&object).send().await.err().map(|error| error.meta().clone()),
            s3.list_objects_v2().bucket(bucket).prefix(key).send().await.err().map(|error| error.meta().clone()),
        ]
    });
    assert!(codes.iter().flatten().all(|error| error.code() == Some("AccessDenied")), "{codes:?}");
    "rwl".chars().zip(codes).map(|(right, refused)| if refused.is_some() { '-' } else { right }).collect()
}

#[test]
fn an_attempts_keys_reach_its_own_files_and_nothing_else() {
    let stack = Stack::start(CONFIG);
    let lab = |key: &str| Address::new("lab-data", key.replace("ME", TENANT));
    for key in ["ME/歩く?.mp4", "ME/v*/weights"] {
        stack.block_on(client(&stack, None).put_object().bucket("lab-data").key(lab(key).key).send()).unwrap();
    }
    fs::write(stack.path("notes.txt"), "mine").unwrap();
    let attach = [format!("--attach=a={}", lab("ME/歩く?.mp4")), format!("--attach=b={}", lab("ME/v*/"))];
    stack.cli(&["submit", "hold", "--id=me", "--tenant", TENANT, &attach[0], &attach[1], "--attach=notes.txt"]);

    let store = DynamoStore::new(&stack.aws, &stack.name);
    let (mailbox, spec) = wait_for("the trial to be given to a machine", || {
        let mailbox = format!("arn:aws:ec2:us-east-1:123456789012:instance/{}", stack.machines("gpu").pop()?.id);
        let orders = stack.block_on(query_all(&store, Query::of(Key::orders(&mailbox).pk))).unwrap();
        Some((mailbox, orders.into_iter().find_map(typed::<AttemptSpec>)?.value))
    });
    let secret = Secret("the test's".into());
    let ask = |want| {
        let request = Request { mailbox: mailbox.clone(), secret: secret.clone(), attempt: spec.attempt.clone(), want };
        serde_json::from_str::<Answer>(&stack.invoke("grants", &json!(request))).unwrap()
    };
    assert_eq!(ask(Want::Store), Answer::Unproven);
    // The machine's own agent may put its proof in between.
    let [inputs, storing] = [Want::Inputs(Cursor::default()), Want::Store].map(|want| {
        wait_for("a grant", || {
            stack
                .block_on(store.commit(&[Write::put(Key::proof(&mailbox), Record::Proof(Proof::of(&secret)))]))
                .unwrap();
            if let Answer::Granted(grant) = ask(want) { Some(grant) } else { None }
        })
    });

    let (files, ours) = (spec.files.unwrap(), |key: &str| Address::new(&storing.bucket, key));
    let Origin::Object { address: upload, .. } = &inputs.inputs[2].origin else { panic!("{inputs:?}") };
    for (address, to_fetch, to_store) in [
        (lab("ME/歩く?.mp4"), "r--", "---"),
        (lab("ME/歩くx.mp4"), "---", "---"),
        (lab("ME/v*/"), "r-l", "---"),
        (lab("ME/v2/"), "---", "---"),
        (lab("ada ${aws:userid}/v*/"), "---", "---"),
        (upload.clone(), "r--", "---"),
        (ours(&layout::uploads(TENANT)), "---", "---"),
        (ours(&files.output), "---", "rw-"),
        (ours(&layout::outputs(TENANT, "me")), "---", "---"),
        (ours(&layout::checkpoint(&files.checkpoints, 1)), "---", "rwl"),
        (ours(&layout::checkpoint(&files.checkpoints, 10)), "---", "r-l"),
        (ours(&layout::tenant("bob")), "---", "---"),
    ] {
        assert_eq!([&inputs, &storing].map(|grant| reach(&stack, grant, &address)), [to_fetch, to_store], "{address}");
    }

    let theirs = stack.try_cli(&["submit", "hold", "--tenant=bob", &format!("--attach=a={upload}")]);
    assert!(theirs.code == 2 && theirs.stderr.contains("uploaded for another tenant"), "{theirs:?}");
    stack.cli(&["cancel", "me"]);
    assert_eq!(stack.try_cli(&["wait", "me"]).code, 4);
    assert!(!matches!(ask(Want::Store), Answer::Granted(_)));
}

//! A sweep on Slurm, under the real policies, while the allocator and the controller have a bad day.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::PermissionsExt;

use aws_credential_types::Credentials;
use aws_credential_types::provider::SharedCredentialsProvider;
use serde_json::json;
use spillway_control::store::Store;
use spillway_engine::basics::time::Time;
use spillway_engine::model::files::access::Keys;
use spillway_engine::table::Write;
use spillway_engine::table::key::Key;
use spillway_engine::table::record::Record;
use spillway_store::DynamoStore;
use spillway_tests::{Slurm, Stack, repository_file, wait_for, wait_until};

use crate::support::*;

/// Whether the keys may read and write each item. Any failure but a refusal fails the test.
fn reach(stack: &Stack, keys: Credentials, items: &[Key]) -> Vec<String> {
    let aws = stack.aws.to_builder().credentials_provider(SharedCredentialsProvider::new(keys)).build();
    let store = DynamoStore::new(&aws, &stack.name);
    let rights = |key: &Key| {
        let key = Key { sk: "test".into(), ..key.clone() };
        let write = [Write::put(key.clone(), Record::Nudge(Time(0)))];
        let errors = stack.block_on(async { [store.get(&key).await.err(), store.commit(&write).await.err()] });
        assert!(errors.iter().flatten().all(|error| error.to_string().contains("AccessDenied")), "{errors:?}");
        "rw".chars().zip(errors).map(|(right, refused)| if refused.is_some() { '-' } else { right }).collect()
    };
    items.iter().map(rights).collect()
}

#[test]
fn each_allocation_has_keys_to_its_own_mailbox_in_a_private_file_and_nowhere_else() {
    let slurm = Slurm::start(4);
    let stack = stack_with(&(pool("hpc", "slurm", "10m", 2) + "setup = 'export FROM_SETUP=cuda'"));
    stack.record_calls();
    let own = stack.keys_of_user("infra/allocator.yaml", [("Name", "lab"), ("ClusterPool", "hpc")]);
    let _allocator = start(&stack, slurm.login.allocator(&stack, "hpc").envs(own.clone()));
    let hostile = "$(touch pwned)`touch pwned`';touch pwned";
    for (id, file) in [("a", "a"), (hostile, "b")] {
        let script = format!(
            "echo hello; echo 1 >$SPILLWAY_OUTPUT_DIR/x; echo $SPILLWAY_WORKER $SLURM_JOB_ID $FROM_SETUP >$DIR/{file}
            until [ -e $DIR/go ]; do sleep 0.2; done"
        );
        run_on(&stack, "hpc", id, &script);
    }
    let (ours, theirs) = (written(&stack, "a"), written(&stack, "b"));
    let [worker, job, "cuda"] = ours.split_whitespace().collect::<Vec<_>>()[..] else { panic!("{ours}") };
    let other = theirs.split(' ').next().unwrap();
    wait_until("`workers` to show the job", || {
        let workers = stack.cli_json(&["workers"]);
        workers
            .as_array()
            .unwrap()
            .iter()
            .any(|it| it["name"] == worker && it.to_string().contains(&format!("\"{job}\"")))
    });

    let grants = || stack.calls().iter().filter(|call| call.action == "AssumeRole" && !call.denied).count();
    wait_until("each agent to renew the keys that the allocator got it", || grants() == 4);

    let folder = slurm.login.job_folders().into_iter().find(|path| path.ends_with(&worker[4..])).unwrap();
    let mode = |path: &std::path::Path| path.metadata().unwrap().permissions().mode() & 0o777;
    assert_eq!((mode(&folder), mode(&folder.join("keys.json"))), (0o700, 0o600));
    let keys: Keys = serde_json::from_str(&fs::read_to_string(folder.join("keys.json")).unwrap()).unwrap();
    let kept = slurm.run("scontrol", &["write", "batch_script", job, "-"]) + &slurm.run("scontrol", &["show", "job"]);
    let agents = procfs::process::all_processes().unwrap().flatten().filter(|process| {
        process.cmdline().is_ok_and(|words| words.contains(&format!("--allocation={}", folder.display())))
    });
    let started_with = String::from_iter(agents.map(|agent| format!("{:?} {:?}", agent.cmdline(), agent.environ())));
    assert!(started_with.contains("SLURM_JOB_ID"));
    let public = kept + &started_with + &slurm.login.calls("sbatch").concat();
    for secret in [&keys.id, &keys.secret.0, &keys.token.0, &own[0].1, &own[1].1, "pwned"] {
        assert!(!public.contains(secret), "{secret} is in {public}");
    }

    let items = [
        Key::orders(worker),
        Key::status(worker),
        Key::orders(other),
        Key::status(other),
        Key::allocator_orders("hpc"),
        Key::allocator_report("hpc"),
        Key::allocator_report("other"),
        Key::config(),
    ];
    let of_job = Credentials::new(keys.id, keys.secret.0, Some(keys.token.0), None, "job");
    assert_eq!(reach(&stack, of_job, &items), ["r-", "rw", "--", "--", "--", "--", "--", "--"]);
    let of_allocator = Credentials::new(&own[0].1, &own[1].1, None, None, "allocator");
    assert_eq!(reach(&stack, of_allocator, &items), ["--", "--", "--", "--", "r-", "rw", "--", "--"]);

    fs::write(stack.path("go"), "").unwrap();
    assert!(succeeded(&stack, "a")["files"].is_string() && succeeded(&stack, hostile)["attempt"] == 1);
    assert!(stack.cli(&["logs", "a", "--follow"]).starts_with("hello\n"));
    wait_until("nothing to be left", || slurm.jobs(ALIVE, OURS).is_empty() && slurm.login.job_folders().is_empty());
    assert!(!std::env::temp_dir().join(format!("spillway-{}", &worker[4..])).exists() && !stack.path("pwned").exists());
}

#[test]
fn a_killed_allocator_its_twin_and_a_controller_that_hangs_submit_nothing_twice() {
    let mut slurm = Slurm::start(2);
    let stack = stack_with(&pool("hpc", "slurm", "10m", 3));
    // It holds the node, so that ours have to queue.
    let foreign = ["--parsable", "--job-name=spillway-lab-0123456789", "--cpus-per-task=2", "--wrap=sleep 600"];
    let foreign = slurm.run("sbatch", &foreign);
    let first = allocate(&stack, &slurm.login, "hpc");
    wait_until("the first listing", || !slurm.login.calls("squeue").is_empty());
    let mut twin = allocate(&stack, &slurm.login, "hpc");

    slurm.hang_at_next_submit();
    (0..12).for_each(|n| run_on(&stack, "hpc", &format!("t{n}"), "sleep 1"));
    wait_until("a submit", || !slurm.login.calls("sbatch").is_empty());
    drop(first);
    wait_until("the twin to find it hung", || written(&stack, "allocator.log").contains("timed out"));
    slurm.wake_controller();

    wait_until("all three to wait, with Slurm's reason", || {
        let shown = stack.cli(&["workers"]);
        slurm.jobs("PENDING", OURS).len() == 3
            && shown.matches("Resources").count() + shown.matches("Priority").count() == 3
    });
    assert_eq!(slurm.jobs("RUNNING", OURS), std::slice::from_ref(&foreign));
    slurm.run("scancel", &[&foreign]);
    (0..12).for_each(|n| assert_eq!(succeeded(&stack, &format!("t{n}"))["attempt"], 1));
    wait_until("nothing to be left", || slurm.jobs(ALIVE, OURS).is_empty() && slurm.login.job_folders().is_empty());

    let submits = slurm.login.calls("sbatch");
    assert_eq!(BTreeSet::from_iter(&submits).len(), submits.len(), "{submits:?}");
    assert!(slurm.login.calls("scancel").iter().all(|call| call.split(' ').all(|id| id != foreign)));
    assert!(twin.stop());
}

#[test]
fn the_research_groups_sweep_spills_to_ec2_while_the_cluster_is_full() {
    let slurm = Slurm::start(8);
    let example = fs::read_to_string(repository_file("examples/research.toml")).unwrap();
    let edits =
        [("--partition=gpu", "--partition=batch"), ("\"4h\"", "\"1h\""), ("\"20m\"", "\"15s\""), ("\"30\"", "\"1\"")];
    let stack = Stack::start(&edits.iter().fold(example, |text, (from, to)| {
        assert!(text.contains(from), "{from}");
        text.replace(from, to)
    }));
    // Slurm's GPUs are only names here.
    let cards = r#"case $0 in *uuid*) printf "0, GPU-a, 24576, L4\n1, GPU-b, 24576, L4\n"; esac"#;
    slurm.login.install("nvidia-smi", &format!("sh -c '{cards}'"));
    let mut allocator = allocate(&stack, &slurm.login, "cluster");
    let blocker = slurm.run("sbatch", &["--parsable", "--gres=gpu:2", "--wrap=sleep 600"]);

    stack.send(json!({"id": "spilt", "task": "train"}));
    wait_until("an allocation to queue", || !slurm.jobs("PENDING", "spillway-research-").is_empty());
    let machine = wait_for("the trial to spill", || {
        stack.tick("scaler");
        stack.machines("spot").pop()
    });
    assert_eq!(succeeded(&stack, "spilt")["worker"], *machine.id);
    wait_until("the allocation to be withdrawn", || slurm.jobs(ALIVE, "spillway-research-").is_empty());

    stack.cli(&["pool", "drain", "spot"]);
    slurm.run("scancel", &[&blocker]);
    stack.send(json!({"id": "free", "task": "train"}));
    assert!(succeeded(&stack, "free")["worker"].as_str().unwrap().starts_with("cluster@"));
    assert!(allocator.stop());
}

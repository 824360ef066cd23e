//! What the command line does before it needs AWS.

use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};
use spillway_engine::config::{Pool, ScheduledMinimum, Settings, Task, TenantSettings, keys_of};
use spillway_tests::{binary, repository_file};

use crate::support::assert_says;

/// The exit code, stdout and stderr. Nothing of the caller's account is passed on.
fn spillway(folder: &Path, args: &[&str]) -> (i32, String, String) {
    let mut command = Command::new(binary("spillway"));
    command.env_clear().env("AWS_EC2_METADATA_DISABLED", "true").env("HOME", folder).current_dir(folder);
    let output = command.args(args).output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    (output.status.code().unwrap(), text(output.stdout), text(output.stderr))
}

#[test]
fn the_example_configs_are_valid_and_raise_no_warning() {
    for name in ["lab", "platform", "quota", "research"] {
        let (code, stdout, stderr) = spillway(&repository_file("examples"), &["check", &format!("{name}.toml")]);
        assert_eq!((code, stderr.as_str()), (0, ""));
        assert_says(&stdout, &format!("is valid: deployment {name}"));
    }
}

#[test]
fn the_docs_give_every_key_of_the_config() {
    let page = fs::read_to_string(repository_file("docs/config.md")).unwrap();
    let tables = [keys_of::<Settings>(), keys_of::<Task>(), keys_of::<Pool>(), keys_of::<TenantSettings>()];
    for key in tables.concat() {
        assert!([format!("\n| `{key}`"), format!("`[{key}")].iter().any(|form| page.contains(form)), "{key}");
    }
    keys_of::<ScheduledMinimum>().iter().for_each(|key| assert_says(&page, &format!("\n{key} = ")));
}

#[test]
fn check_shows_a_mistake_on_its_line_and_only_warns_of_a_doubt() {
    let folder = tempfile::tempdir().unwrap();
    let check = |line: &str, args: &[&str]| {
        let pool = "[pools.gpu]\ninstance_types = [\"g5.2xlarge\"]\nmax_workers = 1";
        let config = format!("name = \"lab\"\n[tasks.t]\ncommand = [\"true\"]\n{line}\n{pool}");
        fs::write(folder.path().join("spillway.toml"), config).unwrap();
        spillway(folder.path(), args)
    };
    let (code, stdout, stderr) = check("retires = 1", &["check"]);
    assert_eq!((code, stdout.as_str()), (2, ""));
    assert!(stderr.contains("line 4") && stderr.contains("retries"), "{stderr}");
    let report: Value = serde_json::from_str(&check("retires = 1", &["check", "--json"]).1).unwrap();
    assert_eq!((&report["valid"], &report["errors"][0]["line"]), (&json!(false), &json!(4)));

    let (code, _, stderr) = check("needs.gpus = 2", &["--config", "spillway.toml", "check"]);
    assert_eq!(code, 0);
    assert_says(&stderr, "warning: tasks.t: it fits no pool");
}

#[test]
fn a_verb_says_what_it_lacks() {
    let folder = tempfile::tempdir().unwrap();
    for (args, words) in [
        (&["status"][..], "name the deployment with --deployment"),
        (&["status", "--deployment", "lab"], "no AWS region is set"),
        (&["check"], "spillway init"),
        (&["status", "--config", "/dev/zero"], "limit"),
        (&["wait", "a", "--timeout", "18446744073709551615s 1000000000ns"], "100 years"),
        (&["cancel"], "<ID>"),
        (&["list", "--state", "done"], "succeeded"),
    ] {
        let (code, stdout, stderr) = spillway(folder.path(), args);
        assert_eq!((code, stdout.as_str()), (2, ""), "{stderr}");
        assert_says(&stderr, words);
    }
}

#[test]
fn bash_completes_verbs_and_flags() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("completions"), spillway(folder.path(), &["completions", "bash"]).1).unwrap();
    let script = r#"source completions; COMP_WORDS=(spillway submit --prio); COMP_CWORD=2
                    _spillway spillway --prio submit; echo "${COMPREPLY[@]}""#;
    let output = Command::new("bash").args(["-c", script]).current_dir(folder.path()).output().unwrap();
    assert_eq!(String::from_utf8(output.stdout).unwrap(), "--priority\n");
}

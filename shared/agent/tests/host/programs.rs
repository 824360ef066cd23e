//! A command whose file cannot be run says why.

use std::process::Command;

use serde_json::json;
use spillway_engine::model::mailbox::{Ending, WorkerSetup};

use crate::rig::{Rig, assert_says, is_rerun_without_privilege};

/// Makes each file with a shell, as `Rig::install` does and for its reason.
fn rig_with(files: &str) -> Rig {
    let rig = Rig::ready();
    let script = format!("cd $DIR; new() {{ printf \"$2\" > $1; chmod 755 $1; }}\n{files}");
    assert!(Command::new("sh").args(["-ec", &script]).envs(&rig.settings.environment).status().unwrap().success());
    rig
}

const FILES: &str = r#"
    new windows '#!/bin/sh\r\nif true; then\r\n:\r\nfi\r\n'
    new windows-env '#!/usr/bin/env sh\r\n:\r\n'
    new no-interpreter '#!/opt/gone/python -u\n'
    new no-interpreter-env '#!/usr/bin/env pyhton3\n'
    new no-shebang 'print(1)\n'
    new marked '\357\273\277#!/bin/sh\n'
    new empty ''
    new plain '#!/bin/sh\n'; chmod 644 plain
    new foreign '\177ELF\2\1\1\0\0\0\0\0\0\0\0\0\2\0\53\0\1\0\0\0'
    new for-windows 'MZ\220\0'
    new fails '#!/usr/bin/env sh\nexit 127\n'
    mkdir folder; ln -s /opt/gone/run dangling
"#;

#[test]
fn the_reason_names_what_is_wrong_with_the_file() {
    let mut rig = rig_with(FILES);
    for (name, cause) in [
        ("windows", "Windows line ends"),
        ("windows-env", "Windows line ends"),
        ("no-interpreter", "/opt/gone/python"),
        ("no-interpreter-env", "pyhton3"),
        ("no-shebang", "no #! line"),
        ("marked", "byte order mark"),
        ("empty", "it is empty"),
        ("plain", "chmod +x"),
        ("foreign", "built for another architecture"),
        ("for-windows", "a program for Windows"),
        ("folder", "it is a folder"),
        ("dangling", "a link to /opt/gone/run"),
        ("absent", "No such file"),
    ] {
        assert_says(rig.run(rig.spec(json!({"command": [rig.path(name)]}))), &["NotStarted", cause]);
    }
    assert_says(rig.run(rig.spec(json!({"command": ["windows"]}))), &["NotStarted", "Windows line ends"]);
    assert_says(rig.run(rig.spec(json!({"command": ["sh run.sh"]}))), &["NotStarted", "each argument as an item"]);
}

#[test]
fn a_failure_behind_a_shell_mentions_it() {
    let mut rig = rig_with(FILES);
    let path = |name: &str| rig.path(name).to_str().unwrap().to_owned();
    let cases = [
        (json!(["sh", path("windows")]), Some("Windows line ends")),
        (json!(["sh", "-ec", path("windows") + " --fast"]), Some("Windows line ends")),
        (json!(["sh", "-c", "no-interpreter"]), Some("/opt/gone/python")),
        (json!(["foreign"]), Some("another architecture")),
        (json!(["fails"]), None),
    ];
    for (command, cause) in cases {
        let attempt = rig.start(rig.spec(json!({"command": command})));
        let ending = rig.ending(&attempt);
        match cause {
            Some(cause) => assert_says(rig.report(&attempt), &[cause]),
            None => assert_eq!((ending, rig.report(&attempt).stderr_tail), (Ending::Exited(127), None)),
        }
    }
}

#[test]
fn a_folder_in_path_that_may_not_be_entered_hides_nothing_else() {
    if !is_rerun_without_privilege("true") {
        return;
    }
    let mut rig = rig_with("mkdir closed tools; ln -s loop loop; rm nvidia-smi; chmod 0 closed");
    rig.close();
    let path = ["closed", "loop", "tools"].map(|name| rig.path(name).to_str().unwrap().to_owned());
    rig.set("PATH", &path.join(":"));
    let mut rig = rig.prepared(WorkerSetup::default());
    assert_eq!(rig.state().hardware.gpus, 0);
    assert_says(rig.run(rig.spec(json!({"command": ["pyhton"]}))), &["NotStarted", "No such file"]);
    assert_says(rig.run(rig.spec(json!({"command": [rig.path("closed/run")]}))), &["closed may not be entered"]);

    rig.install("tools/nvidia-smi", "echo 0, GPU-a, 15360, Tesla T4");
    rig.close();
    assert_eq!(rig.prepared(WorkerSetup::default()).state().hardware.gpus, 1);
}

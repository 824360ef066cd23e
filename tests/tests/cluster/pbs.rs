//! PBS, against the stand-in beside this file.

use std::fs;
use std::process::Command;

use spillway_tests::{LoginNode, repository_file, wait_until};

use crate::support::*;

/// Jobs would outlive a test that fails.
struct Jobs<'a>(&'a LoginNode);

impl Drop for Jobs<'_> {
    fn drop(&mut self) {
        let _ = Command::new("sh").args(["-c", "qdel $(qselect)"]).envs(&self.0.env).output();
    }
}

#[test]
fn a_sweep_keeps_within_the_sites_cap_and_a_job_that_can_never_run_is_noticed() {
    let login = LoginNode::empty();
    let pools = [
        pool("hpc", "pbs", "90m", 3) + "submit_args = ['-q', 'workq', '-l', 'select=1:ncpus=2']",
        pool("huge", "pbs", "1h", 1) + "submit_args = ['-l', 'select=1:ncpus=999']",
        pool("refused", "pbs", "1h", 1) + "submit_args = ['-q', 'nope']",
    ];
    let stack = stack_with(&pools.concat());
    let (code, said) = dry_run(&stack, &login, "hpc");
    assert!(code == 1 && said.contains("qsub is not on the PATH"), "{said}");
    for name in ["qsub", "qstat", "qselect", "qdel"] {
        let (script, site) = (repository_file("tests/tests/cluster/pbs.py"), login.path(""));
        login.install(name, &format!("python3 {} {} {name}", script.display(), site.display()));
    }
    let (code, said) = dry_run(&stack, &login, "hpc");
    assert!(code == 0 && said.contains("-l walltime=01:30:00 -r n") && login.path("1.server.ended").exists(), "{said}");
    assert!(dry_run(&stack, &login, "refused").1.contains("qsub: Unknown queue"));

    let _jobs = Jobs(&login);
    fs::write(login.path("cap"), "1").unwrap();
    let mut allocator = allocate(&stack, &login, "hpc");
    let script = "echo $PBS_JOBID >$DIR/job; until [ -e $DIR/go ]; do sleep 0.2; done";
    (0..4).for_each(|n| run_on(&stack, "hpc", &format!("t{n}"), script));
    assert_eq!(written(&stack, "job"), "2.server\n");
    wait_until("the cap to be told", || stack.cli(&["decisions"]).contains("would exceed"));
    pool_says(&stack, "hpc", "\"active\"");
    fs::write(stack.path("go"), "").unwrap();
    (0..4).for_each(|n| drop(succeeded(&stack, &format!("t{n}"))));

    fs::remove_file(login.path("cap")).unwrap();
    let mut other = allocate(&stack, &login, "huge");
    run_on(&stack, "huge", "never", "true");
    pool_says(&stack, "huge", "Can Never Run: Insufficient amount of resource: ncpus (R: 999 A: 16 T: 16)");
    stack.cli(&["cancel", "never"]);
    wait_until("nothing to be left", || login.job_folders().is_empty());
    assert!(allocator.stop() && other.stop());
    let left = login.command(&stack, "qselect").output().unwrap().stdout;
    assert_eq!(String::from_utf8_lossy(&left).trim(), "");
}

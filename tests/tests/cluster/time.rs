//! A trial that outlasts its allocation goes on from its checkpoint, and uses no retry.

use spillway_tests::{Slurm, Stack, wait_until};

use crate::support::*;

/// Saves on SIGTERM and then exits at once with 0, as many programs do. It ends only where it finds what it saved.
const SAVES: &str = r#"cd $SPILLWAY_CHECKPOINT_DIR
if [ -e saved ]; then cat saved >$DIR/resumed; exit; fi
trap 'echo $SLURM_JOB_ID >saved; exit 0' TERM
echo $SLURM_JOB_ID >$DIR/started
sleep 600 & wait; sleep 600"#;

fn assert_goes_on_elsewhere(stack: &Stack, job: &str) {
    let outcome = succeeded(stack, "t");
    assert_eq!((&outcome["attempt"], &*written(stack, "resumed")), (&2.into(), job), "{outcome}");
}

#[test]
fn the_agent_leaves_before_the_time_limit() {
    let slurm = Slurm::start(2);
    let stack = stack_with(&pool("hpc", "slurm", "1m", 1));
    let _allocator = allocate(&stack, &slurm.login, "hpc");
    run_on(&stack, "hpc", "t", SAVES);
    let job = written(&stack, "started");
    assert_goes_on_elsewhere(&stack, &job);
    assert!(slurm.jobs("COMPLETED", OURS).contains(&job.trim().to_owned()));
}

#[test]
fn a_job_that_is_pre_empted_hands_its_trial_back() {
    let slurm = Slurm::start(1);
    let stack = stack_with(&pool("hpc", "slurm", "10m", 1));
    let _allocator = allocate(&stack, &slurm.login, "hpc");
    run_on(&stack, "hpc", "t", SAVES);
    let job = written(&stack, "started");
    slurm.run("sbatch", &["--partition=urgent", "--wrap=true"]);
    wait_until("the job to be pre-empted", || slurm.jobs("PREEMPTED", OURS) == [job.trim()]);
    assert_goes_on_elsewhere(&stack, &job);
}

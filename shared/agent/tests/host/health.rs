//! GPUs, set-up and health. No GPU is involved: `nvidia-smi` is a script.

use std::time::Duration;

use spillway_engine::basics::time::Span;
use spillway_engine::basics::units::Size;
use spillway_engine::model::mailbox::{AttemptSpec, Condition, Ending, WorkerSetup};

use crate::rig::{Rig, assert_says, is_alive, wait_for};

fn list_gpus(rig: &Rig, count: u32) {
    rig.install(
        "nvidia-smi",
        &format!(r#"for i in $(seq 0 {}); do echo "$i, GPU-$i, 23028, NVIDIA A10G"; done"#, count - 1),
    );
}

fn setup(script: &str) -> WorkerSetup {
    WorkerSetup { setup: Some(script.to_owned()), ..WorkerSetup::default() }
}

fn check(script: &str) -> WorkerSetup {
    WorkerSetup { health_check: ["sh", "-c", script].map(str::to_owned).into(), ..WorkerSetup::default() }
}

#[test]
fn each_trial_sees_its_own_gpus() {
    let rig = Rig::new();
    list_gpus(&rig, 4);
    let mut rig = rig.prepared(WorkerSetup::default());
    let hardware = rig.state().hardware;
    assert_eq!((hardware.gpus, hardware.gpu.as_deref(), hardware.vram_mib), (4, Some("NVIDIA A10G"), 23028));
    let spec = AttemptSpec { gpus: vec![1, 3], ..rig.shell("echo $CUDA_VISIBLE_DEVICES $CUDA_DEVICE_ORDER") };
    assert_eq!(rig.printed(spec), ["1,3 PCI_BUS_ID"]);
    assert_says(rig.run(AttemptSpec { gpus: vec![4], ..rig.shell("true") }), &["HandedBack", "only 4"]);
}

#[test]
fn in_a_slurm_job_only_the_allocation_is_offered() {
    let mut rig = Rig::new();
    list_gpus(&rig, 4);
    for (name, value) in [("CUDA_VISIBLE_DEVICES", "2,3"), ("SLURM_CPUS_ON_NODE", "1"), ("SLURM_MEM_PER_NODE", "512")] {
        rig.set(name, value);
    }
    let mut rig = rig.prepared(WorkerSetup::default());
    let hardware = rig.state().hardware;
    assert_eq!((hardware.gpus, hardware.cpus, hardware.memory_mib), (2, 1, 512));
    assert_eq!(rig.printed(AttemptSpec { gpus: vec![0], ..rig.shell("echo $CUDA_VISIBLE_DEVICES") }), ["2"]);
}

#[test]
fn a_hung_nvidia_smi_is_killed_and_named() {
    let mut rig = Rig::new();
    rig.settings.health_timeout = Duration::from_secs(3);
    rig.install("nvidia-smi", "echo $$ >> $DIR/pids; exec sleep 600");
    rig.boot();
    assert_says(rig.prepare(WorkerSetup::default()), &["Unhealthy", "nvidia-smi did not answer"]);
    wait_for("nvidia-smi to end", || rig.lines("pids", 1).iter().all(|pid| !is_alive(pid)).then_some(()));
}

#[test]
fn a_gpu_missing_at_boot_keeps_trials_away() {
    let mut rig = Rig::new();
    rig.settings.expect_gpus = 2;
    list_gpus(&rig, 1);
    rig.boot();
    assert_says(rig.prepare(WorkerSetup::default()), &["Unhealthy", "found 1 of 2 GPUs"]);
    rig.install("nvidia-smi", "echo 'Failed to initialize NVML: Driver/library version mismatch'; exit 18");
    assert_says(rig.prepare(WorkerSetup::default()), &["Unhealthy", "version mismatch"]);
}

#[test]
fn a_trial_that_fails_because_its_gpu_fell_off_the_bus_is_handed_back() {
    let rig = Rig::new();
    list_gpus(&rig, 2);
    let mut rig = rig.prepared(WorkerSetup::default());
    assert_eq!(rig.run(rig.shell("exit 1")), Ending::Exited(1));
    list_gpus(&rig, 1);
    assert_says(rig.run(rig.shell("exit 1")), &["HandedBack", "exited with 1", "GPU-1) has disappeared"]);
    assert_says(rig.state().condition, &["Unhealthy", "has disappeared"]);
    assert_eq!(rig.state().hardware.gpus, 2);
}

#[test]
fn a_full_disk_keeps_trials_away() {
    let mut rig = Rig::new();
    rig.settings.min_free_disk = Size::gib(1 << 30);
    rig.boot();
    assert_says(rig.prepare(WorkerSetup::default()), &["Unhealthy", "the disk is full"]);
    assert_says(rig.run(rig.shell("touch $DIR/ran")), &["HandedBack", "the disk is full"]);
    assert!(!rig.path("ran").exists());
}

#[test]
fn the_pools_health_check_takes_a_worker_out_and_brings_it_back() {
    let mut rig = Rig::new();
    rig.settings.health_interval = Duration::from_millis(100);
    let rig = rig.prepared(check("if [ -e $DIR/broken ]; then echo '/data is not mounted'; exit 4; fi"));
    rig.touch("broken");
    assert_eq!(rig.fault(), "the health check exited with 4: /data is not mounted");
    std::fs::remove_file(rig.path("broken")).unwrap();
    wait_for("health", || (rig.state().condition == Condition::Ready).then_some(()));
}

#[test]
fn a_long_setup_runs_once_until_it_changes() {
    let script = format!("{}echo first >> $DIR/runs", "# longer than user data may be\r\n".repeat(10_000));
    let mut rig = Rig::new().prepared(setup(&script));
    assert_eq!(rig.prepare(WorkerSetup { health_check: vec!["true".into()], ..setup(&script) }), Condition::Ready);
    rig.crash();
    let mut rig = rig.prepared(setup(&script));
    assert_eq!(rig.prepare(setup("#!/usr/bin/env sh\necho second >> $DIR/runs")), Condition::Ready);
    assert_eq!(rig.lines("runs", 2), ["first", "second"]);
}

#[test]
fn a_failed_setup_shows_its_output_and_a_new_one_cures_it() {
    let mut rig = Rig::new();
    rig.boot();
    let failed = rig.prepare(setup("echo 'no package torhc' >&2\n(exit 7)\necho unreached"));
    assert_eq!(failed, Condition::Unhealthy("the set-up exited with 7: no package torhc".into()));
    assert_eq!(rig.state().worker_setup, None);
    let logged = || rig.services().streams.get("/spillway/lab/agents:rig-1")?.first().cloned();
    assert_eq!(wait_for("the agent's log", logged), "no package torhc");

    let endless = WorkerSetup { setup_timeout: Span(Duration::from_millis(300)), ..setup("sleep 600") };
    assert_says(rig.prepare(endless), &["did not finish in 300ms"]);
    assert_eq!(rig.prepare(setup("true")), Condition::Ready);
}

#[test]
fn a_setup_may_install_the_driver_and_leave_a_daemon() {
    let script = "echo 'echo 0, GPU-0, 15360, Tesla T4' >> $DIR/nvidia-smi
        (for i in $(seq 2400); do [ -e $DIR/go ] || sleep 0.05; done; echo talking; echo alive > $DIR/daemon) &";
    let rig = Rig::new().prepared(setup(script));
    assert_eq!(rig.state().hardware.gpus, 1);
    rig.touch("go");
    assert_eq!(rig.lines("daemon", 1), ["alive"]);
}

#[test]
fn a_clock_that_is_off_is_named_and_loses_no_log() {
    let mut rig = Rig::ready();
    rig.printed(rig.shell("true"));
    assert_eq!(rig.state().clock_skew_secs, None);
    rig.services().ahead_secs = -3 * 3600;
    assert_eq!(rig.printed(rig.shell("echo on time")), ["on time"]);
    let skew = rig.state().clock_skew_secs.unwrap();
    assert!(skew.abs_diff(3 * 3600) < 30, "{skew}");
}

//! A cluster pool in front of a scenario's cloud pools, with the faults that concern it.

use std::fmt::Write;
use std::time::Duration;

use fastrand::Rng;

use super::dice::{one_in, pick, within};
use crate::coverage::Fault;
use crate::world::cluster::{POOL, Site};
use crate::world::computer::hardware_of;

const INCIDENTS: [Fault; 13] = [
    Fault::ControllerDown,
    Fault::SubmitsRefused,
    Fault::SubmitCapFilled,
    Fault::JobsNeverStart,
    Fault::JobsBroken,
    Fault::JobPreempted,
    Fault::NodeFails,
    Fault::JobCancelled,
    Fault::JobForgotten,
    Fault::AllocatorKilled,
    Fault::AllocatorStopped,
    Fault::AllocatorDoubled,
    Fault::AllocatorCutOff,
];

pub(super) struct ClusterPool {
    pub site: Site,
    /// Its table, in the first config and in the other.
    pub tables: [String; 2],
    pub incidents: Vec<(Duration, Fault)>,
    pub odds: Vec<(Fault, f64)>,
}

impl ClusterPool {
    pub fn draw(rng: &mut Rng, storm: Duration) -> ClusterPool {
        let site = Site {
            like: pick(rng, &["g5.2xlarge", "g5.12xlarge"]),
            nodes: pick(rng, &[1, 2, 100]),
            wait: 0..=pick(rng, &[5, 60, 600]),
            submit_cap: pick(rng, &[1, 2, usize::MAX, usize::MAX]),
        };
        let has = hardware_of(site.like).unwrap_or_default();
        let mut table =
            format!("[pools.{POOL}]\nscheduler = \"slurm\"\nboot_timeout = \"2m\"\nsetup_timeout = \"2m\"\n");
        let args = [format!("--gres=gpu:{}", has.gpus), format!("-c{}", has.cpus), format!("--mem={}", has.memory_mib)];
        // The longest timeout fits, and leaves a few minutes.
        let _ = writeln!(table, "submit_args = {args:?}\ntime_limit = \"{}m\"", rng.u32(13..=18));
        let _ = writeln!(table, "idle_timeout = \"{}s\"\nmax_workers = 4", pick(rng, &[0, 20, 200]));
        let optional = [
            format!("max_queued = {}", rng.u32(1..=2)),
            format!("slots = {}", rng.u32(2..=4)),
            format!("max_wait = \"{}s\"", rng.u32(10..=200)),
            format!("wait_cost = {}", pick(rng, &[0.1, 4.0, 30.0])),
            "labels = { site = \"lab\" }".to_owned(),
        ];
        optional.iter().filter(|_| one_in(rng, 3)).for_each(|line| table += &format!("{line}\n"));
        let table = table.replace("max_workers = 4", &format!("max_workers = {}", rng.u32(1..=4)));
        let other = match rng.u8(..4) {
            0 => String::new(),
            1 => table.replace("submit_args = [", "submit_args = [\"--qos=other\", "),
            2 => table.replace("max_workers = 4", "max_workers = 1").replace("max_workers = 3", "max_workers = 1"),
            _ => table.clone(),
        };
        let kinds = Vec::from_iter((0..rng.usize(1..=4)).map(|_| pick(rng, &INCIDENTS)));
        let incidents = (0..rng.usize(0..=6)).map(|_| (within(rng, storm), pick(rng, &kinds))).collect();
        let odds = Vec::from_iter(one_in(rng, 3).then(|| (Fault::ControllerTimesOut, pick(rng, &[0.05, 0.3]))));
        ClusterPool { site, tables: [table, other], incidents, odds }
    }
}

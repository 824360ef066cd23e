//! Pretend machines: a real agent process for each instance that the emulator runs.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use tokio::sync::oneshot;
use tokio::task::JoinSet;

use super::environment::{self, Variables};
use super::keeper;
use super::machine::Machine;
use super::metadata::Metadata;
use crate::support::output;

/// What every machine is started from.
#[derive(Clone)]
pub struct Image {
    pub dir: PathBuf,
    pub agent: PathBuf,
    pub boot_time: Duration,
    pub account: Variables,
}

pub struct Machines {
    image: Image,
    /// Dropping a machine's sender ends it.
    power: BTreeMap<String, oneshot::Sender<()>>,
    running: JoinSet<()>,
}

impl Machines {
    pub fn new(image: Image) -> Self {
        Self { image, power: BTreeMap::new(), running: JoinSet::new() }
    }

    /// Boots those of `machines` that are new, and kills all that are not among them.
    pub fn keep_only(&mut self, machines: Vec<Machine>) {
        self.power.retain(|id, _| machines.iter().any(|machine| machine.id == *id));
        while self.running.try_join_next().is_some() {}
        for machine in machines {
            self.power.entry(machine.id.clone()).or_insert_with(|| {
                let (power, off) = oneshot::channel();
                let image = self.image.clone();
                self.running.spawn(async move {
                    if let Err(error) = run(&image, &machine, off).await {
                        output::note(format!("machine {} cannot start its agent: {error:#}", machine.id));
                    }
                });
                power
            });
        }
    }

    pub async fn stop(mut self) {
        self.power.clear();
        self.running.join_all().await;
    }
}

async fn run(image: &Image, machine: &Machine, mut off: oneshot::Receiver<()>) -> Result<()> {
    if tokio::time::timeout(image.boot_time, &mut off).await.is_ok() {
        return Ok(());
    }
    // A group without Spillway's tags is somebody else's, and its machines have no agent.
    let (Some(deployment), Some(pool)) = (&machine.deployment, &machine.pool) else { return Ok(()) };
    let faults = image.dir.join("faults");
    if faults.join(format!("no-agent.{pool}")).exists() {
        return Ok(());
    }

    let disk = image.dir.join("machines").join(&machine.id);
    fs::create_dir_all(&disk)?;
    let log = File::create(disk.join("agent.log"))?;
    let metadata = Metadata::of(machine.clone(), faults.join(format!("interrupt.{}", machine.id))).await?;
    let mut command = keeper::command(&image.agent, Some(&disk.join("agent.pid")))?;
    for name in environment::inherited() {
        command.env_remove(name);
    }
    let keeper = command
        .args(["--deployment", deployment, "--pool", pool, "--instance-arn", &machine.arn])
        .args(["--pretend", &machine.hardware.to_string()])
        .arg("--state-dir")
        .arg(disk.join("state"))
        .envs(&image.account)
        .env(environment::METADATA_ENDPOINT, &metadata.endpoint)
        .stdout(log.try_clone()?)
        .stderr(log)
        .spawn()?;

    let _ = off.await;
    keeper::stop(keeper).await;
    let _ = fs::remove_file(disk.join("agent.pid"));
    let _ = fs::remove_dir_all(disk.join("state"));
    Ok(())
}

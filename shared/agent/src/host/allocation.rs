//! What an agent does differently in a job of a cluster pool: its keys are in a file, and it leaves nothing on the node.

use std::path::PathBuf;

use anyhow::anyhow;
use aws_config::SdkConfig;
use spillway_engine::table::key::Key;
use spillway_store::DynamoStore;
use tokio::task::JoinHandle;

use crate::base::Settings;
use crate::base::disk::remove_or_warn;
use crate::cluster::{JobFolder, keep_fresh, reach, with_keys_of};

/// Dropped as the agent exits.
pub struct Allocation {
    folder: JobFolder,
    state_dir: PathBuf,
    renewal: JoinHandle<()>,
}

impl Allocation {
    /// An error ends the job, and is the end of its output, which the pool's state shows.
    pub async fn enter(
        folder: JobFolder,
        aws: SdkConfig,
        settings: &Settings,
    ) -> anyhow::Result<(SdkConfig, Allocation)> {
        let Settings { deployment, mailbox, state_dir, .. } = settings;
        let aws = with_keys_of(&folder, aws).map_err(|cause| anyhow!("{cause}; the job is no longer wanted"))?;
        let remedy = "put `export HTTPS_PROXY=http://HOST:PORT` in the pool's setup";
        reach(&DynamoStore::new(&aws, deployment), &Key::orders(mailbox), remedy).await?;
        let renewal = tokio::spawn(keep_fresh(folder.clone(), aws.clone(), deployment.clone(), mailbox.clone()));
        Ok((aws, Allocation { folder, state_dir: state_dir.clone(), renewal }))
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        self.renewal.abort();
        self.folder.remove_keys();
        remove_or_warn(&self.state_dir);
    }
}

//! An allocation's keys, as the agent in its job uses and renews them.

use std::sync::Mutex;
use std::time::SystemTime;

use aws_config::SdkConfig;
use aws_credential_types::Credentials;
use aws_credential_types::provider::{self, ProvideCredentials, SharedCredentialsProvider};
use spillway_control::allocator::keys::KeyAsker;
use spillway_engine::basics::time::MINUTE;
use spillway_engine::model::allocation_keys::RENEW_AFTER;
use spillway_engine::model::files::access::Keys;
use spillway_store::DynamoStore;
use tokio::time::sleep;

use super::JobFolder;
use crate::base::{Clock, GrantsFunction, lock, new_secret};

/// The file is read again each minute, so it does not matter who renews it, or what this machine's clock says.
#[derive(Debug)]
struct FromFile {
    folder: JobFolder,
    /// For while a shared file system is away.
    last: Mutex<Keys>,
}

impl ProvideCredentials for FromFile {
    fn provide_credentials<'a>(&'a self) -> provider::future::ProvideCredentials<'a>
    where
        Self: 'a,
    {
        provider::future::ProvideCredentials::new(async {
            let folder = self.folder.clone();
            // Such a file system may also hang, and must not take the agent's only thread with it.
            let read = tokio::time::timeout(MINUTE / 60, tokio::task::spawn_blocking(move || folder.keys())).await;
            let keys = &mut *lock(&self.last);
            if let Ok(Ok(Ok(read))) = read {
                *keys = read;
            }
            let until = Some(SystemTime::now() + MINUTE);
            Ok(Credentials::new(&keys.id, &keys.secret.0, Some(keys.token.0.clone()), until, "allocation"))
        })
    }
}

/// Whatever other keys the user's home holds, only these are used.
pub fn with_keys_of(folder: &JobFolder, aws: SdkConfig) -> Result<SdkConfig, String> {
    let keys = FromFile { last: Mutex::new(folder.keys()?), folder: folder.clone() };
    Ok(aws.into_builder().credentials_provider(SharedCredentialsProvider::new(keys)).build())
}

/// Never returns. It begins at once, since the keys have aged in the queue if the allocator has been away.
pub async fn keep_fresh(folder: JobFolder, aws: SdkConfig, deployment: String, name: String) {
    let clock = Clock::default();
    let aws = clock.watching(&aws);
    let renew = async || {
        let (store, grants) = (DynamoStore::new(&aws, &deployment), GrantsFunction::new(&aws, &deployment));
        let asked = KeyAsker::new(store, grants, &name, new_secret()?).ask(&name, clock.now()).await;
        let (keys, folder) = (asked.map_err(|cause| cause.to_string())?, folder.clone());
        tokio::task::spawn_blocking(move || folder.write_keys(&keys)).await.map_err(|error| error.to_string())?
    };
    loop {
        let renewed = renew().await.inspect_err(|cause| tracing::warn!("the keys were not renewed: {cause}"));
        sleep(if renewed.is_ok() { RENEW_AFTER } else { MINUTE }).await;
    }
}

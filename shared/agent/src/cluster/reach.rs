//! The first call to AWS from a cluster, where a firewall is the likeliest thing to be wrong.

use std::time::Duration;

use anyhow::bail;
use nix::unistd::gethostname;
use spillway_control::store::{Store, StoreError};
use spillway_engine::table::Item;
use spillway_engine::table::key::Key;
use tokio::time::{Instant, sleep};

/// The node is held meanwhile, and does nothing.
const PATIENCE: Duration = Duration::from_secs(10);

/// `remedy` says where a proxy is set for this machine.
pub async fn reach(store: &impl Store, key: &Key, remedy: &str) -> anyhow::Result<Option<Item>> {
    let began = Instant::now();
    let cause = loop {
        match store.get(key).await {
            Err(StoreError::Unavailable(cause)) if began.elapsed() >= PATIENCE || is_answer(&cause) => break cause,
            Err(StoreError::Unavailable(_)) => sleep(PATIENCE / 5).await,
            answer => return Ok(answer?),
        }
    };
    if is_answer(&cause) {
        bail!("cannot read the mailbox: {cause}");
    }
    let host = gethostname()?.to_string_lossy().into_owned();
    let names = ["HTTPS_PROXY", "https_proxy", "ALL_PROXY", "all_proxy"];
    match names.iter().find_map(|name| Some((name, std::env::var(name).ok().filter(|url| !url.is_empty())?))) {
        Some((name, url)) => bail!("cannot reach AWS from {host}, with {name} at {}: {cause}", without_password(&url)),
        None => bail!("cannot reach AWS from {host} ({cause}), and HTTPS_PROXY is not set; if it needs one, {remedy}"),
    }
}

/// Whether the way is open, and the fault is with the keys or the deployment.
fn is_answer(cause: &str) -> bool {
    ["AccessDenied", "ExpiredToken", "UnrecognizedClient", "InvalidSignature", "is it deployed", "credential"]
        .iter()
        .any(|words| cause.contains(words))
}

fn without_password(url: &str) -> &str {
    url.rsplit('@').next().unwrap_or(url)
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_proxy_is_named_without_its_password() {
        assert_eq!(super::without_password("http://ada:p@ss@proxy:3128"), "proxy:3128");
    }
}

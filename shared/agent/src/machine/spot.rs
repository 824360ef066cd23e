//! The two-minute notice that EC2 gives before it takes a spot machine back.

use std::time::Duration;

use aws_config::imds;
use aws_config::provider_config::ProviderConfig;

/// AWS advises every 5 s. Each second sooner is a second more for the trial to save its work.
const INTERVAL: Duration = Duration::from_secs(2);

pub struct Spot(imds::Client);

impl Spot {
    /// The client speaks IMDSv2 and honours `AWS_EC2_METADATA_SERVICE_ENDPOINT`.
    pub fn new() -> Spot {
        let config = ProviderConfig::without_region().with_http_client(spillway_aws::http_client());
        Spot(imds::Client::builder().configure(&config).max_attempts(1).build())
    }

    /// Never returns on a machine that is not being reclaimed, where the path answers 404.
    pub async fn interruption(self) {
        loop {
            if let Ok(notice) = self.0.get("/latest/meta-data/spot/instance-action").await {
                let notice: serde_json::Value = serde_json::from_str(notice.as_ref()).unwrap_or_default();
                if let Some(action) = notice["action"].as_str() {
                    tracing::warn!(action, time = notice["time"].as_str(), "spot interruption notice");
                    return;
                }
            }
            tokio::time::sleep(INTERVAL).await;
        }
    }
}

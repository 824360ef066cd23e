//! Users' own buckets on the local stack.

use anyhow::Result;
use aws_config::SdkConfig;
use aws_sdk_s3::types::CreateBucketConfiguration;
use spillway_engine::config::Config;

/// A new account has none, so those that the config names are made, empty.
pub async fn create_named(aws: &SdkConfig, region: &str, config: &Config) -> Result<()> {
    let client = aws_sdk_s3::Client::new(aws);
    // S3 refuses to be told its first region.
    let place =
        (region != "us-east-1").then(|| CreateBucketConfiguration::builder().location_constraint(region.into()));
    for bucket in config.named_buckets() {
        let create = client.create_bucket().set_create_bucket_configuration(place.clone().map(|place| place.build()));
        create.bucket(bucket).send().await?;
    }
    Ok(())
}

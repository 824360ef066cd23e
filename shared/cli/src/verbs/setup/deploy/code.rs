//! Puts the functions' code and the agent where AWS reads them.
//!
//! The bucket remembers the hash of what `spillway deploy` last gave each function, and a function is deployed again
//! only when that changes. So code that somebody shipped with `cargo lambda deploy` stays until the next new build.

use std::io::{Cursor, Write};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use aws_config::SdkConfig;
use aws_sdk_lambda::types::LastUpdateStatus;
use aws_sdk_s3::types::{Delete, ObjectIdentifier};
use sha2::{Digest, Sha256};
use tokio::process::Command;
use zip::write::{SimpleFileOptions, ZipWriter};

use super::telling::OrExplain;
use crate::support::programs::{self, Architecture, Artifacts};
use crate::support::python_tool;

/// A second apart.
const UPDATE_POLLS: u32 = 600;

/// One binary, built for AWS.
pub struct Program {
    pub name: &'static str,
    architecture: Architecture,
    path: PathBuf,
    hash: String,
}

impl Program {
    pub fn read(artifacts: &Artifacts, architecture: Architecture, name: &'static str) -> Result<Self> {
        let path = std::path::absolute(artifacts.path(architecture, name))?;
        let bytes = std::fs::read(&path)
            .with_context(|| format!("there is no {architecture} build of {name} at {}", path.display()))?;
        Ok(Self { name, architecture, path, hash: format!("{:x}", Sha256::digest(bytes)) })
    }

    /// A new agent gets a new key, hence a new launch template, so machines are replaced as they fall idle.
    pub fn agent_key(&self) -> String {
        format!("agent/{}/{}", &self.hash[..16], self.name)
    }

    /// `infra/core.yaml` reads the `zip`.
    fn function_key(&self, extension: &str) -> String {
        format!("functions/{}/{}.{extension}", self.architecture, self.name)
    }

    /// Returns once the new code is what runs. The function's zip must be in `bucket` already.
    pub async fn deploy_function(&self, aws: &SdkConfig, function: &str, bucket: &Bucket) -> Result<()> {
        // Lambda refuses an update while another is under way, and runs the old code until this one is over.
        settled(aws, function).await?;
        self.send_code(aws, function, bucket).await?;
        settled(aws, function).await?.map_or(Ok(()), |cause| bail!("Lambda refused the code of {function}: {cause}"))
    }

    async fn send_code(&self, aws: &SdkConfig, function: &str, bucket: &Bucket) -> Result<()> {
        // cargo-lambda needs cargo, which the user of a release archive may lack. This is the call that it makes.
        if python_tool::run(Command::new("cargo").arg("--version")).await.is_err() {
            let update = aws_sdk_lambda::Client::new(aws).update_function_code().function_name(function);
            let updated = update.s3_bucket(&bucket.name).s3_key(self.function_key("zip")).send().await;
            return updated.map(drop).or_explain(format!("update the code of {function}"));
        }
        // It needs a package too, and would apply the settings of whichever one the user happens to be in.
        let package = tempfile::tempdir()?;
        std::fs::write(package.path().join("Cargo.toml"), "[workspace]\n")?;
        let mut command = programs::cargo_lambda().await?;
        command.args(["deploy", function, "--binary-path"]).arg(&self.path).current_dir(&package);
        command.args(aws.region().iter().flat_map(|region| ["--region", region.as_ref()]));
        command.args(aws.endpoint_url().iter().flat_map(|url| ["--endpoint-url", url]));
        python_tool::run(&mut command).await.with_context(|| format!("cargo lambda deploy failed for {function}"))
    }
}

/// Waits until no update of the function is under way. Returns why the last one failed, if it did.
async fn settled(aws: &SdkConfig, function: &str) -> Result<Option<String>> {
    let lambda = aws_sdk_lambda::Client::new(aws);
    for _ in 0..UPDATE_POLLS {
        let found = lambda.get_function_configuration().function_name(function).send().await;
        let found = found.or_explain(format!("read the function {function}"))?;
        match found.last_update_status {
            Some(LastUpdateStatus::InProgress) => tokio::time::sleep(Duration::from_secs(1)).await,
            Some(LastUpdateStatus::Failed) => return Ok(Some(found.last_update_status_reason.unwrap_or_default())),
            _ => return Ok(None),
        }
    }
    bail!("Lambda is still updating {function}; run this again later")
}

pub struct Bucket {
    client: aws_sdk_s3::Client,
    name: String,
}

impl Bucket {
    pub fn new(aws: &SdkConfig, name: &str) -> Self {
        Self { client: aws_sdk_s3::Client::new(aws), name: name.to_owned() }
    }

    pub async fn is_deployed(&self, function: &Program) -> Result<bool> {
        match self.client.get_object().bucket(&self.name).key(function.function_key("deployed")).send().await {
            Ok(marker) => Ok(marker.body.collect().await?.to_vec() == function.hash.as_bytes()),
            Err(error) if error.as_service_error().is_some_and(|error| error.is_no_such_key()) => Ok(false),
            Err(error) => Err(error).or_explain(format!("read the bucket {}", self.name)),
        }
    }

    pub async fn mark_deployed(&self, function: &Program) -> Result<()> {
        self.put(function.function_key("deployed"), function.hash.clone().into_bytes()).await
    }

    /// What CloudFormation gives the function when it creates it.
    pub async fn upload_function(&self, function: &Program) -> Result<()> {
        let mut zip = ZipWriter::new(Cursor::new(Vec::new()));
        zip.start_file("bootstrap", SimpleFileOptions::default().unix_permissions(0o755).compression_level(Some(1)))?;
        zip.write_all(&tokio::fs::read(&function.path).await?)?;
        self.put(function.function_key("zip"), zip.finish()?.into_inner()).await
    }

    pub async fn upload_agent(&self, agent: &Program) -> Result<()> {
        if self.client.head_object().bucket(&self.name).key(agent.agent_key()).send().await.is_err() {
            self.put(agent.agent_key(), tokio::fs::read(&agent.path).await?).await?;
        }
        Ok(())
    }

    /// CloudFormation deletes only an empty bucket.
    pub async fn empty(&self) -> Result<()> {
        let mut pages = self.client.list_objects_v2().bucket(&self.name).into_paginator().send();
        while let Some(page) = pages.try_next().await.or_explain(format!("list the bucket {}", self.name))? {
            let objects = page.contents().iter().map(|o| ObjectIdentifier::builder().set_key(o.key.clone()).build());
            let objects = objects.collect::<Result<Vec<_>, _>>()?;
            if !objects.is_empty() {
                let delete = Delete::builder().set_objects(Some(objects)).build()?;
                let deleted = self.client.delete_objects().bucket(&self.name).delete(delete).send().await;
                deleted.or_explain(format!("empty the bucket {}", self.name))?;
            }
        }
        Ok(())
    }

    async fn put(&self, key: String, bytes: Vec<u8>) -> Result<()> {
        let put = self.client.put_object().bucket(&self.name).key(&key).body(bytes.into()).send().await;
        put.map(drop).or_explain(format!("upload {key} to {}", self.name))
    }
}

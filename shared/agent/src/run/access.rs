//! A task's own way into AWS: a role and secrets, which the agent fetches. Neither passes through the queue or the table.

use std::time::Duration;

use aws_config::SdkConfig;
use aws_sdk_secretsmanager::Client;
use aws_smithy_types::date_time::Format;
use spillway_engine::basics::time::MINUTE;
use spillway_engine::model::mailbox::{AttemptSpec, Ending};
use tokio::task::JoinHandle;
use tokio::time::sleep;

use super::ending::unwritable;
use super::environment::Environment;
use super::{Folder, Setback};
use crate::base::Account;

/// A role that is assumed from another role lasts an hour at most. SDKs read the file again near the end of it.
const RENEW_AFTER: Duration = MINUTE.saturating_mul(20);
const CREDENTIALS: &str = "aws-credentials.json";
const CONFIG: &str = "aws-config";

pub struct Access {
    renewal: Option<JoinHandle<()>>,
}

impl Drop for Access {
    fn drop(&mut self) {
        self.renewal.as_ref().inspect(|renewal| renewal.abort());
    }
}

/// Fetches for one command.
#[derive(Clone)]
pub struct Grantor {
    pub aws: SdkConfig,
    pub folder: Folder,
    /// Who runs the command, if not the agent's own user.
    pub reader: Option<Account>,
}

impl Grantor {
    /// Another try fetches only the secrets that are still missing.
    pub async fn obtain(&self, spec: &AttemptSpec, environment: &mut Environment) -> Result<Access, Setback> {
        for (variable, secret) in &spec.task.secrets {
            environment.plain.remove(variable);
            if !environment.secret.contains_key(variable) {
                environment.secret.insert(variable.clone(), read_secret(&self.aws, secret).await?);
            }
        }
        let Some(role) = spec.task.role.clone() else { return Ok(Access { renewal: None }) };

        // Keys in variables could not be renewed, so SDKs are pointed at a file that the agent keeps fresh.
        let session = format!("spillway-{}", spec.attempt);
        self.assume(&role, &session).await?;
        let config = format!("[default]\ncredential_process = cat \"{}\"\n", environment.path(CREDENTIALS));
        self.folder.add_file(CONFIG, &config, self.reader.as_ref()).map_err(unwritable)?;
        environment.set("AWS_CONFIG_FILE", &environment.path(CONFIG));
        environment.set("AWS_SHARED_CREDENTIALS_FILE", "/dev/null");

        let grantor = self.clone();
        let renewal = tokio::spawn(async move {
            loop {
                sleep(RENEW_AFTER).await;
                while let Err(setback) = grantor.assume(&role, &session).await {
                    tracing::warn!("cannot renew a task's credentials: {}", setback.cause());
                    sleep(MINUTE).await;
                }
            }
        });
        Ok(Access { renewal: Some(renewal) })
    }

    async fn assume(&self, role: &str, session: &str) -> Result<(), Setback> {
        let call = aws_sdk_sts::Client::new(&self.aws).assume_role().role_arn(role).role_session_name(session);
        let answer =
            call.send().await.map_err(|error| Setback::of_aws(&format!("cannot assume the role {role}"), &error))?;
        let keys = answer.credentials.ok_or_else(|| Setback::Passing(format!("STS gave no keys for {role}")))?;
        let document = serde_json::json!({
            "Version": 1,
            "AccessKeyId": keys.access_key_id,
            "SecretAccessKey": keys.secret_access_key,
            "SessionToken": keys.session_token,
            "Expiration": keys.expiration.fmt(Format::DateTime).ok(),
        });
        self.folder.add_file(CREDENTIALS, &document.to_string(), self.reader.as_ref()).map_err(unwritable)?;
        Ok(())
    }
}

async fn read_secret(aws: &SdkConfig, secret: &str) -> Result<String, Setback> {
    let mut config = aws_sdk_secretsmanager::config::Builder::from(aws);
    if let Some(region) = secret.strip_prefix("arn:").and_then(|arn| arn.split(':').nth(2)) {
        config = config.region(aws_config::Region::new(region.to_owned()));
    }
    let client = Client::from_conf(config.build());
    let answer = match client.get_secret_value().secret_id(secret).send().await {
        Ok(answer) => answer,
        Err(error) => {
            let said = spillway_aws::explain(&error);
            let is_of_key =
                ["DecryptionFailure", "KMS", "kms:Decrypt"].iter().any(|word| said.replace(secret, "").contains(word));
            return Err(match Setback::of_aws(&format!("cannot read the secret {secret}"), &error) {
                Setback::Final(_) if is_of_key => blame_key(&client, secret, &said).await.into(),
                setback => setback,
            });
        }
    };
    let text = answer.secret_string.filter(|text| !text.contains('\0'));
    Ok(text
        .ok_or_else(|| Ending::NotStarted(format!("the secret {secret} is binary, and a variable holds only text")))?)
}

/// The refusal itself seldom names the key, but the secret's description does.
async fn blame_key(client: &Client, secret: &str, refusal: &str) -> Ending {
    let described = client.describe_secret().secret_id(secret).send().await.ok();
    let key = described.and_then(|described| described.kms_key_id).map(|key| format!(" {key}")).unwrap_or_default();
    Ending::NotStarted(format!(
        "cannot read the secret {secret}: the worker cannot use its KMS key{key}; check that the key is enabled, add \
         its ARN to `secret_keys` and run `spillway deploy`, or give a base worker kms:Decrypt on it ({refusal})"
    ))
}

//! Getting images, from ECR or any other registry.

use aws_config::SdkConfig;
use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use spillway_engine::basics::time::{HOUR, MINUTE};
use spillway_engine::model::mailbox::Ending;

use super::engine::Engine;
use crate::run::setback::{Setback, engine_may_recover};

pub async fn has(engine: &Engine, image: &str) -> bool {
    engine.ask(&["image", "inspect", "--format", "{{.Id}}", "--", image]).await.is_ok()
}

pub async fn pull(engine: &Engine, aws: &SdkConfig, image: &str) -> Result<(), Setback> {
    tracing::info!(image, "pulling");
    let login = match ecr_registry(image) {
        Some(_) if engine.settings.is_local => {
            return Err(Ending::NotStarted(format!("a local stack never calls AWS, so pull {image} by hand")).into());
        }
        Some((registry, region)) => log_in_to_ecr(engine, aws, registry, region).await,
        None => Ok(()),
    };
    // ECR's credential helper refuses to store a login, and needs none, so the pull has the last word.
    let Err(error) = engine.tool(&["pull", "--quiet", "--", image]).run(HOUR).await else {
        return Ok(());
    };
    let cause = format!("cannot get the image {image}: {error}");
    Err(match login {
        Ok(()) => Setback::new(engine_may_recover(&error, image), cause),
        Err(passing @ Setback::Passing(_)) => passing,
        Err(refusal) => Setback::new(engine_may_recover(&error, image), format!("{cause}; {}", refusal.cause())),
    })
}

async fn log_in_to_ecr(engine: &Engine, aws: &SdkConfig, registry: &str, region: &str) -> Result<(), Setback> {
    let what = format!("cannot log in to {registry}");
    let config = aws_sdk_ecr::config::Builder::from(aws).region(aws_config::Region::new(region.to_owned()));
    let answer = aws_sdk_ecr::Client::from_conf(config.build()).get_authorization_token().send().await;
    let answer = answer.map_err(|error| Setback::of_aws(&what, &error))?;
    let token = answer.authorization_data().first().and_then(|data| data.authorization_token());
    let token = token.and_then(|token| String::from_utf8(BASE64_STANDARD.decode(token).ok()?).ok());
    let Some((user, password)) = token.as_deref().and_then(|token| token.split_once(':')) else {
        return Err(Setback::Passing(format!("{what}: ECR gave no password")));
    };
    let args = ["login", "--username", user, "--password-stdin", registry];
    let mut login = engine.tool(&args);
    login.input = password.to_owned();
    login.run(MINUTE).await.map(drop).map_err(|error| Setback::new(engine_may_recover(&error, ""), error.to_string()))
}

/// The registry and region of an image in ECR, such as `123456789012.dkr.ecr.eu-west-1.amazonaws.com/pose:3`.
/// The password goes to this host, so a look-alike must not pass.
fn ecr_registry(image: &str) -> Option<(&str, &str)> {
    let (host, _) = image.split_once('/')?;
    let (account, region) = match host.split('.').collect::<Vec<_>>()[..] {
        [account, "dkr", "ecr" | "ecr-fips", region, "amazonaws", "com"]
        | [account, "dkr", "ecr", region, "amazonaws", "com", "cn"]
        | [account, "dkr-ecr" | "dkr-ecr-fips", region, "on", "aws"] => (account, region),
        _ => return None,
    };
    (account.len() == 12 && account.bytes().all(|byte| byte.is_ascii_digit())).then_some((host, region))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_ecr_itself_is_sent_a_password() {
        let host = "123456789012.dkr.ecr.eu-west-1.amazonaws.com";
        assert_eq!(ecr_registry(&format!("{host}/team/pose:3")), Some((host, "eu-west-1")));
        for other in [format!("{host}.example.org/pose"), format!("example.org/{host}/pose"), "python:3".into()] {
            assert_eq!(ecr_registry(&other), None, "{other}");
        }
    }
}

//! What a payload asks of `lifecycle`. Events are hints: one that makes no sense is dropped, and the schedule makes up
//! for it.

use serde_json::{Value, json};
use spillway_engine::basics::json::Json;
use spillway_engine::basics::time::Time;
use spillway_engine::model::group::Launch;
use spillway_engine::model::news::{MachineNews, ProviderNews};
use spillway_engine::model::release::Abilities;

use super::survey::{Questions, Survey};
use super::{LifecycleError, hear, reconcile};
use crate::cloud::{Clock, Machines};
use crate::store::Store;

/// One invocation, and its answer.
pub async fn handle(
    store: &impl Store,
    machines: &impl Machines,
    clock: &impl Clock,
    survey: impl AsyncFnOnce(Questions) -> Survey,
    payload: &Json,
) -> Result<Value, LifecycleError> {
    if let Some(abilities) = Abilities::asked_by(payload) {
        return Ok(json!(abilities));
    }
    match Trigger::of(&serde_json::from_str(payload.text()).unwrap_or_default(), clock.now()) {
        Trigger::News(news_item) => hear(store, machines, clock, news_item).await?,
        Trigger::NoNews => {}
        Trigger::Survey(questions) => return Ok(json!(survey(questions).await)),
        Trigger::Reconcile => reconcile(store, machines, clock).await?,
    }
    Ok(Value::Null)
}

#[derive(Debug, PartialEq)]
enum Trigger {
    News(ProviderNews),
    NoNews,
    /// From `spillway doctor`.
    Survey(Questions),
    /// The schedule, a config push, or a person.
    Reconcile,
}

impl Trigger {
    fn of(event: &Value, now: Time) -> Trigger {
        match event["source"].as_str() {
            Some("aws.ec2" | "aws.autoscaling") => news_item(event, now).map_or(Trigger::NoNews, Trigger::News),
            _ if event["survey"].is_object() => {
                serde_json::from_value(event["survey"].clone()).map_or(Trigger::NoNews, Trigger::Survey)
            }
            _ => Trigger::Reconcile,
        }
    }
}

/// What one of EC2's instance states means to us.
pub fn news_of_state(state: &str) -> Option<MachineNews> {
    match state {
        "pending" | "running" => Some(MachineNews::Launched),
        "shutting-down" | "stopping" => Some(MachineNews::Ending),
        "terminated" | "stopped" => Some(MachineNews::Ended),
        _ => None,
    }
}

fn news_item(event: &Value, now: Time) -> Option<ProviderNews> {
    let detail = |key: &str| event["detail"][key].as_str().filter(|text| !text.is_empty());
    let at = event["time"].as_str().and_then(Time::parse).unwrap_or(now);
    let machine = |key, news| Some(ProviderNews::Machine { instance: detail(key)?.to_owned(), news, at });
    let launch = |failure: Option<&str>| {
        let launch = Launch {
            activity: detail("ActivityId")?.to_owned(),
            started_at: detail("StartTime").and_then(Time::parse).unwrap_or(at),
            instance: detail("EC2InstanceId").map(str::to_owned),
            failure: failure.map(str::to_owned),
        };
        Some(ProviderNews::Launch { group: detail("AutoScalingGroupName")?.to_owned(), launch })
    };
    match event["detail-type"].as_str()? {
        "EC2 Instance State-change Notification" => machine("instance-id", news_of_state(detail("state")?)?),
        "EC2 Spot Instance Interruption Warning" => machine("instance-id", MachineNews::SpotWarning),
        "EC2 Instance Terminate Successful" => machine("EC2InstanceId", MachineNews::Ended),
        // Filling a warm pool answers no request of the scaler's.
        _ if detail("Destination") == Some("WarmPool") => None,
        "EC2 Instance Launch Successful" => launch(None),
        "EC2 Instance Launch Unsuccessful" => launch(detail("StatusMessage").or(Some("AWS gave no cause"))),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const INSTANCE: &str = "i-0a1b2c3d4e5f60718";

    fn sample(name: &str) -> Value {
        let path = format!("{}/../../events/{name}.json", env!("CARGO_MANIFEST_DIR"));
        serde_json::from_str(&std::fs::read_to_string(path).unwrap()).unwrap()
    }

    fn launch(name: &str) -> Launch {
        match Trigger::of(&sample(name), Time(0)) {
            Trigger::News(ProviderNews::Launch { group, launch }) if group == "spillway-lab-pool-gpu" => launch,
            other => panic!("{other:?}"),
        }
    }

    #[test]
    fn a_machine_event_keeps_its_own_time() {
        let at = Time::parse("2026-03-02T09:30:00Z").unwrap();
        for (name, news) in [
            ("ec2-terminated", MachineNews::Ended),
            ("ec2-spot-warning", MachineNews::SpotWarning),
            ("autoscaling-terminated", MachineNews::Ended),
        ] {
            let news_item = ProviderNews::Machine { instance: INSTANCE.into(), news, at };
            assert_eq!(Trigger::of(&sample(name), Time(0)), Trigger::News(news_item));
        }
    }

    #[test]
    fn a_launch_gives_an_instance_or_a_cause() {
        let (launched, failed) = (launch("autoscaling-launched"), launch("autoscaling-launch-failed"));
        assert_eq!((launched.instance.as_deref(), launched.failure), (Some(INSTANCE), None));
        assert_eq!(launched.started_at.to_string(), "2026-03-02T09:29:30.250Z");
        assert_eq!(failed.instance, None);
        assert!(failed.failure.unwrap().contains("sufficient g5.2xlarge capacity"));
    }

    #[test]
    fn an_event_that_says_nothing_we_know_is_dropped() {
        for (name, pointer, value) in [
            ("ec2-terminated", "/detail/state", json!("hibernating")),
            ("ec2-terminated", "/detail", json!(null)),
            ("autoscaling-launched", "/detail/Destination", json!("WarmPool")),
            ("autoscaling-terminated", "/detail-type", json!("EC2 Instance Terminate Unsuccessful")),
        ] {
            let mut event = sample(name);
            *event.pointer_mut(pointer).unwrap() = value;
            assert_eq!(Trigger::of(&event, Time(0)), Trigger::NoNews, "{name} {pointer}");
        }
    }

    #[test]
    fn any_other_payload_reconciles() {
        for payload in [sample("schedule"), json!({}), json!(null), json!("now")] {
            assert_eq!(Trigger::of(&payload, Time(0)), Trigger::Reconcile);
        }
    }
}

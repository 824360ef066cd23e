//! `AutoScaling` against pages, limits and refusals.

use spillway_control::cloud::Fleet;
use spillway_engine::basics::time::Time;
use spillway_engine::model::group::{GroupCall, InstanceState};
use spillway_fleet::AutoScaling;

use crate::script::Script;

fn start<const N: usize>(answers: [(u16, String); N]) -> (Script, AutoScaling) {
    let script = Script::new(answers);
    let fleet = AutoScaling::new(&script.config(), "lab");
    (script, fleet)
}

fn xml(fields: &[(&str, &str)]) -> String {
    fields.iter().map(|(name, value)| format!("<{name}>{value}</{name}>")).collect()
}

fn members(members: impl IntoIterator<Item = String>) -> String {
    members.into_iter().map(|member| xml(&[("member", &member)])).collect()
}

fn answer(action: &str, fields: &[(&str, &str)]) -> (u16, String) {
    (200, xml(&[(&format!("{action}Response"), &xml(&[(&format!("{action}Result"), &xml(fields))]))]))
}

fn refusal(message: &str) -> (u16, String) {
    (400, xml(&[("ErrorResponse", &xml(&[("Error", &xml(&[("Code", "ValidationError"), ("Message", message)]))]))]))
}

fn group(name: &str, deployment: &str, more: &[(&str, &str)]) -> String {
    let tags = [("spillway:deployment", deployment), ("spillway:pool", "gpu")];
    let tags = members(tags.map(|(key, value)| xml(&[("Key", key), ("Value", value)])));
    let sizes = [("DesiredCapacity", "2"), ("MinSize", "0"), ("MaxSize", "5")];
    xml(&[("AutoScalingGroupName", name), ("AutoScalingGroupARN", "arn"), ("Tags", &tags)]) + &xml(&sizes) + &xml(more)
}

fn groups(groups: &[String], next: &str) -> (u16, String) {
    answer("DescribeAutoScalingGroups", &[("AutoScalingGroups", &members(groups.to_vec())), ("NextToken", next)])
}

#[tokio::test]
async fn groups_are_read_past_an_empty_page_to_the_last() {
    let last = [group("b", "lab", &[]), group("theirs", "lab-2", &[])];
    let (script, fleet) = start([groups(&[group("a", "lab", &[])], "1"), groups(&[], "2"), groups(&last, "")]);
    assert_eq!(fleet.groups().await.unwrap().iter().map(|group| &group.name).collect::<Vec<_>>(), ["a", "b"]);
    assert!(script.requests()[2].1.contains("NextToken=2"));

    let (_, fleet) = start([groups(&[group("a", "lab", &[])], "1"), refusal("no")]);
    assert!(fleet.groups().await.is_err(), "half a listing must not pass for the whole");
}

#[tokio::test]
async fn states_suspensions_and_templates_are_translated() {
    use InstanceState::*;
    let states = ["Pending:Wait", "InService", "Terminating:Retained", "Standby", "Warmed:Stopped", "Invented"];
    let instances = members(states.map(|state| xml(&[("InstanceId", "i-1"), ("LifecycleState", state)])));
    let reasons = ["User suspended at 2026-03-02T09:30:00Z", "Launches failed repeatedly"];
    let suspended = members(reasons.map(|reason| xml(&[("ProcessName", "Launch"), ("SuspensionReason", reason)])));
    let template = |version| xml(&[("LaunchTemplateId", "lt-1"), ("Version", version)]);
    let mixed = xml(&[("LaunchTemplate", &xml(&[("LaunchTemplateSpecification", &template("3"))]))]);
    let first = group(
        "a",
        "lab",
        &[("Instances", &instances), ("SuspendedProcesses", &suspended), ("MixedInstancesPolicy", &mixed)],
    );
    let (_, fleet) = start([groups(&[first, group("b", "lab", &[("LaunchTemplate", &template("$Latest"))])], "")]);
    let [a, b] = &fleet.groups().await.unwrap()[..] else { panic!() };
    assert_eq!(Vec::from_iter(a.instances.iter().map(|it| it.state)), [Pending, InService, Terminating, Aside, Aside]);
    assert_eq!(Vec::from_iter(a.suspended.iter().map(|it| it.by_aws)), [false, true]);
    assert_eq!((a.pool.as_str(), a.template.as_deref(), b.template.as_deref()), ("gpu", Some("lt-1:3"), None));
}

#[tokio::test]
async fn launches_are_read_back_only_as_far_as_asked() {
    let activities = [
        ("08", "MidLifecycleAction", "Terminating EC2 instance: i-0"),
        ("12", "PreInService", "Launching a new EC2 instance from warm pool: i-1"),
        ("11", "Successful", "Launching a new EC2 instance into warm pool: i-2"),
        ("11", "Cancelled", "Could not scale to desired capacity because all remaining instances are protected"),
        ("10", "Failed", "Launching a new EC2 instance.  Status Reason: The AMI ami-1 does not exist."),
        ("09", "Successful", "Launching a new EC2 instance: i-3"),
    ];
    let activities = members(activities.map(|(hour, status, description)| {
        let fields =
            [("ActivityId", hour), ("StatusCode", status), ("Description", description), ("StatusMessage", "why")];
        xml(&fields) + &xml(&[("StartTime", &format!("2026-03-02T{hour}:00:00Z"))])
    }));
    let (_, fleet) =
        start([answer("DescribeScalingActivities", &[("Activities", &activities), ("NextToken", "more")])]);
    let launches = fleet.launches("a", Time::parse("2026-03-02T10:00:00Z").unwrap()).await.unwrap();
    let seen = Vec::from_iter(launches.iter().map(|launch| (launch.instance.as_deref(), launch.failure.as_deref())));
    assert_eq!(seen, [(Some("i-1"), None), (None, Some("why"))]);
}

#[tokio::test]
async fn sixty_machines_are_unprotected_though_one_has_left() {
    let done = || answer("SetInstanceProtection", &[]);
    let (script, fleet) = start([refusal("The instance i-1 is not part of Auto Scaling group a."), done(), done()]);
    let result = fleet.call("a", &GroupCall::Unprotect((0..60).map(|n| format!("i-{n}")).collect())).await;
    assert!(result.unwrap_err().0.contains("i-1 is not part"));
    assert_eq!(Vec::from_iter(script.requests().iter().map(|(_, body)| body.matches("=i-").count())), [50, 49, 10]);
}

#[tokio::test]
async fn terminating_never_lowers_the_desired_capacity() {
    let (script, fleet) = start([answer("TerminateInstanceInAutoScalingGroup", &[])]);
    fleet.call("a", &GroupCall::Terminate("i-1".into())).await.unwrap();
    assert!(script.requests()[0].1.contains("ShouldDecrementDesiredCapacity=false"));
}

#[tokio::test]
async fn an_inspection_finds_what_else_steers_a_group() {
    let weights = members([xml(&[("WeightedCapacity", "4")])]);
    let mixed = xml(&[("LaunchTemplate", &xml(&[("Overrides", &weights)]))]);
    let policies =
        members([("on", "true"), ("off", "false")].map(|(name, on)| xml(&[("PolicyName", name), ("Enabled", on)])));
    let actions = members([xml(&[("ScheduledActionName", "night")])]);
    let (_, fleet) = start([
        groups(&[group("a", "", &[("MixedInstancesPolicy", &mixed)])], ""),
        answer("DescribePolicies", &[("ScalingPolicies", &policies)]),
        answer("DescribeScheduledActions", &[("ScheduledUpdateGroupActions", &actions)]),
    ]);
    let found = fleet.inspect_named("a").await.unwrap().unwrap();
    assert_eq!([found.scaling_policies, found.scheduled_actions], [["on"], ["night"]]);
    assert_eq!([found.weighted, found.launches_protected, found.ecs_managed], [true, false, false]);
}

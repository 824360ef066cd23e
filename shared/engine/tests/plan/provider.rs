//! What Auto Scaling and EC2 tell, and the calls that follow.

use spillway_engine::model::group::{Group, Instance, InstanceState, Launch, Suspension};
use spillway_engine::model::group_state::LaunchBackoff;
use spillway_engine::model::news::{MachineNews, ProviderNews};
use spillway_engine::model::switch::PoolMode;

use crate::case::{Case, NOW, ago, check, machine, span, trial};

const GPU: &str = "pools.gpu.idle_timeout = '1h'";
const THROTTLED: &str = "Request limit exceeded";
const NONE_IN_ZONE: &str = "We currently do not have sufficient g5.xlarge capacity in the Availability Zone";
const NO_IMAGE: &str = "The image id '[ami-0]' does not exist";

fn busy() -> Case {
    Case::new(GPU).with(machine("i-1", "gpu").running(trial("x")))
}

fn told(news: MachineNews) -> ProviderNews {
    ProviderNews::Machine { instance: "i-1".to_owned(), news, at: NOW }
}

#[test]
fn groups() {
    let pending = |group: &mut Group| {
        group.instances.push(Instance {
            id: "i-9".to_owned(),
            instance_type: "g5.xlarge".to_owned(),
            ..Instance::default()
        });
    };
    let suspended = |by_aws| {
        let suspension = Suspension { process: "Launch".to_owned(), by_aws };
        Case::new(GPU).group("gpu", |group| group.suspended.push(suspension)).with(trial("x"))
    };
    let released = || Case::new(GPU).with(machine("i-1", "gpu").idle_for("1h"));
    // A request for a machine of one pool is withdrawn, and then the other pool needs the room.
    let withdrawn = |time| {
        Case::new(&format!("max_workers = 1; {GPU}; pools.other.idle_timeout = '1h'"))
            .with(trial("x"))
            .after("1s")
            .switch("gpu", PoolMode::Paused)
            .after(time)
    };
    check(
        "groups",
        [
            (
                "a new machine takes the reason of its request",
                Case::new(GPU).with(trial("x")).after("1m").group("gpu", pending),
            ),
            (
                "one that nobody asked for does not",
                Case::new(GPU).with(trial("x")).after("1m").group("gpu", pending).group("gpu", |group| {
                    group.instances.push(Instance { id: "i-unasked".to_owned(), ..group.instances[0].clone() });
                }),
            ),
            (
                "a new group's first record has its bounds, so its machine is over no limit",
                Case::new(GPU).new_group("gpu").group_collides("gpu").group("gpu", pending),
            ),
            (
                "protection is repaired before the capacity",
                busy().group("gpu", |group| (group.instances[0].protected, group.desired) = (false, 5)),
            ),
            (
                "a machine gets no trial until it is protected",
                Case::new(GPU)
                    .with(machine("i-1", "gpu").booting_for("4m"))
                    .worker("i-1", |worker| worker.machine.as_mut().unwrap().protected = false)
                    .group("gpu", |group| group.instances[0].protected = false)
                    .status("i-1", |_| ())
                    .with(trial("x")),
            ),
            ("rebalancing is turned off", Case::new(GPU).group("gpu", |group| group.suspended.clear())),
            ("launches that AWS suspended are resumed", suspended(true)),
            ("those that a person suspended are not", suspended(false)),
            ("a released machine is left to the group", released().after("1m 59s")),
            ("for two minutes", released().after("2m")),
            ("or until demand is back", released().after("10s").with(trial("x"))),
            ("a withdrawn request counts against the shared cap", withdrawn("1m 29s")),
            ("for 90 s", withdrawn("1m 30s")),
            (
                "a target that was never asked for waits if somebody has filled the shared cap since",
                Case::new(&format!("max_workers = 1; {GPU}; pools.other.idle_timeout = '1h'"))
                    .group_state("gpu", |state| (state.target, state.requested) = (1, 1))
                    .with(machine("i-1", "other").running(trial("x")))
                    .with(trial("y")),
            ),
        ],
    );
}

#[test]
fn machines() {
    let unlisted = || busy().group("gpu", |group| group.instances.clear());
    check(
        "machines",
        [
            ("a spot warning", busy().news(told(MachineNews::SpotWarning))),
            (
                "and the end that follows",
                busy()
                    .news(told(MachineNews::SpotWarning))
                    .news(told(MachineNews::Ended))
                    .group("gpu", |group| group.instances.clear()),
            ),
            (
                "a machine that is being terminated",
                busy().group("gpu", |group| group.instances[0].state = InstanceState::Terminating),
            ),
            ("a listing may leave a machine out", unlisted().after("1m 59s")),
            ("after two minutes it gets no more trials, even from a pass that does not look", unlisted().after("2m")),
            (
                "a machine of an old launch template is replaced when idle",
                Case::new(GPU).with(machine("i-1", "gpu")).group("gpu", |group| {
                    (group.template, group.instances[0].template) = (Some("lt:2".to_owned()), Some("lt:1".to_owned()));
                }),
            ),
        ],
    );
}

#[test]
fn launches() {
    let asked = || Case::new(GPU).with(trial("t").times(2));
    let fails = |case: Case, message: &str| {
        let launch =
            Launch { activity: "a".to_owned(), started_at: NOW, instance: None, failure: Some(message.to_owned()) };
        let case = case.after("1s").group("gpu", |group| group.launches.push(launch.clone()));
        case.news(ProviderNews::Launch { group: "gpu".to_owned(), launch })
    };
    let twice_before = |message| {
        let cause = THROTTLED.to_owned();
        let backoff = LaunchBackoff { failures: 2, cause, at: ago("1m"), retry_at: NOW, ..LaunchBackoff::default() };
        fails(asked().group_state("gpu", |state| state.backoff = Some(backoff)), message)
    };
    let lapsing = |time| {
        let backoff =
            LaunchBackoff { failures: 1, at: ago("1h"), retry_at: NOW - span(time), ..LaunchBackoff::default() };
        Case::new(GPU).group_state("gpu", |state| state.backoff = Some(backoff))
    };
    check(
        "launches",
        [
            ("a failed launch backs off", fails(asked(), THROTTLED).after("29s")),
            ("then one machine is tried", fails(asked(), THROTTLED).after("30s")),
            ("a group has 90 s to try its other zones", fails(asked(), NONE_IN_ZONE).away_for("1m 28s")),
            ("and then it has failed", fails(asked(), NONE_IN_ZONE).away_for("1m 29s")),
            ("the third in a row pauses the pool, which goes on trying", twice_before(THROTTLED)),
            ("unless waiting cannot mend it", twice_before(NO_IMAGE)),
            ("a push resumes it", twice_before(NO_IMAGE).after("1m").push(GPU)),
            ("a request may bring nothing for a while", asked().after("4m 59s")),
            ("but not for five minutes", asked().after("5m")),
            ("a failure is remembered", lapsing("29m 59s")),
            ("for half an hour", lapsing("30m")),
        ],
    );
}

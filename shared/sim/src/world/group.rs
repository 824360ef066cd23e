//! An Auto Scaling group as it really is.

use std::collections::{BTreeSet, VecDeque};
use std::time::Duration;

use spillway_engine::basics::time::{SECOND, Time};
use spillway_engine::model::group::{Group, Launch};

/// What AWS does not document, or what differs between groups. Each seed picks a side.
#[derive(Clone, Debug)]
pub struct Quirks {
    pub scales_in_pending: bool,
    /// Whether one bad id in a call leaves the ids before it changed.
    pub protects_partly: bool,
    pub launches_protected: bool,
    /// Whether a failed launch shows among the activities, or is just never heard of.
    pub reports_failures: bool,
    pub suspends_launches: bool,
    /// Whether a machine that is terminated gives its agent SIGTERM.
    pub shuts_down_gently: bool,
    /// The longest times, in seconds, from a change to the group's acting on it, and from a launch to the agent.
    pub reaction: u64,
    pub boot: u64,
    pub agent_poll: Duration,
}

impl Default for Quirks {
    fn default() -> Quirks {
        Quirks {
            scales_in_pending: true,
            protects_partly: false,
            launches_protected: true,
            reports_failures: true,
            suspends_launches: false,
            shuts_down_gently: false,
            reaction: 10,
            boot: 60,
            agent_poll: SECOND,
        }
    }
}

#[derive(Default)]
pub struct AutoScalingGroup {
    /// The truth, without the launches.
    pub shown: Group,
    pub types: Vec<String>,
    pub launches: Vec<Launch>,
    /// The stopped machines of its warm pool, each with when it stopped.
    pub warm: Vec<(Time, String)>,
    /// Launches that were decided on and have not shown yet. They show whatever the capacity is by then.
    pub in_flight: u32,
    /// Until when launches fail with this message.
    pub refusal: Option<(Time, &'static str)>,
    pub broken_until: Time,
    /// As when the scaler's role does not cover the group.
    pub denies_calls: bool,
    /// A call to it has failed, or seemed to.
    pub(crate) has_refused: bool,
    /// Somebody has set its min and max.
    pub(crate) was_resized: bool,
    /// Machines whose protection somebody else removed.
    pub exposed: BTreeSet<String>,
    /// Launches that failed in one zone. They are tried in another only if they are still wanted by then.
    pub(crate) changing_zone: u32,
    pub(crate) failures: u32,
    pub(crate) poked: bool,
    /// What it showed until each of these times.
    pub(crate) past: VecDeque<(Time, Group)>,
}

impl AutoScalingGroup {
    pub const FIRST_TEMPLATE: &str = "1";
}

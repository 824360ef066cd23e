//! One Auto Scaling group, or a set of base workers.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::ScheduledMinimum;
use crate::basics::needs::Labels;
use crate::basics::time::{HOUR, MINUTE, Span, Time};
use crate::basics::units::{Dollars, Size};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Pool {
    pub base: bool,
    pub instance_types: Vec<String>,
    pub max_workers: Option<u32>,
    pub min_workers: u32,
    pub idle_timeout: Option<Span>,
    pub trials_per_worker: Option<u32>,
    /// How long base workers may hold a trial back from the cloud.
    pub max_wait: Option<Span>,
    /// What a second of a trial's wait is worth, in seconds of a machine.
    pub wait_cost: Option<f64>,
    pub schedule: Vec<ScheduledMinimum>,
    pub warm_workers: u32,
    pub slots: u32,
    pub labels: Labels,
    pub price_per_hour: Option<Price>,
    pub boot_timeout: Span,
    /// A script that each worker runs before its first trial.
    pub setup: Option<String>,
    pub setup_timeout: Span,
    pub health_check: Vec<String>,
    /// An existing Auto Scaling group to adopt.
    pub group: Option<String>,
    /// An AMI id, or the SSM parameter that holds one.
    pub ami: Option<String>,
    /// The image's root device, where it is not the usual one of Ubuntu or Amazon Linux.
    pub root_device: Option<String>,
    /// The ARNs of more IAM policies for the machines' role.
    pub policies: Vec<String>,
    pub subnets: Vec<String>,
    pub security_groups: Vec<String>,
    pub disk_size: Option<Size>,
    /// The ARN of the KMS key that encrypts the disk.
    pub disk_key: Option<String>,
    pub spot: bool,
    pub tags: BTreeMap<String, String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged, expecting = "dollars per hour, such as 1.21, or one per type, such as { \"g5.xlarge\" = 1.01 }")]
pub enum Price {
    Flat(Dollars),
    ByType(BTreeMap<String, Dollars>),
}

impl Price {
    pub fn of(&self, instance_type: &str) -> Option<Dollars> {
        match self {
            Price::Flat(price) => Some(*price),
            Price::ByType(prices) => prices.get(instance_type).copied(),
        }
    }
}

impl Default for Pool {
    fn default() -> Pool {
        Pool {
            base: false,
            instance_types: Vec::new(),
            max_workers: None,
            min_workers: 0,
            idle_timeout: None,
            trials_per_worker: None,
            max_wait: None,
            wait_cost: None,
            schedule: Vec::new(),
            warm_workers: 0,
            slots: 1,
            labels: Labels::new(),
            price_per_hour: None,
            boot_timeout: Span(MINUTE * 15),
            setup: None,
            setup_timeout: Span(HOUR * 2),
            health_check: Vec::new(),
            group: None,
            ami: None,
            root_device: None,
            policies: Vec::new(),
            subnets: Vec::new(),
            security_groups: Vec::new(),
            disk_size: None,
            disk_key: None,
            spot: false,
            tags: BTreeMap::new(),
        }
    }
}

impl Pool {
    /// A worker's attempts must fit one item, and its orders stay small.
    pub const MAX_SLOTS: u32 = 64;

    pub fn is_adaptive(&self) -> bool {
        !self.base && self.idle_timeout.is_none() && self.trials_per_worker.is_none()
    }

    /// `min_workers`, or the highest entry of the schedule that holds.
    pub fn minimum_at(&self, now: Time) -> u32 {
        let scheduled = self.schedule.iter().filter(|entry| entry.holds_at(now));
        scheduled.map(|entry| entry.min_workers).fold(self.min_workers, u32::max)
    }

    /// The fixed rule's idle time.
    pub fn idle_time(&self) -> Duration {
        self.idle_timeout.map_or(MINUTE * 5, |timeout| timeout.0)
    }

    pub fn price(&self, instance_type: &str) -> Option<Dollars> {
        self.price_per_hour.as_ref()?.of(instance_type)
    }

    /// AWS picks among the types, so a pool is ranked by its dearest.
    pub fn highest_price(&self) -> Option<Dollars> {
        self.instance_types.iter().filter_map(|instance_type| self.price(instance_type)).max()
    }
}

//! `spillway.toml`. A `Config` has been checked, so the rest of the engine trusts it.

mod advice;
mod error;
mod lenient;
mod pool;
mod read;
pub mod review;
mod schedule;
mod schema;
pub mod selftest;
mod task;
mod tenant;
#[cfg(test)]
mod tests;
mod validate;

use std::collections::BTreeMap;
use std::ops::Deref;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

pub use self::advice::keys_of;
pub use self::error::{ConfigError, Problem};
pub use self::pool::{Pool, PoolKind, Price, split_the_pool};
use self::read::{Outline, read};
pub use self::schedule::ScheduledMinimum;
use self::schema::{KeyArn, Words};
pub use self::task::Task;
pub use self::tenant::{BudgetAction, Tenant, TenantSettings};
use crate::basics::text::digest;
use crate::basics::time::{DAY, MINUTE, Span};
use crate::model::mailbox::{AttemptTask, WorkerSetup};
use crate::model::release::Features;

/// The file is stored as one JSON string, in an item of 400 KB.
const MAX_STORED_BYTES: usize = 384 * 1024;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(title = "spillway.toml")]
#[schemars(description = "For editors. `spillway check` also holds the rules that span several keys.")]
pub struct Settings {
    /// Names the deployment's AWS resources.
    #[schemars(pattern("^[A-Za-z0-9][A-Za-z0-9-]{0,31}$"))]
    pub name: String,
    /// A cap on the machines of all cloud pools together.
    pub max_workers: Option<u32>,
    /// How long an ended trial and a cancel are remembered. 30 days at least.
    #[serde(default = "default_retention")]
    pub retention: Span,
    /// How long a worker may be silent before it loses its attempts. 45 s at least.
    #[serde(default = "default_worker_grace")]
    pub worker_grace: Span,
    /// Decide and explain, but assign nothing and change no group.
    #[serde(default)]
    pub observe_only: bool,
    /// Where alarms go.
    pub alarm_email: Option<String>,
    /// How long a trial may wait before an alarm goes off.
    #[schemars(extend("default" = "1h"))]
    pub alarm_wait: Option<Span>,
    pub pending_metric: Option<MetricName>,
    /// The customer managed KMS keys with which workers may decrypt secrets.
    #[schemars(with = "Option<Vec<KeyArn>>", length(max = 20))]
    pub secret_keys: Option<Vec<String>>,
    #[serde(default)]
    pub tasks: BTreeMap<String, Task>,
    #[serde(default)]
    #[schemars(extend("propertyNames" = {"pattern": "^[A-Za-z0-9][A-Za-z0-9._-]{0,31}$"}))]
    pub pools: BTreeMap<String, Pool>,
    #[serde(default)]
    pub tenants: BTreeMap<String, TenantSettings>,
    #[serde(default)]
    pub tenant_defaults: TenantSettings,
}

/// A second name under which the number of pending trials is published.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "metric")]
pub struct MetricName {
    pub namespace: String,
    pub name: String,
    #[serde(default)]
    #[schemars(with = "Words", extend("maxProperties" = 30))]
    pub dimensions: BTreeMap<String, String>,
}

fn default_retention() -> Span {
    Span(DAY * 30)
}

fn default_worker_grace() -> Span {
    Span(MINUTE * 3)
}

/// Checked settings with the text that they came from, which is how they are stored. Cheap to clone.
#[derive(Clone, Debug, PartialEq)]
pub struct Config(Arc<Checked>);

#[derive(Clone, Debug, PartialEq)]
struct Checked {
    settings: Settings,
    source: String,
    preference: Vec<String>,
    worker_setups: BTreeMap<String, WorkerSetup>,
    /// By task: the digest of what its jobs run, and what they ask of an agent.
    jobs: BTreeMap<String, (String, Features)>,
    revision: String,
    selftest: Task,
}

impl Config {
    pub fn parse(source: &str) -> Result<Config, ConfigError> {
        // A carriage return in a script would reach the shell.
        let source = &source.trim_start_matches('\u{feff}').replace("\r\n", "\n");
        let bytes = serde_json::to_vec(source).map_or(0, |json| json.len());
        if bytes > MAX_STORED_BYTES {
            let advice =
                "have a long setup fetch its script, and keep tenants out of it, as `spillway help tenant` shows";
            let problem =
                format!("the file takes {bytes} bytes to store and the limit is {MAX_STORED_BYTES}; {advice}");
            return Err(ConfigError::new(source, vec![(0..0, problem)]));
        }
        let (settings, outline) = read(source)?;
        match validate::problems(&settings, &outline) {
            problems if problems.is_empty() => Ok(Config::from_checked(settings, source, &outline)),
            problems => Err(ConfigError::new(source, problems)),
        }
    }

    /// Stored text was checked when it was pushed. Checking again would let a stricter release stop a deployment.
    pub fn stored(source: &str) -> Result<Config, ConfigError> {
        let (settings, outline) = read(source)?;
        Ok(Config::from_checked(settings, source, &outline))
    }

    fn from_checked(settings: Settings, source: &str, outline: &Outline) -> Config {
        let mut preference: Vec<String> = settings.pools.keys().cloned().collect();
        preference.sort_by_cached_key(|name| outline.nearest(&["pools", name]).start);
        preference.sort_by_key(|name| {
            let pool = &settings.pools[name];
            (pool.kind().is_scaled(), pool.highest_price().map_or(u64::MAX, |price| price.micros))
        });
        let worker_setups =
            settings.pools.iter().map(|(name, pool)| (name.clone(), WorkerSetup::new(pool, &settings))).collect();
        let spec = |task: &Task| {
            let spec = AttemptTask { timeout: Span::default(), kill_grace: Span::default(), ..task.into() };
            (digest(serde_json::to_vec(&spec).unwrap_or_default()), spec.features())
        };
        let jobs = settings.tasks.iter().map(|(name, task)| (name.clone(), spec(task))).collect();
        let (revision, selftest) = (revision_of(source), selftest::task());
        Config(Arc::new(Checked {
            settings,
            source: source.to_owned(),
            preference,
            worker_setups,
            jobs,
            revision,
            selftest,
        }))
    }

    /// For asking "what if" in a replay. The change is not checked and is not in `source`, so it must not be stored.
    pub fn varied(&self, change: impl FnOnce(&mut Settings)) -> Config {
        let mut checked = Checked::clone(&self.0);
        change(&mut checked.settings);
        Config(Arc::new(checked))
    }

    pub fn source(&self) -> &str {
        &self.0.source
    }

    pub fn revision(&self) -> &str {
        &self.0.revision
    }

    /// One of the file's, or a pool's built-in one.
    pub fn task(&self, name: &str) -> Option<&Task> {
        self.tasks.get(name).or_else(|| self.pool_tested_by(name).map(|_| &self.0.selftest))
    }

    /// It changes when a push changes what the task runs.
    pub fn definition(&self, task: &str) -> Option<&str> {
        self.0.jobs.get(task).map(|(definition, _)| definition.as_str())
    }

    pub fn features_of(&self, task: &str) -> Features {
        self.0.jobs.get(task).map(|(_, features)| *features).unwrap_or_default()
    }

    fn pool_tested_by(&self, name: &str) -> Option<&Pool> {
        self.pools.get(selftest::pool_of(name)?)
    }

    /// Base pools, then cloud pools from the cheapest, then those without a price. Ties keep the file's order.
    pub fn pools_by_preference(&self) -> impl Iterator<Item = (&str, &Pool)> {
        self.0.preference.iter().map(|name| (name.as_str(), &self.pools[name]))
    }

    pub fn worker_setup(&self, pool: &str) -> Option<&WorkerSetup> {
        self.0.worker_setups.get(pool)
    }

    /// A tenant's limits: what `spillway tenant set` stored, else its table in the file, else the defaults.
    pub fn tenant(&self, name: &str, stored: Option<&TenantSettings>) -> Tenant {
        if let Some(pool) = self.pool_tested_by(name) {
            return selftest::tenant(!pool.kind().is_scaled());
        }
        let layers = [stored, self.tenants.get(name), Some(&self.tenant_defaults)];
        layers.into_iter().flatten().fold(TenantSettings::default(), |upper, lower| upper.over(lower)).resolve()
    }
}

/// A config is named by its text, so one that any release pushed has a name, and a rollback brings back the old one.
pub fn revision_of(source: &str) -> String {
    digest(source)[..8].to_owned()
}

impl Deref for Config {
    type Target = Settings;
    fn deref(&self) -> &Settings {
        &self.0.settings
    }
}

impl Serialize for Config {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.source())
    }
}

impl<'de> Deserialize<'de> for Config {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Config, D::Error> {
        Config::stored(&String::deserialize(deserializer)?).map_err(de::Error::custom)
    }
}

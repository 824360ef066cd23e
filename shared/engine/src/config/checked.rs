//! Settings that have been checked, and what follows from them.

use std::ops::Deref;
use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use super::outline::Outline;
use super::read::read;
use super::{ConfigError, Pool, Settings, Task, Tenant, TenantSettings, selftest, validate};
use crate::basics::text::digest;

/// The file is stored as one JSON string, in an item of 400 KB.
pub(super) const MAX_STORED_BYTES: usize = 384 * 1024;

/// Checked settings with the text that they came from, which is how they are stored. Cheap to clone.
#[derive(Clone, Debug, PartialEq)]
pub struct Config(Arc<Checked>);

#[derive(Clone, Debug, PartialEq)]
struct Checked {
    settings: Settings,
    source: String,
    preference: Vec<String>,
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
            (pool.kind(), pool.highest_price().map_or(u64::MAX, |price| price.micros))
        });
        let (revision, selftest) = (revision_of(source), selftest::task());
        Config(Arc::new(Checked { settings, source: source.to_owned(), preference, revision, selftest }))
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

    fn pool_tested_by(&self, name: &str) -> Option<&Pool> {
        self.pools.get(selftest::pool_of(name)?)
    }

    /// Base pools, clusters, cloud pools from the cheapest, then those without a price. Ties keep the file's order.
    pub fn pools_by_preference(&self) -> impl Iterator<Item = (&str, &Pool)> {
        self.0.preference.iter().map(|name| (name.as_str(), &self.pools[name]))
    }

    /// A tenant's limits: what `spillway tenant set` stored, else its table in the file, else the defaults.
    pub fn tenant(&self, name: &str, stored: Option<&TenantSettings>) -> Tenant {
        if let Some(pool) = self.pool_tested_by(name) {
            return selftest::tenant(pool.kind().has_group());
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

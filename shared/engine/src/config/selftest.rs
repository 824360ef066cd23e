//! The built-in task of `spillway selftest`. Each pool has one, which runs there and nowhere else, for a tenant of the
//! same name.

use serde::Deserialize;

use crate::basics::time::{MINUTE, Span};
use crate::config::{Task, Tenant, TenantSettings};

const PREFIX: &str = "spillway-selftest:";

/// Plain `sh`, so that an agent of any release runs it. Given an argument, it waits to be cancelled.
///
/// The agent may be root where a trial is not, so the trial asks for its GPUs itself. Their names are cut down to
/// what needs no escape in JSON.
const SCRIPT: &str = r#"echo "selftest $SPILLWAY_TRIAL_ID"
[ -z "$1" ] || exec sleep 600
cards=
if [ -n "$CUDA_VISIBLE_DEVICES" ] && command -v nvidia-smi >/dev/null; then
  cards=$(nvidia-smi -L) || { echo "nvidia-smi -L failed: $cards" >&2; exit 1; }
  cards=$(printf %s "$cards" | sed 's/ *(UUID.*//' | tr '\n' ';' | tr -cd 'A-Za-z0-9 :;.-')
fi
printf '{"devices": "%s", "cards": "%s"}' "$CUDA_VISIBLE_DEVICES" "$cards" > "$SPILLWAY_OUTPUT""#;

/// What a trial that was given no argument saw.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Output {
    /// Its `CUDA_VISIBLE_DEVICES`.
    pub devices: String,
    /// The lines of `nvidia-smi -L`, with `;` between them. Empty where it was not run.
    pub cards: String,
}

/// The line that a trial logs first.
pub fn greeting(trial: &str) -> String {
    format!("selftest {trial}")
}

/// Of both the task and its tenant.
pub fn name(pool: &str) -> String {
    format!("{PREFIX}{pool}")
}

/// The pool that a task or a tenant of this name tests.
pub fn pool_of(name: &str) -> Option<&str> {
    name.strip_prefix(PREFIX)
}

pub(crate) fn task() -> Task {
    let command = ["sh", "-c", SCRIPT, "selftest"].map(str::to_owned).to_vec();
    Task { timeout: Span(MINUTE * 5), accepts_args: true, lost_retries: 0, ..Task::running(command) }
}

/// Its trials take turns on one worker. In a cloud pool that is a machine of their own, which goes when they are done.
pub(crate) fn tenant(in_cloud_pool: bool) -> Tenant {
    let (dedicated, one) = (Some(in_cloud_pool), Some(1));
    TenantSettings { dedicated, max_workers: one, max_running: one, ..TenantSettings::default() }.resolve()
}

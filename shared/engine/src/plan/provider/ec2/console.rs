//! The console output of a machine that gave no worker. It is all that is left to say why, so it must show the boot.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::basics::text::tail;
use crate::basics::time::{HOUR, SECOND, Time};
use crate::model::group_state::LaunchBackoff;
use crate::model::news::ProviderNews;
use crate::model::worker::{Worker, WorkerState};
use crate::table::snapshot::Snapshot;

const KEPT_BYTES: usize = 2000;
/// EC2 forgets a terminated instance after about this long.
const FORGOTTEN: Duration = HOUR;
/// Long enough before a machine's `boot_timeout` for one run of the schedule to fall in between.
const AHEAD: Duration = SECOND.saturating_mul(90);
/// How systemd's lines begin when it takes a machine down. A boot has a few of them too.
const STOPPING: [&str; 7] =
    ["Stopping ", "Stopped ", "Removed slice ", "Closed ", "Unmounting ", "Unmounted ", "Deactivat"];
const POWER_OFF: [&str; 4] = ["reboot: Power down", "systemd-shutdown", "Reached target shutdown", "System Power Off"];
/// This many stops, with at most `OTHER_LINES` between each two and after the last, are a shutdown.
const SHUTDOWN_LINES: usize = 5;
const OTHER_LINES: usize = 15;

/// The machine that the back-off is about, while its console is still lacking and still to be had.
pub fn wanted_by(backoff: &LaunchBackoff, now: Time) -> Option<&str> {
    backoff.instance.as_deref().filter(|_| backoff.console.is_none() && now.since(backoff.at) < FORGOTTEN)
}

/// One machine of each group that is about to be given up, and those that were given up before they could be read.
pub fn wanted(snapshot: &Snapshot, now: Time) -> Vec<&str> {
    let mut overdue: BTreeMap<&str, &Worker> = BTreeMap::new();
    for worker in snapshot.all_workers().filter(|worker| is_about_to_be_given_up(snapshot, worker, now)) {
        let first = overdue.entry(worker.group().unwrap_or_default()).or_insert(worker);
        if worker.came_at < first.came_at {
            *first = worker;
        }
    }
    let backoffs = snapshot.group_states.values().filter_map(|stored| stored.value.backoff.as_ref());
    let mut wanted: Vec<&str> = backoffs.filter_map(|backoff| wanted_by(backoff, now)).collect();
    wanted.extend(overdue.values().map(|worker| worker.name.as_str()));
    let is_noted = |id: &str| {
        snapshot
            .provider_news
            .values()
            .any(|news_item| matches!(news_item, ProviderNews::Console { instance, .. } if instance == id))
    };
    wanted.retain(|id| !is_noted(id));
    wanted
}

fn is_about_to_be_given_up(snapshot: &Snapshot, worker: &Worker, now: Time) -> bool {
    let (WorkerState::Booting { since }, Some(pool)) = (&worker.state, snapshot.config.pools.get(&worker.pool)) else {
        return false;
    };
    let limit = pool.boot_timeout.0;
    worker.machine.is_some() && worker.session.is_none() && now.since(*since) >= limit - AHEAD.min(limit / 2)
}

/// `None` while EC2 has nothing to show.
pub fn news(instance: &str, console: &str) -> Option<ProviderNews> {
    let tail = end_of_boot(console);
    (!tail.is_empty()).then(|| ProviderNews::Console { instance: instance.to_owned(), tail })
}

fn end_of_boot(console: &str) -> String {
    let plain: String = console.chars().filter(|c| !c.is_control() || *c == '\n').collect();
    let mut lines: Vec<&str> = plain.lines().map(str::trim_end).filter(|line| !line.is_empty()).collect();
    lines.truncate(start_of_shutdown(&lines));
    // cloud-init ends by printing the host's keys, which alone would fill what is kept.
    let mut in_keys = false;
    lines.retain(|line| {
        in_keys |= line.contains("-----BEGIN SSH HOST KEY");
        let is_kept = !in_keys;
        in_keys &= !line.contains("-----END SSH HOST KEY");
        is_kept
    });
    tail(&lines.join("\n"), KEPT_BYTES).to_owned()
}

/// Services print lines of their own as they stop, so the shutdown is the last stretch in which stops are frequent.
fn start_of_shutdown(lines: &[&str]) -> usize {
    let is_stop = |line: &str| {
        let said = line.rsplit_once("] ").map_or(line, |(_, said)| said).trim_start();
        STOPPING.iter().any(|word| said.starts_with(word)) || POWER_OFF.iter().any(|words| line.contains(words))
    };
    let (mut start, mut stops) = (lines.len(), 0);
    for (place, line) in lines.iter().enumerate().rev() {
        if start - place > OTHER_LINES {
            break;
        }
        if is_stop(line) {
            (start, stops) = (place, stops + 1);
        }
    }
    if stops >= SHUTDOWN_LINES { start } else { lines.len() }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FAILURE: &str = "[   41.2] spillway-start[812]: curl: (28) Connection timed out";

    fn boot() -> String {
        let units = (0..40).map(|n| format!("[  OK  ] Started unit-{n}.service.\r\n")).collect::<String>();
        format!("[  OK  ] Stopped initrd-switch-root.service.\r\n{units}{FAILURE}\r\n")
    }

    fn shutdown(units: usize) -> String {
        let stop =
            |n| format!("         Stopping unit-{n}.service...\r\nbye\r\n[  OK  ] Stopped unit-{n}.service.\r\n");
        (0..units).map(stop).collect()
    }

    #[test]
    fn what_is_kept_ends_where_the_boot_did() {
        let keys =
            format!("-----BEGIN SSH HOST KEY KEYS-----\r\n{}\r\n-----END SSH HOST KEY KEYS-----\r\n", "A".repeat(3000));
        let whole = shutdown(80) + "[  903.1] systemd-shutdown[1]: Syncing\r\n[  903.4] reboot: Power down\r\n";
        for after in [String::new(), shutdown(3), whole.clone(), keys + &whole] {
            let kept = end_of_boot(&(boot() + &after));
            assert!(kept.ends_with(FAILURE) && kept.len() <= KEPT_BYTES, "{kept}");
        }
    }

    #[test]
    fn a_unit_that_stops_during_the_boot_hides_nothing() {
        let console = format!("{}[  OK  ] Stopped apt-daily.service.\r\nKernel panic\r\n", boot());
        assert!(end_of_boot(&console).ends_with("Kernel panic"));
    }

    #[test]
    fn an_earlier_shutdown_hides_no_later_boot() {
        assert!(end_of_boot(&(shutdown(80) + &boot())).ends_with(FAILURE));
    }
}

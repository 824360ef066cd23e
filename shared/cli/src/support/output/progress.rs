//! Progress on stderr: one line that is redrawn on a terminal, and elsewhere a line every few seconds.

use std::fmt::Write;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressState, ProgressStyle};
use spillway_engine::basics::time::{SECOND, show};

use super::note;

const PLAIN_LINE_SECS: u64 = 5;

/// Its line is cleared when it is dropped.
pub struct Progress {
    bar: ProgressBar,
    plain_lines: AtomicU64,
}

impl Progress {
    pub fn new(doing: &'static str, steps: usize) -> Progress {
        let style = ProgressStyle::with_template("{prefix}: {percent}%, about {left} left").expect("it is well formed");
        let left = |state: &ProgressState, line: &mut dyn Write| line.write_str(&time_left(state.eta())).unwrap_or(());
        let bar = ProgressBar::new(steps as u64).with_style(style.with_key("left", left));
        Progress { bar: bar.with_prefix(doing).with_finish(ProgressFinish::AndClear), plain_lines: AtomicU64::new(0) }
    }

    /// Any thread may call it.
    pub fn advance(&self) {
        let bar = &self.bar;
        bar.inc(1);
        let due = bar.elapsed().as_secs() / PLAIN_LINE_SECS;
        if self.plain_lines.fetch_max(due, Ordering::Relaxed) < due && bar.is_hidden() {
            let percent = bar.position() * 100 / bar.length().unwrap_or_default().max(1);
            note(format!("{}: {percent}%, about {} left", bar.prefix(), time_left(bar.eta())));
        }
    }
}

fn time_left(estimate: Duration) -> String {
    show(estimate.max(SECOND))
}

//! Shows how far a transfer has come.

use std::time::Duration;

use spillway_files::Meter;

use super::progress::Progress;

const STEPS: u64 = 1000;
const REDRAW: Duration = Duration::from_millis(200);

/// `bytes` is the total, where that is known before the meter knows it.
pub async fn shown<T>(doing: &'static str, meter: &Meter, bytes: u64, work: impl Future<Output = T>) -> T {
    let follow = async {
        tokio::time::sleep(REDRAW).await;
        let (progress, mut steps) = (Progress::new(doing, STEPS as usize), 0);
        loop {
            let reached = (meter.done().saturating_mul(STEPS) / meter.total().max(bytes).max(1)).min(STEPS);
            (steps..reached).for_each(|_| progress.advance());
            steps = steps.max(reached);
            tokio::time::sleep(REDRAW).await;
        }
    };
    tokio::select! {
        done = work => done,
        never = follow => never,
    }
}

//! What several figures need.

use procfs::process::Process;

/// The value that `share` of the samples do not exceed.
pub fn percentile(samples: &[f64], share: f64) -> f64 {
    let mut sorted = samples.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted[(share * sorted.len() as f64).ceil() as usize - 1]
}

/// In megabytes.
#[derive(Clone, Copy)]
pub struct Memory {
    /// The most that a process has ever had resident, shared pages included.
    pub peak: f64,
    /// What it has now and does not share.
    pub own: f64,
}

/// `None` once the process has ended.
pub fn memory_of(pid: i32) -> Option<Memory> {
    let status = Process::new(pid).ok()?.status().ok()?;
    let megabytes = |kibibytes: u64| kibibytes as f64 * 1024.0 / 1e6;
    Some(Memory { peak: megabytes(status.vmhwm?), own: megabytes(status.rssanon?) })
}

//! What several figures need.

use std::time::{SystemTime, UNIX_EPOCH};

use procfs::process::{Process, all_processes};

/// Seconds since the Unix epoch.
pub fn now() -> f64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs_f64()
}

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

/// The CPU seconds of this process and all below it.
#[derive(Clone, Copy, Default)]
pub struct Cpu {
    pub emulator: f64,
    /// Whatever submits, schedules and runs trials, and their commands.
    pub rest: f64,
}

impl Cpu {
    pub fn so_far() -> Cpu {
        let stats = Vec::from_iter(all_processes().unwrap().filter_map(|process| process.ok()?.stat().ok()));
        let seconds = |ticks: u64| ticks as f64 / procfs::ticks_per_second() as f64;
        let (mut cpu, mut unvisited) = (Cpu::default(), vec![std::process::id().cast_signed()]);
        while let Some(pid) = unvisited.pop() {
            unvisited.extend(stats.iter().filter(|stat| stat.ppid == pid).map(|stat| stat.pid));
            let Some(stat) = stats.iter().find(|stat| stat.pid == pid) else { continue };
            let words = Process::new(pid).and_then(|process| process.cmdline()).unwrap_or_default();
            let is_emulator = words.get(1).is_some_and(|script| script.ends_with("emulator/main.py"));
            *(if is_emulator { &mut cpu.emulator } else { &mut cpu.rest }) += seconds(stat.utime + stat.stime);
            cpu.rest += seconds((stat.cutime + stat.cstime).unsigned_abs());
        }
        cpu
    }

    pub fn since(self, before: Cpu) -> Cpu {
        Cpu { emulator: self.emulator - before.emulator, rest: self.rest - before.rest }
    }
}

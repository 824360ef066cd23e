//! Runs the real binaries as a user would, for the tests in `tests/` and the benchmarks in `benches/`.
//!
//! Everything here blocks, and panics with a reason when it cannot do what was asked. The binaries must have been
//! built (`make test` does that).

mod faults;
mod login_node;
mod queues;
mod slurm;
mod stack;
mod ui;
mod users;

use std::path::PathBuf;
use std::time::{Duration, Instant};

pub use self::faults::{Call, is_running, kill, variable};
pub use self::login_node::{Daemon, LoginNode};
pub use self::slurm::Slurm;
pub use self::stack::{Machine, Output, Stack};
pub use self::ui::Ui;

/// Long enough for a machine that is busy with other things. Only a failing test waits this long.
pub const PATIENCE: Duration = Duration::from_secs(150);

/// Asks until `look` finds something. `what` finishes the sentence "gave up waiting for".
#[track_caller]
pub fn wait_for<T>(what: &str, look: impl FnMut() -> Option<T>) -> T {
    wait_for_within(PATIENCE, what, look)
}

#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    wait_for(what, || holds().then_some(()));
}

#[track_caller]
pub fn wait_for_within<T>(patience: Duration, what: &str, mut look: impl FnMut() -> Option<T>) -> T {
    let began = Instant::now();
    loop {
        if let Some(found) = look() {
            return found;
        }
        assert!(began.elapsed() < patience, "gave up waiting for {what}");
        std::thread::sleep((began.elapsed() / 10).clamp(Duration::from_millis(20), Duration::from_millis(500)));
    }
}

/// One of the workspace's binaries, such as `spillway-agent`. With `SPILLWAY_BIN` set, it is the one in that folder.
pub fn binary(name: &str) -> PathBuf {
    if let Some(folder) = std::env::var_os("SPILLWAY_BIN") {
        return PathBuf::from(folder).join(name);
    }
    let own = std::env::current_exe().unwrap();
    let found = own.ancestors().skip(1).take(2).map(|folder| folder.join(name)).find(|path| path.is_file());
    found.unwrap_or_else(|| panic!("{name} is not built; run `cargo build --workspace`"))
}

/// A file of the repository.
pub fn repository_file(path: &str) -> PathBuf {
    PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("..").join(path)
}

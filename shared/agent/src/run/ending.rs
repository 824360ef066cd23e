//! How an attempt ended: judging it from what is known, and putting it into words.

use nix::sys::signal::Signal;
use spillway_engine::model::mailbox::Ending;

use crate::process::Exit;

pub fn unwritable(error: std::io::Error) -> Ending {
    Ending::HandedBack(format!("the worker cannot write the trial's files: {error}"))
}

pub fn describe(ending: &Ending) -> String {
    match ending {
        Ending::Exited(code) => format!("exited with {code}"),
        Ending::Signalled(signal) => format!("was killed by signal {signal}"),
        Ending::TimedOut => "timed out".to_owned(),
        Ending::OutOfMemory => "ran out of memory".to_owned(),
        Ending::BadOutput(cause) => format!("gave a bad output ({cause})"),
        Ending::NotStarted(cause) => format!("did not start ({cause})"),
        Ending::Stopped => "was stopped".to_owned(),
        Ending::HandedBack(cause) => format!("was handed back ({cause})"),
        Ending::Interrupted => "was interrupted".to_owned(),
        Ending::Lost(cause) => format!("was lost ({cause})"),
    }
}

/// Where kills are counted only for the whole machine, one is pinned on a command only if SIGKILL is how it ended.
pub fn judge(exit: Exit, oom_killed: bool, counted_here: bool) -> Ending {
    let sigkill = Signal::SIGKILL as i32;
    let killed = [Exit::Signal(sigkill), Exit::Code(128 + sigkill)].contains(&exit);
    match exit {
        Exit::Code(0) => Ending::Exited(0),
        _ if oom_killed && (counted_here || killed) => Ending::OutOfMemory,
        Exit::Code(code) => Ending::Exited(code),
        Exit::Signal(signal) => Ending::Signalled(signal),
        Exit::NotStarted(cause) => Ending::NotStarted(cause),
        Exit::Unable(cause) => Ending::Lost(cause),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn out_of_memory_needs_both_a_kill_by_the_kernel_and_a_failure() {
        assert_eq!(judge(Exit::Signal(9), true, false), Ending::OutOfMemory);
        assert_eq!(judge(Exit::Code(137), true, false), Ending::OutOfMemory);
        assert_eq!(judge(Exit::Code(1), true, true), Ending::OutOfMemory);
        assert_eq!(judge(Exit::Code(1), true, false), Ending::Exited(1));
        assert_eq!(judge(Exit::Signal(9), false, true), Ending::Signalled(9));
        assert_eq!(judge(Exit::Code(0), true, true), Ending::Exited(0));
    }
}

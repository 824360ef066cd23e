//! Breaks things in a stack, and watches the calls that it makes. `docs/local.md` describes the files behind this.

use std::ffi::OsStr;
use std::fs;

use nix::sys::signal::Signal;
use nix::unistd::Pid;
use procfs::process::Process;
use serde_json::Value;

use crate::{Stack, wait_for};

/// One call to the pretend account.
#[derive(Clone, Debug, Default, serde::Deserialize)]
#[serde(default)]
pub struct Call {
    /// Seconds since the Unix epoch.
    pub at: f64,
    /// A function's full name, an instance id, or `root`.
    pub caller: String,
    /// `Run` for a run of the function that is the caller.
    pub action: String,
    pub seconds: f64,
    /// IAM refused it.
    pub denied: bool,
    /// For DynamoDB only.
    pub request: Value,
    pub response_bytes: u64,
}

impl Stack {
    /// Ends a machine as a person at the console would. Its processes die without warning.
    pub fn terminate_machine(&self, id: &str) {
        let call = aws_sdk_autoscaling::Client::new(&self.aws).terminate_instance_in_auto_scaling_group();
        self.block_on(call.instance_id(id).should_decrement_desired_capacity(false).send()).unwrap();
    }

    /// The machine's agent. If it is killed, it is started again after a second.
    pub fn agent_pid(&self, machine: &str) -> i32 {
        let file = self.path(&format!("stack/machines/{machine}/agent.pid"));
        wait_for("the agent to start", || fs::read_to_string(&file).ok()?.trim().parse().ok())
    }

    /// The function's processes, busy or warm.
    pub fn function_pids(&self, function: &str) -> Vec<i32> {
        let files = fs::read_dir(self.path(&format!("stack/functions/{function}"))).unwrap();
        let pids = files.map(|file| file.unwrap().file_name().to_str().unwrap().parse().unwrap());
        // Process ids are used again, so each is checked to be still of this stack.
        let is_ours = |pid: &i32| {
            Process::new(*pid).and_then(|process| process.cwd()).is_ok_and(|cwd| cwd.starts_with(self.dir()))
        };
        pids.filter(is_ours).collect()
    }

    /// Switches on a fault: `drop-events`, `interrupt.INSTANCE`, `no-agent.POOL`, `fail-launches.POOL` with AWS's
    /// message as its text, or `crash.FUNCTION` with the name of a call.
    pub fn set_fault(&self, name: &str, text: &str) {
        fs::write(self.path("stack/fault"), text).unwrap();
        fs::rename(self.path("stack/fault"), self.path(&format!("stack/faults/{name}"))).unwrap();
    }

    /// A `crash` fault clears itself when it strikes.
    pub fn has_fault(&self, name: &str) -> bool {
        self.path(&format!("stack/faults/{name}")).exists()
    }

    pub fn clear_fault(&self, name: &str) {
        fs::remove_file(self.path(&format!("stack/faults/{name}"))).unwrap();
    }

    /// Starts to record calls, and forgets those so far.
    pub fn record_calls(&self) {
        fs::write(self.path("stack/calls.jsonl"), "").unwrap();
    }

    pub fn calls(&self) -> Vec<Call> {
        let text = fs::read_to_string(self.path("stack/calls.jsonl")).unwrap();
        let whole_lines = text.split_inclusive('\n').filter(|line| line.ends_with('\n'));
        whole_lines.map(|line| serde_json::from_str(line).unwrap()).collect()
    }
}

/// SIGKILL, for a process of the test's own stack. It may have ended already.
pub fn kill(pid: i32) {
    let _ = nix::sys::signal::kill(Pid::from_raw(pid), Signal::SIGKILL);
}

/// A zombie does not count.
pub fn is_running(pid: i32) -> bool {
    Process::new(pid).and_then(|process| process.stat()).is_ok_and(|stat| stat.state != 'Z')
}

/// A variable of a process of the stack.
pub fn variable(pid: i32, name: &str) -> String {
    Process::new(pid).unwrap().environ().unwrap()[OsStr::new(name)].to_str().unwrap().to_owned()
}

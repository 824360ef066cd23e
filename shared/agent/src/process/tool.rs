//! Running a program of the agent's own choosing, such as `nvidia-smi` or a container engine, which may hang.

use std::ffi::{OsStr, OsString};
use std::io::ErrorKind;
use std::process::Stdio;
use std::time::Duration;

use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use spillway_engine::basics::text::tail;
use spillway_engine::basics::time::show;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::process::{Child, Command};

use super::program;
use crate::base::Settings;

const MAX_OUTPUT: u64 = 256 * 1024;

pub struct Tool {
    pub command: Command,
    pub input: String,
    name: String,
    is_installed: bool,
}

#[derive(Debug)]
pub enum ToolError {
    Missing(String),
    Failed { code: Option<i32>, cause: String, out: String, err: String },
    Hung { cause: String, pid: Option<Pid> },
}

impl std::fmt::Display for ToolError {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let (ToolError::Missing(cause) | ToolError::Failed { cause, .. } | ToolError::Hung { cause, .. }) = self;
        f.write_str(cause)
    }
}

/// Kills the tool's process group if the wait for it is given up.
struct Running(Child);

impl Running {
    fn pid(&self) -> Option<Pid> {
        self.0.id().map(|id| Pid::from_raw(id.cast_signed()))
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if let Some(pid) = self.pid() {
            let _ = killpg(pid, Signal::SIGKILL);
        }
    }
}

impl Tool {
    pub fn new(settings: &Settings, program: &str, args: &[&str]) -> Tool {
        let file = program::find(program, settings.environment.get(OsStr::new("PATH")).map(OsString::as_os_str));
        let mut command = Command::new(file.as_deref().unwrap_or(program.as_ref()));
        command.arg0(program).args(args).env_clear().envs(&settings.environment).process_group(0);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let verb = args.first().filter(|arg| !arg.starts_with('-')).map(|verb| format!(" {verb}")).unwrap_or_default();
        Tool { command, input: String::new(), name: format!("{program}{verb}"), is_installed: file.is_some() }
    }

    /// What it wrote to stdout, if it succeeded in time.
    pub async fn run(mut self, limit: Duration) -> Result<String, ToolError> {
        let name = &self.name;
        let spawned = if self.is_installed { self.command.spawn() } else { Err(ErrorKind::NotFound.into()) };
        let mut running = Running(spawned.map_err(|error| match error.kind() {
            ErrorKind::NotFound => ToolError::Missing(format!("{name} is not installed")),
            _ => {
                // As a shell would have it.
                let (code, cause) = (Some(126), format!("cannot run {name}: {error}"));
                ToolError::Failed { code, cause, out: String::new(), err: error.to_string() }
            }
        })?);
        let finished = tokio::time::timeout(limit, async {
            if let Some(mut stdin) = running.0.stdin.take() {
                let _ = stdin.write_all(self.input.as_bytes()).await;
            }
            let (out, err) = tokio::join!(read(running.0.stdout.take()), read(running.0.stderr.take()));
            (running.0.wait().await.ok(), out, err)
        });
        match finished.await {
            Ok((Some(status), out, _)) if status.success() => Ok(out),
            Ok((status, out, err)) => {
                let said = tail(if err.trim().is_empty() { out.trim() } else { err.trim() }, 400);
                let code = status.and_then(|status| status.code());
                let cause = format!("{name} failed: {said}");
                Err(ToolError::Failed { code, cause, out, err })
            }
            Err(_) => {
                Err(ToolError::Hung { cause: format!("{name} did not answer in {}", show(limit)), pid: running.pid() })
            }
        }
    }
}

async fn read(pipe: Option<impl AsyncRead + Unpin>) -> String {
    let mut bytes = Vec::new();
    if let Some(mut pipe) = pipe {
        let _ = (&mut pipe).take(MAX_OUTPUT).read_to_end(&mut bytes).await;
        super::discard(Some(pipe)).await;
    }
    String::from_utf8_lossy(&bytes).into_owned()
}

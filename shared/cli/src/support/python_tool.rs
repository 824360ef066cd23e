//! Installs pinned Python packages on first use, once per user.

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use sha2::{Digest, Sha256};
use tokio::process::Command;

use crate::support::output;

/// Spillway's folder in the user's cache.
pub fn cache_dir() -> Result<PathBuf> {
    let set = |name| std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let cache = set("XDG_CACHE_HOME").or_else(|| set("HOME").map(|home| home.join(".cache")));
    Ok(cache.context("there is no cache folder: set HOME or XDG_CACHE_HOME")?.join("spillway"))
}

/// The `bin` folder of a virtual environment that holds `requirements`, which has one package a line.
pub async fn install(name: &str, requirements: &str) -> Result<PathBuf> {
    let pins = format!("{:x}", Sha256::digest(requirements));
    let cache = cache_dir()?;
    let venv = cache.join(format!("{name}-{}", &pins[..12]));
    let (bin, ready) = (venv.join("bin"), venv.join("ready"));
    // The interpreter is a link, which breaks when the Python behind it is removed.
    let installed = || ready.exists() && bin.join("python").exists();
    if installed() {
        return Ok(bin);
    }

    fs::create_dir_all(&cache).with_context(|| format!("cannot create {}", cache.display()))?;
    let lock = File::create(venv.with_extension("lock"))?;
    let _held = tokio::task::spawn_blocking(move || lock.lock().map(|()| lock)).await??;
    if !installed() {
        output::note(format!("installing {name} in {}; this happens once", venv.display()));
        run(Command::new("python3").args(["-m", "venv", "--clear"]).arg(&venv))
            .await
            .context("cannot make a Python environment: install Python 3.10 or later, with its venv module")?;
        run(Command::new(bin.join("python")).args(["-m", "pip", "install", "--quiet"]).args(requirements.lines()))
            .await
            .with_context(|| format!("cannot install {name} from PyPI"))?;
        File::create(&ready)?;
    }
    Ok(bin)
}

/// Runs a command to its end, and fails with what it wrote if it does.
pub async fn run(command: &mut Command) -> Result<()> {
    let output = command.stdin(Stdio::null()).kill_on_drop(true).output().await?;
    let said = [output.stdout, output.stderr].concat();
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&said).trim());
    Ok(())
}

//! What git ignores. Git itself is asked, as only it knows which files are tracked in spite of a pattern.

use std::path::Path;
use std::process::{Command, Output, Stdio};

use anyhow::{Context, Result};

use crate::support::exit::bad_input;

const LIST: [&str; 6] = ["ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory"];

fn git(folder: &Path, args: &[&str]) -> Result<Output> {
    let ran = Command::new("git").current_dir(folder).args(args).stdin(Stdio::null()).output();
    ran.with_context(|| format!("cannot run git, to learn what it ignores in {}", folder.display()))
}

fn answer(folder: &Path, args: &[&str]) -> Result<String> {
    let Output { status, stdout, stderr } = git(folder, args)?;
    let said = String::from_utf8_lossy(&stderr);
    let refusal = || bad_input(format!("git does not tell what it ignores in {}: {}", folder.display(), said.trim()));
    status.success().then(|| String::from_utf8_lossy(&stdout).into_owned()).ok_or_else(refusal)
}

fn paths(listed: &str) -> Vec<String> {
    listed.split_terminator('\0').map(|path| path.trim_end_matches('/').to_owned()).collect()
}

pub fn is_repository(folder: &Path) -> bool {
    let git = folder.join(".git");
    git.is_file() || git.join("HEAD").exists()
}

/// Whether a repository above this folder has a say in it. One that ignores the whole folder has none.
pub fn is_within_repository(folder: &Path) -> Result<bool> {
    let is_below = folder.ancestors().skip(1).any(is_repository);
    Ok(is_below && !git(folder, &["check-ignore", "--quiet", "."])?.status.success())
}

/// By their paths in the folder. An ignored folder stands for all that is in it.
pub fn by_repository(folder: &Path) -> Result<Vec<String>> {
    Ok(paths(&answer(folder, &LIST)?))
}

/// The same for a folder of no repository, as if it had just become one.
pub fn by_patterns(folder: &Path) -> Result<Vec<String>> {
    let empty = tempfile::tempdir().context("cannot make a temporary folder")?;
    answer(empty.path(), &["init", "--quiet", "--bare", "--template="])?;
    let repository = format!("--git-dir={}", std::path::absolute(empty.path())?.display());
    Ok(paths(&answer(folder, &[&[repository.as_str(), "--work-tree=."], &LIST[..]].concat())?))
}

//! A command's folder. While it exists the command may have processes, and its path alone leads to them all.

use std::fs::{self, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use spillway_engine::basics::text::digest;

use crate::base::Account;
use crate::base::disk::{StateDir, entries, make_folder};
use crate::process::{Launch, MARK_VARIABLE};

/// Where a container sees its command's folder.
pub const MOUNT: &str = "/spillway";
/// And `SPILLWAY_CACHE_DIR`.
pub const KEPT_MOUNT: &str = "/spillway-cache";

/// The folder itself is the agent's, so a trial cannot swap what is directly in it for a link.
#[derive(Clone, Debug)]
pub struct Folder {
    pub path: PathBuf,
    /// Names the command's cgroup and container, and is in the environment of its processes.
    pub mark: String,
}

impl Folder {
    pub fn at(path: PathBuf) -> Folder {
        Folder { mark: digest(path.as_os_str().as_encoded_bytes())[..16].to_owned(), path }
    }

    pub fn all_in(disk: &StateDir) -> Vec<Folder> {
        entries(&disk.runs()).into_iter().map(Folder::at).collect()
    }

    /// Returns the file's path.
    pub fn add_private_file(&self, name: &str, text: &str) -> io::Result<String> {
        self.add_file(name, text, None).map(|path| path.to_string_lossy().into_owned())
    }

    /// Writes, or replaces in one step, a file that only the agent and `reader` may read.
    pub fn add_file(&self, name: &str, text: &str, reader: Option<&Account>) -> io::Result<PathBuf> {
        let (path, draft) = (self.path.join(name), self.path.join(format!("{name}.new")));
        let _ = fs::remove_file(&draft);
        OpenOptions::new().write(true).create_new(true).mode(0o600).open(&draft)?.write_all(text.as_bytes())?;
        reader.map(|reader| reader.take(&draft)).transpose()?;
        fs::rename(draft, &path)?;
        Ok(path)
    }

    /// Makes a folder that only `owner`, or else the agent's user, may use.
    pub fn add_folder(&self, name: impl AsRef<Path>, owner: Option<&Account>) -> io::Result<()> {
        let path = self.path.join(name);
        make_folder(&path, 0o700)?;
        owner.map_or(Ok(()), |owner| owner.take(&path))
    }

    /// A container's client is left unmarked, lest an engine's long-lived helpers inherit the mark.
    pub fn mark(&self, launch: &mut Launch) {
        if launch.container.is_none() {
            launch.environment.push((MARK_VARIABLE.into(), self.mark.clone().into()));
        }
    }
}

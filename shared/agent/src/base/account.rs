//! The unprivileged user that runs trials for an agent that is root.

use std::ffi::CString;
use std::fs::Metadata;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use nix::unistd::{Gid, Uid, User, getgrouplist, setgroups, setresgid, setresuid};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Account {
    pub name: String,
    pub uid: u32,
    pub gid: u32,
    /// Some distributions open GPUs only to the group `video` or `render`.
    pub groups: Vec<u32>,
    pub home: PathBuf,
}

impl Account {
    pub fn find(name: &str) -> io::Result<Option<Account>> {
        let Some(user) = User::from_name(name)? else { return Ok(None) };
        let groups = getgrouplist(&CString::new(name)?, user.gid)?.into_iter().map(Gid::as_raw).collect();
        Ok(Some(Account { name: user.name, uid: user.uid.as_raw(), gid: user.gid.as_raw(), groups, home: user.dir }))
    }

    /// A folder on the way to `path` that this user may not enter.
    pub(crate) fn barred_from<'a>(&self, path: &'a Path) -> Option<&'a Path> {
        let search_bit = |found: &Metadata| match (found.uid() == self.uid, self.groups.contains(&found.gid())) {
            (true, _) => 0o100,
            (false, true) => 0o010,
            (false, false) => 0o001,
        };
        path.ancestors().find(|folder| folder.metadata().is_ok_and(|found| found.mode() & search_bit(&found) == 0))
    }

    pub(crate) fn take(&self, path: &Path) -> io::Result<()> {
        std::os::unix::fs::lchown(path, Some(self.uid), Some(self.gid))
    }

    /// Runs `spawn` as this user, and is root again afterwards. Root stays only as the saved id, which `exec`
    /// overwrites, so a child has no way back.
    pub(crate) fn impersonate<T>(&self, spawn: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
        let (uid, gid, root) = (Uid::from_raw(self.uid), Gid::from_raw(self.gid), Uid::from_raw(0));
        setgroups(&self.groups.iter().copied().map(Gid::from_raw).collect::<Vec<_>>())?;
        setresgid(gid, gid, gid)?;
        setresuid(uid, uid, root)?;
        let spawned = spawn();
        setresuid(root, root, root)?;
        spawned
    }
}

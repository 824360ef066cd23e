//! A folder on this machine that somebody else may be changing. Each step down starts from an open folder and follows
//! no link, so nothing outside it is read or written, whatever is swapped meanwhile.

use std::ffi::CString;
use std::fs::{File, Permissions};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use nix::errno::Errno;
use nix::fcntl::{AtFlags, OFlag, open, openat, renameat};
use nix::sys::stat::{Mode, mkdirat};
use nix::unistd::{Gid, Uid, UnlinkatFlags, fchownat, symlinkat, unlinkat};

use crate::StoredFile;
use crate::names::{MAX_ENTRIES, check_count};

const FOLDER: OFlag = OFlag::O_DIRECTORY.union(OFlag::O_CLOEXEC);

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Owner {
    pub uid: u32,
    pub gid: u32,
}

#[derive(Clone, Debug)]
pub struct Dir {
    pub(crate) fd: Arc<OwnedFd>,
    /// The user on whose behalf root acts here. What is made becomes theirs, and only what is theirs is read.
    pub(crate) owner: Option<Owner>,
}

impl Dir {
    /// The path itself is trusted, links and all.
    pub fn open(path: &Path, owner: Option<Owner>) -> io::Result<Dir> {
        Ok(Dir { fd: Arc::new(open(path, FOLDER, Mode::empty())?), owner })
    }

    pub fn enter(&self, name: &str) -> io::Result<Dir> {
        let fd = openat(&self.fd, name, FOLDER | OFlag::O_NOFOLLOW, Mode::empty())?;
        Ok(Dir { fd: Arc::new(fd), owner: self.owner })
    }

    /// Makes the folders on the way too. Those that exist will do.
    pub fn make_folder(&self, path: &str) -> io::Result<Dir> {
        path.split_terminator('/').try_fold(self.clone(), |parent, name| match parent.enter(name) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                match mkdirat(&parent.fd, name, Mode::from_bits_truncate(0o777)) {
                    Ok(()) | Err(Errno::EEXIST) => {
                        parent.enter(name).and_then(|made| self.give(&made.fd).and(Ok(made)))
                    }
                    Err(errno) => Err(errno.into()),
                }
            }
            entered => entered,
        })
    }

    pub(crate) fn parent_of<'a>(&self, path: &'a str) -> io::Result<(Dir, &'a str)> {
        let (parents, name) = split(path);
        Ok((parents.split_terminator('/').try_fold(self.clone(), |parent, name| parent.enter(name))?, name))
    }

    /// The names of what is directly in it, up to this many.
    pub(crate) fn names(&self, most: usize) -> io::Result<Vec<CString>> {
        let entries = nix::dir::Dir::openat(&self.fd, c".", FOLDER, Mode::empty())?.into_iter();
        let names = entries.map(|entry| Ok(entry?.file_name().to_owned()));
        names.filter(|name| !name.as_ref().is_ok_and(|name| [c".", c".."].contains(&&**name))).take(most).collect()
    }

    pub fn is_empty(&self) -> io::Result<bool> {
        Ok(self.names(1)?.is_empty())
    }

    /// To the same path in the other folder.
    pub fn move_to(&self, path: &str, other: &Dir) -> io::Result<()> {
        self.rename(path, other, path)
    }

    pub fn rename(&self, path: &str, other: &Dir, new_path: &str) -> io::Result<()> {
        let ((parent, name), (new_parents, new_name)) = (self.parent_of(path)?, split(new_path));
        Ok(renameat(&parent.fd, name, &other.make_folder(new_parents)?.fd, new_name)?)
    }

    pub fn move_all_to(&self, other: &Dir) -> io::Result<()> {
        let names = self.names(MAX_ENTRIES + 1)?;
        check_count(names.len()).map_err(io::Error::other)?;
        Ok(names.iter().try_for_each(|name| renameat(&self.fd, &**name, &other.fd, &**name))?)
    }

    fn give(&self, made: impl std::os::fd::AsFd) -> io::Result<()> {
        self.owner.map_or(Ok(()), |Owner { uid, gid }| fchown(made, Some(uid), Some(gid)))
    }

    /// Opens only a plain file. A hard link could be to somebody else's, which is why its owner matters.
    pub fn open_file(&self, path: &str) -> io::Result<File> {
        let (parent, name) = self.parent_of(path)?;
        // A named pipe that was just swapped in must not make this wait.
        let flags = OFlag::O_NOFOLLOW | OFlag::O_NONBLOCK | OFlag::O_NOCTTY | OFlag::O_CLOEXEC;
        let file = File::from(openat(&parent.fd, name, flags, Mode::empty())?);
        let found = file.metadata()?;
        match found.is_file() && self.owner.is_none_or(|owner| owner.uid == found.uid()) {
            true => Ok(file),
            false => Err(io::Error::other("it is not a plain file of the folder's owner")),
        }
    }

    /// Begins a file, which gets its name only when it is whole.
    pub fn draft(&self, path: &str) -> io::Result<Draft> {
        let (parents, name) = split(path);
        let (parent, draft_name) = (self.make_folder(parents)?, draft_name());
        let flags = OFlag::O_RDWR | OFlag::O_CREAT | OFlag::O_EXCL | OFlag::O_CLOEXEC;
        let file = Arc::new(openat(&parent.fd, draft_name.as_str(), flags, Mode::from_bits_truncate(0o666))?.into());
        Ok(Draft { file, parent, name: name.to_owned(), draft_name: Some(draft_name) })
    }

    /// Both are paths within the folder. The link is relative, so the folder can be moved.
    pub(crate) fn link(&self, path: &str, to: &str) -> io::Result<()> {
        let (parents, name) = split(path);
        let (mut from, mut to) = (parents.split_terminator('/').peekable(), to.split_terminator('/').peekable());
        while from.next_if(|part| to.peek() == Some(part)).is_some() {
            to.next();
        }
        let target = from.map(|_| "..").chain(to).collect::<Vec<_>>().join("/");
        let (parent, draft) = (self.make_folder(parents)?, draft_name());
        symlinkat(if target.is_empty() { "." } else { &target }, &parent.fd, draft.as_str())?;
        let (uid, gid) = self.owner.map(|owner| (Uid::from_raw(owner.uid), Gid::from_raw(owner.gid))).unzip();
        let made = fchownat(&parent.fd, draft.as_str(), uid, gid, AtFlags::AT_SYMLINK_NOFOLLOW);
        let made = made.and_then(|()| renameat(&parent.fd, draft.as_str(), &parent.fd, name));
        Ok(made.inspect_err(|_| parent.unlink(&draft))?)
    }

    fn unlink(&self, name: &str) {
        let _ = unlinkat(&self.fd, name, UnlinkatFlags::NoRemoveDir);
    }
}

fn split(path: &str) -> (&str, &str) {
    path.rsplit_once('/').unwrap_or(("", path))
}

fn draft_name() -> String {
    format!(".spillway-{:016x}", fastrand::u64(..))
}

/// A file that is being written. Dropping it removes it.
pub struct Draft {
    pub file: Arc<File>,
    parent: Dir,
    name: String,
    draft_name: Option<String>,
}

impl Draft {
    /// Gives it its mode, time, owner and name, in place of any file that had the name.
    pub fn finish(mut self, like: &StoredFile) -> io::Result<()> {
        if like.is_executable {
            let mode = self.file.metadata()?.mode() & 0o666;
            self.file.set_permissions(Permissions::from_mode(mode | (mode & 0o444) >> 2))?;
        }
        if let Some(millis) = like.modified_ms.and_then(|millis| u64::try_from(millis).ok()) {
            // Some file systems take no time, or not this one.
            let _ = self.file.set_modified(UNIX_EPOCH + Duration::from_millis(millis));
        }
        self.parent.give(&self.file)?;
        let draft_name = self.draft_name.as_deref().unwrap_or_default();
        renameat(&self.parent.fd, draft_name, &self.parent.fd, self.name.as_str())?;
        self.draft_name = None;
        Ok(())
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        self.draft_name.iter().for_each(|name| self.parent.unlink(name));
    }
}

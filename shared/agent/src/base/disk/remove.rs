//! Removing what a trial made, however deep, wide or locked, with a few open files and a few stack frames.
//!
//! No path is ever built, so none is too long, and no link is followed or mount entered.

use std::ffi::{CStr, CString};
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use nix::dir::Dir;
use nix::errno::Errno;
use nix::fcntl::{OFlag, openat, renameat};
use nix::sys::stat::{FchmodatFlags, Mode, fchmod, fchmodat};
use nix::unistd::{UnlinkatFlags, unlinkat};

/// A folder that lies deeper than this is moved up to the top, and emptied from there. Each level holds two files open.
const DEEPEST: usize = 8;

pub fn remove_or_warn(path: &Path) {
    if let Some(error) = remove(path).err().filter(|error| error.kind() != io::ErrorKind::NotFound) {
        tracing::warn!(%error, "cannot remove {}", path.display());
    }
}

/// Whatever will not go keeps nothing else from going.
fn remove(path: &Path) -> io::Result<()> {
    let (parent, name) = path.parent().zip(path.file_name()).ok_or(io::ErrorKind::InvalidInput)?;
    let (parent, name) = (File::open(parent)?, CString::new(name.as_bytes())?);
    let mut first_error = Errno::ENOTEMPTY;
    let mut is_worth_a_pass = true;
    while !unlink(parent.as_fd(), &name)? {
        if !is_worth_a_pass {
            return Err(first_error.into());
        }
        let top = enter(parent.as_fd(), &name)?;
        let mut pass = Pass { top: top.as_fd(), has_moved: false, first_error: None };
        pass.empty(top.as_fd(), 0)?;
        (is_worth_a_pass, first_error) = (pass.has_moved, pass.first_error.unwrap_or(first_error));
    }
    Ok(())
}

/// False for a folder that is not empty. A mount point is an error, as it is busy.
fn unlink(parent: BorrowedFd, name: &CStr) -> nix::Result<bool> {
    let unlinked = match unlinkat(parent, name, UnlinkatFlags::NoRemoveDir) {
        Err(Errno::EISDIR) => unlinkat(parent, name, UnlinkatFlags::RemoveDir),
        unlinked => unlinked,
    };
    match unlinked {
        Ok(()) | Err(Errno::ENOENT) => Ok(true),
        Err(Errno::ENOTEMPTY | Errno::EEXIST) => Ok(false),
        Err(errno) => Err(errno),
    }
}

/// Opens a folder, and unlocks it.
fn enter(parent: BorrowedFd, name: &CStr) -> nix::Result<OwnedFd> {
    let open = || openat(parent, name, OFlag::O_DIRECTORY | OFlag::O_NOFOLLOW | OFlag::O_CLOEXEC, Mode::empty());
    let folder = match open() {
        // This could follow a link that was just swapped in. But root is never refused, and any other agent has no
        // right that its trials lack.
        Err(Errno::EACCES) => fchmodat(parent, name, Mode::S_IRWXU, FchmodatFlags::FollowSymlink).and_then(|()| open()),
        opened => opened,
    }?;
    let _ = fchmod(&folder, Mode::S_IRWXU);
    Ok(folder)
}

struct Pass<'a> {
    top: BorrowedFd<'a>,
    has_moved: bool,
    /// Why the first thing that stayed did.
    first_error: Option<Errno>,
}

impl Pass<'_> {
    fn empty(&mut self, folder: BorrowedFd, depth: usize) -> nix::Result<()> {
        for entry in Dir::openat(folder, c".", OFlag::O_DIRECTORY | OFlag::O_CLOEXEC, Mode::empty())? {
            let entry = entry?;
            if ![c".", c".."].contains(&entry.file_name()) {
                let removed = self.remove(folder, entry.file_name(), depth);
                self.first_error = self.first_error.or(removed.err());
            }
        }
        Ok(())
    }

    fn remove(&mut self, parent: BorrowedFd, name: &CStr, depth: usize) -> nix::Result<()> {
        if unlink(parent, name)? {
            return Ok(());
        }
        let folder = enter(parent, name)?;
        if depth == DEEPEST {
            renameat(parent, name, self.top, format!("deep-{:016x}", fastrand::u64(..)).as_str())?;
            self.has_moved = true;
            return Ok(());
        }
        self.empty(folder.as_fd(), depth + 1)?;
        unlink(parent, name).map(drop)
    }
}

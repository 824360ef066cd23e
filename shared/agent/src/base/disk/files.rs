//! Opening and making files in places where a trial can write.

use std::fs::{self, DirBuilder, File, OpenOptions, Permissions};
use std::io::{self, Read};
use std::os::unix::fs::{DirBuilderExt, FileTypeExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use nix::libc::{O_NOFOLLOW, O_NONBLOCK};

use super::remove::remove_or_warn;

const LARGEST_NOTE: u64 = 1 << 20;

/// With exactly this mode, whatever the umask.
pub fn make_folder(path: &Path, mode: u32) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(mode).create(path)?;
    fs::set_permissions(path, Permissions::from_mode(mode))
}

pub fn entries(folder: &Path) -> Vec<PathBuf> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path()).collect()
}

/// Opens only a plain file. A named pipe would make the agent wait for ever, and a link could lead anywhere.
pub fn open_plain(path: &Path) -> io::Result<File> {
    let kind = path.symlink_metadata()?.file_type();
    let others = [(kind.is_dir(), "a folder"), (kind.is_symlink(), "a link"), (kind.is_fifo(), "a named pipe")];
    let not_plain = || {
        let what = others.iter().find(|(is, _)| *is).map_or("a socket or a device", |(_, what)| what);
        io::Error::other(format!("it is {what}, not a plain file"))
    };
    if !kind.is_file() {
        return Err(not_plain());
    }
    // It may have been swapped meanwhile.
    let file = OpenOptions::new().read(true).custom_flags(O_NOFOLLOW | O_NONBLOCK).open(path)?;
    if file.metadata()?.is_file() { Ok(file) } else { Err(not_plain()) }
}

/// The text of a plain file that is no larger than any that the agent writes.
pub fn read_small(path: &Path) -> Option<String> {
    let file = open_plain(path).ok().filter(|file| file.metadata().is_ok_and(|found| found.len() <= LARGEST_NOTE))?;
    io::read_to_string(file.take(LARGEST_NOTE)).ok()
}

/// Makes an empty file. A plain one is emptied where it is, so it keeps its lock and is never absent.
pub fn create_plain(path: &Path) -> io::Result<File> {
    if path.symlink_metadata().is_ok_and(|found| !found.is_file() || found.mode() & 0o200 == 0) {
        remove_or_warn(path);
    }
    File::create(path)
}

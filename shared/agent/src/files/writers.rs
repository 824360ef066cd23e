//! Which files of a folder some process has open for writing. Such a file may be half written.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use nix::libc::O_APPEND;
use procfs::process::{FDPermissions, FDTarget, all_processes};
use spillway_files::Tree;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Writing {
    /// It only grows, so any beginning of it is sound.
    Log,
    /// It is to be renamed once it is whole, and the folder is sound without it.
    Draft,
    InPlace,
}

/// By path.
pub type Writers = BTreeMap<String, Writing>;

/// It blocks. A process is seen if it is this user's, in a container or not, or if the agent is root.
pub fn find(tree: &Tree) -> Writers {
    let by_inode: BTreeMap<u64, &str> = tree.files().map(|(path, stamp)| (stamp.inode, path)).collect();
    let names: std::collections::BTreeSet<_> = tree.files().map(|(path, _)| Path::new(path).file_name()).collect();
    let mut writers = Writers::new();
    for process in all_processes().into_iter().flatten().flatten().filter(|_| !names.is_empty()) {
        for open in process.fd().into_iter().flatten().flatten() {
            // The name comes first, as asking after any other file could hang on a dead mount.
            let FDTarget::Path(target) = &open.target else { continue };
            if !open.mode().contains(FDPermissions::WRITE) || !names.contains(&target.file_name()) {
                continue;
            }
            let about = |folder| format!("/proc/{}/{folder}/{}", process.pid, open.fd);
            if let Some(path) = fs::metadata(about("fd")).ok().and_then(|found| by_inode.get(&found.ino())) {
                let kind = judge(path, &fs::read_to_string(about("fdinfo")).unwrap_or_default());
                writers.entry((*path).to_owned()).and_modify(|known| *known = kind.max(*known)).or_insert(kind);
            }
        }
    }
    writers
}

fn judge(path: &str, fdinfo: &str) -> Writing {
    let flags = fdinfo.lines().find_map(|line| i32::from_str_radix(line.strip_prefix("flags:")?.trim(), 8).ok());
    if path.ends_with(".tmp") {
        Writing::Draft
    } else if path.ends_with(".log") || flags.is_some_and(|flags| flags & O_APPEND != 0) {
        Writing::Log
    } else {
        Writing::InPlace
    }
}

//! Looking through a folder on this machine, to see what there is to store.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::{Component, Path};
use std::{fmt, io};

use nix::errno::Errno;
use nix::fcntl::{AtFlags, readlinkat};
use nix::sys::stat::{FileStat, SFlag, fstat, fstatat};
use spillway_engine::basics::text::quote;

use crate::names::{self, MAX_ENTRIES, MAX_PATH_BYTES, check_path};
use crate::{Dir, Error, Fault, Result};

/// As many links in a row as Linux follows.
const MOST_HOPS: usize = 40;

/// Differs once a file has been written to or replaced.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stamp {
    pub size: u64,
    pub inode: u64,
    pub is_executable: bool,
    modified_ns: i128,
    /// Unlike the other time, no program can set it.
    changed_ns: i128,
}

impl Stamp {
    pub fn of(file: &File) -> io::Result<Stamp> {
        Ok(Stamp::from_stat(&fstat(file)?))
    }

    fn from_stat(stat: &FileStat) -> Stamp {
        let nanos = |secs, nanos| i128::from(secs) * 1_000_000_000 + i128::from(nanos);
        Stamp {
            size: stat.st_size.cast_unsigned(),
            inode: stat.st_ino,
            is_executable: stat.st_mode & 0o100 != 0,
            modified_ns: nanos(stat.st_mtime, stat.st_mtime_nsec),
            changed_ns: nanos(stat.st_ctime, stat.st_ctime_nsec),
        }
    }

    pub fn modified_ms(&self) -> i64 {
        (self.modified_ns / 1_000_000) as i64
    }

    pub fn changed_ms(&self) -> i64 {
        (self.changed_ns / 1_000_000) as i64
    }
}

/// Equal stamps, and no others, are written alike.
impl fmt::Display for Stamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Stamp { size, inode, is_executable, modified_ns, changed_ns } = self;
        write!(f, "{size} {inode} {is_executable} {modified_ns} {changed_ns}")
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Local {
    File(Stamp),
    Folder,
    /// To this path within the folder.
    Link(String),
}

#[derive(Clone, Debug)]
pub struct Tree {
    pub root: Dir,
    /// What can be stored, by path.
    pub entries: BTreeMap<String, Local>,
    /// Why each thing that cannot be stored is left out: a bad name, a link that leads out, somebody else's file.
    pub refused: Vec<Error>,
    /// The same for sockets, pipes and devices, which have no content to lose.
    pub skipped: Vec<String>,
    /// The file behind each link that is stored as one.
    sources: BTreeMap<String, String>,
}

impl Tree {
    /// `known_as` is the folder's path for whoever made its links. It blocks.
    pub fn scan(root: Dir, known_as: &Path) -> Result<Tree> {
        let mut tree = Tree::empty(root.clone());
        tree.look_in(&root, "", known_as)?;
        names::check_size(tree.bytes())?;
        Ok(tree)
    }

    /// The same, of these paths alone.
    pub fn of<'a>(root: Dir, known_as: &Path, paths: impl Iterator<Item = &'a str>) -> Tree {
        let mut tree = Tree::empty(root);
        for path in paths {
            let parent = tree.root.parent_of(path).map_err(|error| Error::of_disk(quote(path), error));
            match parent.and_then(|(parent, name)| tree.judge(&parent, name, path, known_as)) {
                Ok(found) => tree.entries.extend(found.map(|found| (path.to_owned(), found))),
                Err(error) => tree.refused.push(error),
            }
        }
        tree
    }

    fn empty(root: Dir) -> Tree {
        Tree { root, entries: BTreeMap::new(), refused: Vec::new(), skipped: Vec::new(), sources: BTreeMap::new() }
    }

    pub fn files(&self) -> impl Iterator<Item = (&str, &Stamp)> + Send {
        self.entries.iter().filter_map(|(path, entry)| match entry {
            Local::File(stamp) => Some((path.as_str(), stamp)),
            Local::Folder | Local::Link(_) => None,
        })
    }

    pub fn bytes(&self) -> u64 {
        self.files().fold(0, |sum, (_, stamp)| sum.saturating_add(stamp.size))
    }

    /// Has each link to a file stored as that file, so that any S3 tool sees it. Other links are only in the manifest.
    pub fn with_links_as_files(mut self) -> Tree {
        let mut copies = Vec::new();
        for (path, mut entry) in &self.entries {
            for _ in 0..MOST_HOPS {
                let Local::Link(to) = entry else { break };
                entry = self.entries.get(to).unwrap_or(&Local::Folder);
                if let Local::File(_) = entry {
                    copies.push((path.clone(), to.clone(), entry.clone()));
                }
            }
        }
        for (path, source, file) in copies {
            self.entries.insert(path.clone(), file);
            self.sources.insert(path, source);
        }
        self
    }

    /// Where a file's bytes are read.
    pub(crate) fn source_of<'a>(&'a self, path: &'a str) -> &'a str {
        self.sources.get(path).map_or(path, String::as_str)
    }

    /// The limit on a path's length bounds the depth.
    fn look_in(&mut self, folder: &Dir, prefix: &str, known_as: &Path) -> Result<()> {
        let unreadable = |error| Error::of_disk(format_args!("cannot read the folder {}", quote(prefix)), error);
        let names = folder.names(MAX_ENTRIES + 1).map_err(unreadable)?;
        names::check_count(self.entries.len() + self.refused.len() + self.skipped.len() + names.len())?;
        for name in names {
            let path = format!("{prefix}{}", name.to_string_lossy());
            let refuse = |cause| Error::new(Fault::Refused, format!("the name {} {cause}", quote(&path)));
            let name = name.to_str().map_err(|_| refuse("is not UTF-8"));
            match name.and_then(|name| Ok((self.judge(folder, name, &path, known_as)?, name))) {
                Ok((Some(Local::Folder), name)) => match folder.enter(name) {
                    Ok(inner) => {
                        self.entries.insert(path.clone(), Local::Folder);
                        self.look_in(&inner, &format!("{path}/"), known_as)?;
                    }
                    Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                    Err(error) => {
                        self.refused.push(Error::of_disk(format_args!("cannot read {}", quote(&path)), error))
                    }
                },
                Ok((found, _)) => self.entries.extend(found.map(|found| (path, found))),
                Err(error) => self.refused.push(error),
            }
        }
        names::check_count(self.entries.len())
    }

    /// `None` for what is skipped, or has just gone.
    fn judge(&mut self, folder: &Dir, name: &str, path: &str, known_as: &Path) -> Result<Option<Local>> {
        let refuse = |cause: String| Error::new(Fault::Refused, format!("{} {cause}", quote(path)));
        if path.len() > MAX_PATH_BYTES {
            return Err(refuse(format!("has a path of more than {MAX_PATH_BYTES} bytes")));
        }
        check_path(path)?;
        let unreadable = |errno| Error::of_disk(format_args!("cannot read {}", quote(path)), errno);
        let stat = match fstatat(&folder.fd, name, AtFlags::AT_SYMLINK_NOFOLLOW) {
            Err(Errno::ENOENT) => return Ok(None),
            found => found.map_err(unreadable)?,
        };
        let kind = match SFlag::from_bits_truncate(stat.st_mode) & SFlag::S_IFMT {
            SFlag::S_IFDIR => return Ok(Some(Local::Folder)),
            SFlag::S_IFREG if folder.owner.is_some_and(|owner| owner.uid != stat.st_uid) => {
                return Err(refuse("belongs to another user".to_owned()));
            }
            SFlag::S_IFREG => return Ok(Some(Local::File(Stamp::from_stat(&stat)))),
            SFlag::S_IFLNK => {
                let target = readlinkat(&folder.fd, name).map_err(unreadable)?;
                let out = || format!("is a link that leads out of the folder, to {}", quote(&target.to_string_lossy()));
                return Ok(Some(Local::Link(resolve(path, target.as_ref(), known_as).ok_or_else(|| refuse(out()))?)));
            }
            SFlag::S_IFIFO => "a named pipe",
            SFlag::S_IFSOCK => "a socket",
            _ => "a device",
        };
        self.skipped.push(format!("{} is {kind}", quote(path)));
        Ok(None)
    }
}

/// Where a link leads within its folder, by its words alone. It is never followed.
fn resolve(link: &str, target: &Path, known_as: &Path) -> Option<String> {
    let mut whole = known_as.join(link);
    whole.pop();
    for part in target.components() {
        match part {
            Component::ParentDir => drop(whole.pop()),
            Component::CurDir => {}
            part => whole.push(part),
        }
    }
    let path = whole.strip_prefix(known_as).ok()?.to_str()?;
    (path.is_empty() || check_path(path).is_ok()).then(|| path.to_owned())
}

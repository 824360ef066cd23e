//! A sender's own file or folder, which is stored under the hash of its content.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use spillway_engine::basics::text::quote;
use spillway_engine::model::files::{layout, sha256};

use crate::checksum::sha256_of;
use crate::{Address, Dir, Entry, Error, Local, Manifest, Meter, Result, S3, Stamp, StoredFile, Tree, all, blocking};

pub struct Attachment {
    /// Of the file, or of the folder's manifest, which holds no times. So equal content has equal hashes.
    pub sha256: String,
    pub bytes: u64,
    /// Such as `"s" is a socket`.
    pub skipped: Vec<String>,
    content: Content,
}

enum Content {
    File(PathBuf, Stamp),
    Folder(Tree, Manifest),
}

fn open(path: &Path) -> Result<File> {
    let open = || match path.metadata()?.is_file() {
        true => File::open(path),
        false => Err(io::Error::other("it is neither a plain file nor a folder")),
    };
    open().map_err(|error| unreadable(path, error))
}

fn unreadable(path: &Path, error: io::Error) -> Error {
    Error::of_disk(format_args!("cannot read {}", path.display()), error)
}

impl Attachment {
    /// Reads all of it once. A folder with anything that cannot be stored is an error.
    pub async fn read(path: &Path, meter: &Meter) -> Result<Attachment> {
        let (path, meter) = (path.to_owned(), meter.clone());
        if path.is_dir() {
            let what = format!("cannot read {}", path.display());
            return Attachment::read_folder(path, &meter).await.map_err(|error| error.within(what));
        }
        let read = move || {
            let file = open(&path)?;
            let stamp = Stamp::of(&file).map_err(|error| unreadable(&path, error))?;
            meter.expect(stamp.size);
            let sha256 = sha256_of(&file, &meter).map_err(|error| unreadable(&path, error))?;
            Ok(Attachment { sha256, bytes: stamp.size, skipped: Vec::new(), content: Content::File(path, stamp) })
        };
        blocking(read).await
    }

    async fn read_folder(path: PathBuf, meter: &Meter) -> Result<Attachment> {
        let scan = move || {
            let opened = path.canonicalize().and_then(|path| Ok((Dir::open(&path, None)?, path)));
            let (root, path) = opened.map_err(|error| Error::of_disk("cannot open it", error))?;
            let tree = Tree::scan(root, &path)?.with_links_as_files();
            tree.refused.first().cloned().map_or(Ok(tree), Err)
        };
        let tree = blocking(scan).await?;
        meter.expect(tree.bytes());
        let describe = tree.entries.iter().map(|(path, local)| async {
            let entry = match *local {
                Local::Folder => Entry::Folder,
                Local::Link(ref to) => Entry::Link(to.clone()),
                Local::File(Stamp { size, is_executable, .. }) => {
                    let (root, source, meter) = (tree.root.clone(), tree.source_of(path).to_owned(), meter.clone());
                    let hash = blocking(move || sha256_of(&root.open_file(&source)?, &meter)).await;
                    let sha256 = Some(hash.map_err(|error| Error::of_disk(quote(path), error))?);
                    Entry::File(StoredFile { size, sha256, is_executable, ..StoredFile::default() })
                }
            };
            Ok((path.clone(), entry))
        });
        let manifest = Manifest { entries: all(describe).await?.into_iter().collect() };
        let (sha256, bytes, skipped) = (sha256(manifest.encode()), tree.bytes(), tree.skipped.clone());
        Ok(Attachment { sha256, bytes, skipped, content: Content::Folder(tree, manifest) })
    }

    pub fn is_folder(&self) -> bool {
        matches!(self.content, Content::Folder(..))
    }

    /// At a file's key, or a stored folder's root. It fails if anything has changed since it was read.
    pub async fn store(&self, s3: &S3, at: &Address, meter: &Meter) -> Result<()> {
        match &self.content {
            Content::File(path, stamp) => {
                meter.expect(stamp.size);
                s3.put(open(path)?, *stamp, at, meter).await.map(drop)
            }
            Content::Folder(tree, manifest) => {
                s3.put_tree(tree, &Address::new(&at.bucket, layout::files(&at.key)), meter).await?;
                s3.put_manifest(manifest, at).await.map(drop)
            }
        }
    }
}

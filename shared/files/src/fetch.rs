//! Bringing a source to this machine: finding what it holds, and laying that out in a folder.

use std::fs::{self, File};
use std::io;
use std::path::Path;
use std::sync::Arc;

use aws_sdk_s3::types::ChecksumMode;
use spillway_engine::basics::text::quote;
use spillway_engine::model::files::access::Origin;
use spillway_engine::model::files::{layout, sha256};

use crate::names::check_path;
use crate::{Address, Dir, Entry, Error, Fault, Manifest, Meter, Object, Result, S3, StoredFile, all, blocking};

/// Room for the most entries, with long names.
pub(crate) const LARGEST_MANIFEST: usize = 200 << 20;

/// What a source held at one moment, and where that is to go.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Listing {
    /// The path that the manifest's paths are under, or nothing.
    pub folder: String,
    pub prefix: Address,
    pub manifest: Manifest,
}

fn unwritable(path: &str) -> impl FnOnce(io::Error) -> Error + use<> {
    let what = format!("cannot write {}", quote(path));
    move |error| Error::of_disk(what, error)
}

impl Listing {
    pub fn objects(&self) -> impl Iterator<Item = Object> + Send {
        self.manifest.files().map(|(path, file)| file.under(&self.prefix, path))
    }

    /// `fill` writes an object into an empty file. No part of a file is ever under its name.
    pub async fn lay_out<F: Future<Output = Result<()>> + Send>(
        &self,
        root: &Dir,
        fill: impl Fn(Object, Arc<File>) -> F + Sync,
    ) -> Result<()> {
        self.manifest.check()?;
        if !self.folder.is_empty() {
            check_path(&self.folder)?;
        }
        let (root, folder) = (root.clone(), self.folder.clone());
        let root = blocking(move || root.make_folder(&folder)).await.map_err(unwritable(&self.folder))?;
        let make = self.manifest.files().map(|(path, file)| async {
            let (root, name, like) = (root.clone(), path.to_owned(), file.clone());
            let draft = blocking(move || root.draft(&name)).await.map_err(unwritable(path))?;
            fill(file.under(&self.prefix, path), draft.file.clone()).await?;
            blocking(move || draft.finish(&like)).await.map_err(unwritable(path))
        });
        all(make).await?;
        let others = self.manifest.entries.iter().filter(|(_, entry)| !matches!(entry, Entry::File(_)));
        let others: Vec<_> = others.map(|(path, entry)| (path.clone(), entry.clone())).collect();
        let make = move |(path, entry): (String, Entry)| match entry {
            Entry::Link(to) => root.link(&path, &to).map_err(unwritable(&path)),
            _ => root.make_folder(&path).map(drop).map_err(unwritable(&path)),
        };
        blocking(move || others.into_iter().try_for_each(make)).await
    }
}

impl S3 {
    /// Puts the source in `into` under `path`, which may be empty for a folder. It makes the folders on the way, and
    /// replaces files of the same names.
    pub async fn fetch(&self, origin: &Origin, into: &Path, path: &str, meter: &Meter) -> Result<Listing> {
        let listing = self.find(origin, path).await?;
        meter.expect(listing.manifest.bytes());
        let (unusable, into) = (unwritable(&into.to_string_lossy()), into.to_owned());
        let root = blocking(move || fs::create_dir_all(&into).and_then(|()| Dir::open(&into, None)));
        self.get_all(&listing, &root.await.map_err(unusable)?, meter).await.map(|()| listing)
    }

    pub async fn get_all(&self, listing: &Listing, root: &Dir, meter: &Meter) -> Result<()> {
        listing.lay_out(root, |object, into| async move { self.get(&object, &into, meter).await }).await
    }

    /// What the source holds now, to be laid out under `path`.
    pub async fn find(&self, origin: &Origin, path: &str) -> Result<Listing> {
        let (folder, prefix, manifest) = match origin {
            Origin::Object { address, sha256 } => {
                let (folder, name) = path.rsplit_once('/').unwrap_or(("", path));
                let found = self.head(address).await?;
                let file = StoredFile { sha256: sha256.clone(), object: Some(String::new()), ..found };
                (folder, address.clone(), Manifest { entries: [(name.to_owned(), Entry::File(file))].into() })
            }
            Origin::Folder(prefix) => (path, prefix.clone(), self.list(prefix).await?),
            Origin::Stored { root, manifest: expected } => {
                let (manifest, found) = self.get_manifest(root).await?;
                if found != *expected {
                    let cause = format!("cannot read {root}: its list of files is not the one that was stored");
                    return Err(Error::new(Fault::Changed, cause));
                }
                (path, Address::new(&root.bucket, layout::files(&root.key)), manifest)
            }
            Origin::Empty => (path, Address::default(), Manifest::default()),
        };
        Ok(Listing { folder: folder.to_owned(), prefix, manifest })
    }

    /// The manifest of the stored folder with this root, and its SHA-256.
    pub async fn get_manifest(&self, root: &Address) -> Result<(Manifest, String)> {
        let at = &Address::new(&root.bucket, layout::manifest(&root.key));
        let get = self.call("read", at, |client| async move {
            let get = client.get_object().bucket(&at.bucket).key(&at.key).checksum_mode(ChecksumMode::Enabled);
            let (mut answer, mut bytes) = (get.send().await?, Vec::new());
            while let Some(chunk) = self.next_chunk(&mut answer.body).await? {
                bytes.extend_from_slice(&chunk);
                if bytes.len() > LARGEST_MANIFEST {
                    return Err(Error::new(Fault::Refused, "it is too large for a list of files").into());
                }
            }
            let unreadable = |error| Error::new(Fault::Refused, format!("it is not a list of files: {error}"));
            let manifest: Manifest = serde_json::from_slice(&bytes).map_err(unreadable)?;
            manifest.check()?;
            Ok((manifest, sha256(bytes)))
        });
        get.await
    }
}

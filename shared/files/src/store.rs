//! Storing a folder: its files first, and its manifest last.

use std::io::ErrorKind;

use bytes::Bytes;
use spillway_engine::basics::text::quote;
use spillway_engine::model::files::{Stored, layout, sha256};

use crate::checksum::{CRC32, encode_crc32};
use crate::{Address, Entry, Error, Fault, Listing, Local, Manifest, Meter, Result, S3, Tree, all, blocking, names};

impl S3 {
    /// Makes a stored folder at `root`. What the tree has refused is the caller's to tell.
    pub async fn store(&self, tree: &Tree, root: &Address, meter: &Meter) -> Result<(Stored, Listing)> {
        let prefix = Address::new(&root.bucket, layout::files(&root.key));
        let manifest = self.put_tree(tree, &prefix, meter).await?;
        Ok((self.put_manifest(&manifest, root).await?, Listing { folder: String::new(), prefix, manifest }))
    }

    /// Stores each file as it was when it was scanned, under the prefix by its path. The manifest is still to be written.
    pub async fn put_tree(&self, tree: &Tree, prefix: &Address, meter: &Meter) -> Result<Manifest> {
        names::check_size(tree.bytes())?;
        meter.expect(tree.bytes());
        let put = tree.entries.iter().map(|(path, local)| async move {
            let entry = match local {
                Local::Folder => Entry::Folder,
                Local::Link(to) => Entry::Link(to.clone()),
                Local::File(stamp) => {
                    let (root, source) = (tree.root.clone(), tree.source_of(path).to_owned());
                    let file = blocking(move || root.open_file(&source)).await.map_err(|error| match error.kind() {
                        ErrorKind::NotFound => Error::new(Fault::Changed, format!("{} has gone", quote(path))),
                        _ => Error::of_disk(format_args!("cannot read {}", quote(path)), error),
                    })?;
                    Entry::File(self.put(file, *stamp, &prefix.join(path), meter).await?)
                }
            };
            Ok((path.clone(), entry))
        });
        Ok(Manifest { entries: all(put).await?.into_iter().collect() })
    }

    /// From then on, the stored folder with this root exists.
    pub async fn put_manifest(&self, manifest: &Manifest, root: &Address) -> Result<Stored> {
        let (at, bytes) = (&Address::new(&root.bucket, layout::manifest(&root.key)), &Bytes::from(manifest.encode()));
        let crc32 = &encode_crc32(crc_fast::checksum(CRC32, bytes));
        let mut patient = self.clone();
        // Its bytes leave in one go and give no sign of life, so it gets the time that a slow line would take.
        patient.stall *= 1 + (bytes.len() >> 20) as u32;
        let put = patient.call("store", at, |client| async move {
            let put = client.put_object().bucket(&at.bucket).key(&at.key).content_type("application/json");
            Ok(put.checksum_crc32(crc32).body(bytes.clone().into()).send().await?)
        });
        put.await?;
        let count = manifest.files().count() as u64;
        Ok(Stored { bucket: root.bucket.clone(), manifest: sha256(bytes), count, bytes: manifest.bytes() })
    }
}

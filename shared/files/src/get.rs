//! Reading objects: what is there, and its bytes.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use aws_sdk_s3::Client;
use aws_sdk_s3::operation::get_object::GetObjectOutput;
use aws_sdk_s3::primitives::{ByteStream, DateTime};
use aws_sdk_s3::types::ChecksumMode;
use bytes::Bytes;
use crc_fast::{CrcAlgorithm, Digest};

use crate::checksum::{CRC32, Checksum, combine, sha256_of};
use crate::client::{BUFFER_BYTES, PIECE_BYTES, pieces};
use crate::error::Failure;
use crate::meter::Tally;
use crate::{Address, Entry, Error, Fault, Manifest, Meter, Object, Result, S3, StoredFile, all, blocking, names};

fn stored(size: Option<i64>, etag: Option<&str>, modified: Option<&DateTime>) -> StoredFile {
    StoredFile {
        size: size.unwrap_or(0).max(0).cast_unsigned(),
        etag: etag.map(str::to_owned),
        modified_ms: modified.and_then(|modified| modified.to_millis().ok()),
        ..StoredFile::default()
    }
}

async fn has_hash(file: &Arc<File>, sha256: Option<&str>) -> Result<bool> {
    let (Some(expected), file) = (sha256, file.clone()) else { return Ok(true) };
    let found = blocking(move || sha256_of(&file, &Meter::default())).await;
    Ok(found.map_err(|error| Error::of_disk("cannot read back a file", error))? == expected)
}

impl S3 {
    pub async fn head(&self, address: &Address) -> Result<StoredFile> {
        Ok(self.head_with_checksum(address).await?.0)
    }

    async fn head_with_checksum(&self, address: &Address) -> Result<(StoredFile, Option<Checksum>)> {
        let Address { bucket, key } = address;
        let head = self.call("read", address, |client| async move {
            match client.head_object().bucket(bucket).key(key).checksum_mode(ChecksumMode::Enabled).send().await {
                Ok(head) => Ok((stored(head.content_length, head.e_tag(), head.last_modified()), Checksum::of(&head))),
                // The refusal of a HEAD has no body, so only a GET tells its cause.
                Err(error) if error.raw_response().is_some_and(|answer| answer.status().is_client_error()) => {
                    let get = client.get_object().bucket(bucket).key(key).send().await?;
                    Ok((stored(get.content_length, get.e_tag(), get.last_modified()), None))
                }
                Err(error) => Err(error.into()),
            }
        });
        head.await
    }

    /// By a listing, since S3 may refuse the reading of a missing object just as it does that of a forbidden one.
    pub async fn exists(&self, address: &Address) -> Result<bool> {
        let page = self.call("list", address, |client| async move {
            Ok(client.list_objects_v2().bucket(&address.bucket).prefix(&address.key).max_keys(1).send().await?)
        });
        Ok(page.await?.contents().iter().any(|object| object.key() == Some(&address.key)))
    }

    /// What lies under a prefix, as a folder. S3 cannot tell an empty folder from a mistyped one, so that is an error.
    pub async fn list(&self, prefix: &Address) -> Result<Manifest> {
        let within = |error: Error| error.within(format_args!("cannot read {prefix}"));
        let (mut manifest, mut token, mut exists) = (Manifest::default(), None::<String>, false);
        loop {
            let page = self.call("list", prefix, |client| {
                let list = client.list_objects_v2().bucket(&prefix.bucket).prefix(&prefix.key);
                let list = list.set_continuation_token(token.clone());
                async { Ok(list.send().await?) }
            });
            let page = page.await?;
            for object in page.contents() {
                exists = true;
                let path = object.key().and_then(|key| key.strip_prefix(&prefix.key)).unwrap_or_default();
                let file = stored(object.size, object.e_tag(), object.last_modified());
                // The console marks a folder with an empty object.
                match path.strip_suffix('/') {
                    _ if path.is_empty() => None,
                    Some(folder) if file.size == 0 => manifest.entries.insert(folder.to_owned(), Entry::Folder),
                    _ => manifest.entries.insert(path.to_owned(), Entry::File(file)),
                };
            }
            names::check_count(manifest.entries.len()).map_err(within)?;
            token = page.next_continuation_token;
            match token {
                Some(_) => {}
                None if exists => return manifest.check().map(|()| manifest).map_err(within),
                None => return Err(within(Error::new(Fault::Missing, "nothing is under that prefix"))),
            }
        }
    }

    /// Writes this version of the object into an empty file, or fails.
    pub async fn get(&self, object: &Object, into: &Arc<File>, meter: &Meter) -> Result<()> {
        let Object { address, file } = object;
        let expected = match file.crc32 {
            Some(crc32) => Some(Checksum { algorithm: CRC32, value: crc32.into() }),
            // The SDK checks an object that comes in one piece.
            None if file.size <= PIECE_BYTES || file.sha256.is_some() => None,
            None => self.head_with_checksum(address).await?.1,
        };
        let algorithm = expected.map(|expected| expected.algorithm);
        // The whole's checksum does not tell which piece was damaged.
        for _ in 0..2 {
            let fetch = |range: Range<u64>| async move {
                let try_once = |client| self.get_piece(client, object, range.clone(), algorithm, into, meter);
                let length = range.end - range.start;
                Ok((range.start, length, self.carry(length, "read", address, try_once).await?))
            };
            let mut fetched = all(pieces(file.size).map(fetch)).await?;
            fetched.sort_unstable();
            let pieces = fetched.into_iter().map(|(_, length, value)| (length, value));
            if expected.is_none_or(|expected| combine(expected.algorithm, pieces) == expected.value)
                && has_hash(into, file.sha256.as_deref()).await?
            {
                return Ok(());
            }
            meter.take_back(file.size);
        }
        Err(Error::new(Fault::Changed, format!("cannot read {address}: its bytes do not match its checksum")))
    }

    /// Returns the piece's checksum, if one is asked for.
    async fn get_piece(
        &self,
        client: Client,
        Object { address, file }: &Object,
        range: Range<u64>,
        algorithm: Option<CrcAlgorithm>,
        into: &Arc<File>,
        meter: &Meter,
    ) -> Result<u64, Failure> {
        let get = client.get_object().bucket(&address.bucket).key(&address.key).set_if_match(file.etag.clone());
        let get = match range == (0..file.size) {
            true => get.set_checksum_mode(algorithm.is_none().then_some(ChecksumMode::Enabled)),
            false => get.range(format!("bytes={}-{}", range.start, range.end - 1)),
        };
        let GetObjectOutput { mut body, content_length, .. } = get.send().await?;
        if content_length.is_some_and(|length| length.cast_unsigned() != range.end - range.start) {
            return Err(Error::new(Fault::Changed, "it has another size than was stored").into());
        }
        let (tally, mut digest, mut at) = (Tally::new(meter), algorithm.map(Digest::new), range.start);
        let mut has_more = true;
        while has_more {
            let (mut chunks, mut length) = (Vec::new(), 0);
            while has_more && length < BUFFER_BYTES as u64 {
                let chunk = self.next_chunk(&mut body).await?;
                has_more = chunk.is_some();
                length += chunk.as_ref().map_or(0, |chunk| chunk.len() as u64);
                chunks.extend(chunk);
            }
            if at + length > range.end || (!has_more && at + length < range.end) {
                return Err(Failure::Passing("the answer has the wrong length".to_owned()));
            }
            let into = into.clone();
            let write = move || {
                for chunk in chunks {
                    into.write_all_at(&chunk, at).map_err(|error| Error::of_disk("cannot write it here", error))?;
                    digest.iter_mut().for_each(|digest| digest.update(&chunk));
                    at += chunk.len() as u64;
                }
                Ok::<_, Error>((digest, at))
            };
            (digest, at) = blocking(write).await?;
            tally.add(length);
        }
        tally.keep();
        Ok(digest.map_or(0, |digest| digest.finalize()))
    }

    pub(crate) async fn next_chunk(&self, body: &mut ByteStream) -> Result<Option<Bytes>, Failure> {
        let chunk = body.try_next().await.map_err(|error| {
            let causes = std::iter::successors(Some(&error as &dyn std::error::Error), |cause| cause.source());
            Failure::Passing(format!("the answer broke off: {}", causes.last().unwrap_or(&error)))
        })?;
        self.pulse.fetch_add(1, Relaxed);
        Ok(chunk)
    }
}

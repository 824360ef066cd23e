//! Writing and removing objects.
//!
//! A piece is read twice, for its checksum and then for the wire. So no piece is held in memory, and S3 itself refuses
//! one that changed between the two.

use std::fs::File;
use std::io::ErrorKind;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use aws_sdk_s3::operation::abort_multipart_upload::builders::AbortMultipartUploadFluentBuilder;
use aws_sdk_s3::primitives::ByteStream;
use aws_sdk_s3::types::{ChecksumAlgorithm, ChecksumType, CompletedMultipartUpload, CompletedPart};
use bytes::Bytes;
use crc_fast::Digest;
use futures::{TryStreamExt, stream};
use http_body::Frame;
use http_body_util::StreamBody;
use spillway_engine::basics::time::{MINUTE, SECOND};
use tokio::time::timeout;

use crate::checksum::{CRC32, combine, decode, encode_crc32};
use crate::client::{BUFFER_BYTES, PIECE_BYTES, pieces};
use crate::error::Failure;
use crate::meter::Tally;
use crate::{Address, Error, Fault, Meter, Result, S3, Stamp, StoredFile, all, blocking, names};

/// An open file, and how it was when the transfer began.
#[derive(Clone)]
struct Source {
    file: Arc<File>,
    stamp: Stamp,
}

fn changed() -> Error {
    Error::new(Fault::Changed, "the file changed while it was being sent")
}

impl Source {
    fn check(&self) -> Result<()> {
        let now = Stamp::of(&self.file).map_err(|error| Error::of_disk("cannot read the file", error))?;
        if now == self.stamp { Ok(()) } else { Err(changed()) }
    }

    /// The first buffer of the range.
    fn read(&self, range: Range<u64>) -> Result<Vec<u8>> {
        let mut buffer = vec![0; (range.end - range.start).min(BUFFER_BYTES as u64) as usize];
        match self.file.read_exact_at(&mut buffer, range.start) {
            Ok(()) => Ok(buffer),
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => Err(changed()),
            Err(error) => Err(Error::of_disk("cannot read the file", error)),
        }
    }

    /// With the piece's bytes too, if one buffer holds them.
    fn checksum(&self, range: Range<u64>) -> Result<(u64, Option<Vec<u8>>)> {
        let (mut digest, mut last) = (Digest::new(CRC32), Vec::new());
        for at in range.clone().step_by(BUFFER_BYTES) {
            last = self.read(at..range.end)?;
            digest.update(&last);
        }
        self.check()?;
        Ok((digest.finalize(), (last.len() as u64 == range.end - range.start).then_some(last)))
    }
}

/// Parts cost money until their upload is completed or aborted.
struct Unfinished(Option<AbortMultipartUploadFluentBuilder>);

impl Unfinished {
    async fn abort(abort: Option<AbortMultipartUploadFluentBuilder>) {
        if let Some(abort) = abort {
            let _ = timeout(SECOND * 5, abort.send()).await;
        }
    }
}

impl Drop for Unfinished {
    fn drop(&mut self) {
        if let (Some(abort), Ok(runtime)) = (self.0.take(), tokio::runtime::Handle::try_current()) {
            runtime.spawn(Unfinished::abort(Some(abort)));
        }
    }
}

impl S3 {
    /// Stores the file as it was at `stamp`, or fails.
    pub(crate) async fn put(&self, file: File, stamp: Stamp, to: &Address, meter: &Meter) -> Result<StoredFile> {
        names::check_size(stamp.size).map_err(|error| error.within(format_args!("cannot store {to}")))?;
        let source = &Source { file: Arc::new(file), stamp };
        let (etag, crc32) = match stamp.size <= PIECE_BYTES {
            true => self.put_whole(source, to, meter).await?,
            false => self.put_in_parts(source, to, meter).await?,
        };
        Ok(StoredFile {
            size: stamp.size,
            etag,
            crc32: u32::try_from(crc32).ok(),
            modified_ms: Some(stamp.modified_ms()),
            is_executable: stamp.is_executable,
            ..StoredFile::default()
        })
    }

    async fn put_whole(&self, source: &Source, to: &Address, meter: &Meter) -> Result<(Option<String>, u64)> {
        let put = self.carry(source.stamp.size, "store", to, |client| async move {
            let (size, tally) = (source.stamp.size, Arc::new(Tally::new(meter)));
            let (crc32, body) = self.body(source, 0..size, &tally).await?;
            let put = client.put_object().bucket(&to.bucket).key(&to.key).content_length(size.cast_signed());
            let answer = put.checksum_crc32(encode_crc32(crc32)).body(body).send().await?;
            tally.keep();
            Ok((answer.e_tag, crc32))
        });
        put.await
    }

    async fn put_in_parts(&self, source: &Source, to: &Address, meter: &Meter) -> Result<(Option<String>, u64)> {
        let created = self.call("store", to, |client| async move {
            let create = client.create_multipart_upload().bucket(&to.bucket).key(&to.key);
            let create = create.checksum_algorithm(ChecksumAlgorithm::Crc32).checksum_type(ChecksumType::FullObject);
            create.send().await?.upload_id.ok_or(Failure::Passing("S3 named no upload".to_owned()))
        });
        let id = &created.await?;
        let abort = self.client_for(to).abort_multipart_upload().bucket(&to.bucket).key(&to.key).upload_id(id);
        let mut unfinished = Unfinished(Some(abort));
        let stored = self.send_parts(source, to, id, meter).await;
        Unfinished::abort(unfinished.0.take().filter(|_| stored.is_err())).await;
        stored
    }

    async fn send_parts(
        &self,
        source: &Source,
        to: &Address,
        id: &str,
        meter: &Meter,
    ) -> Result<(Option<String>, u64)> {
        let send = |(number, Range { start, end }): (i32, Range<u64>)| {
            self.carry(end - start, "store", to, move |client| async move {
                let tally = Arc::new(Tally::new(meter));
                let (crc32, body) = self.body(source, start..end, &tally).await?;
                let part = client.upload_part().bucket(&to.bucket).key(&to.key).upload_id(id).part_number(number);
                let part = part.content_length((end - start).cast_signed()).checksum_crc32(encode_crc32(crc32));
                let answer = part.body(body).send().await?;
                tally.keep();
                Ok((number, answer.e_tag, end - start, crc32))
            })
        };
        let mut sent = all((1..).zip(pieces(source.stamp.size)).map(send)).await?;
        sent.sort_unstable();
        let crc32 = combine(CRC32, sent.iter().map(|(_, _, length, crc32)| (*length, *crc32)));
        let parts = sent.into_iter().map(|(number, etag, _, crc32)| {
            CompletedPart::builder().part_number(number).set_e_tag(etag).checksum_crc32(encode_crc32(crc32)).build()
        });
        let parts = &CompletedMultipartUpload::builder().set_parts(Some(parts.collect())).build();

        // S3 may take minutes to join the parts of a large object.
        let mut patient = self.clone();
        patient.stall = self.stall.max(MINUTE * 5);
        let completed = patient.call("store", to, |client| async move {
            let complete = client.complete_multipart_upload().bucket(&to.bucket).key(&to.key).upload_id(id);
            let complete = complete.checksum_type(ChecksumType::FullObject).multipart_upload(parts.clone());
            let answer = complete.mpu_object_size(source.stamp.size.cast_signed()).send().await?;
            match answer.checksum_crc32().and_then(decode).is_none_or(|joined| joined == crc32) {
                true => Ok((answer.e_tag, crc32)),
                false => Err(Error::new(Fault::Unavailable, "S3 joined its parts into other bytes").into()),
            }
        });
        completed.await
    }

    /// A piece's checksum, and its bytes as they are read.
    async fn body(&self, source: &Source, range: Range<u64>, tally: &Arc<Tally>) -> Result<(u64, ByteStream)> {
        let (reader, whole) = (source.clone(), range.clone());
        let (crc32, bytes) = blocking(move || reader.checksum(whole)).await?;
        if let Some(bytes) = bytes {
            tally.add(bytes.len() as u64);
            return Ok((crc32, bytes.into()));
        }
        let (source, tally, pulse, end) = (source.clone(), tally.clone(), self.pulse.clone(), range.end);
        let starts = stream::iter(range.step_by(BUFFER_BYTES).map(Ok::<_, Error>));
        let buffers = starts.and_then(move |at| {
            let source = source.clone();
            blocking(move || source.read(at..end))
        });
        let frames = buffers.map_ok(move |buffer| {
            pulse.fetch_add(1, Relaxed);
            tally.add(buffer.len() as u64);
            Frame::data(Bytes::from(buffer))
        });
        Ok((crc32, ByteStream::from_body_1_x(StreamBody::new(frames))))
    }

    /// What is not there counts as removed.
    pub async fn remove(&self, addresses: &[Address]) -> Result<()> {
        let remove = addresses.iter().map(|address| {
            self.call("remove", address, move |client| async move {
                Ok(client.delete_object().bucket(&address.bucket).key(&address.key).send().await.map(drop)?)
            })
        });
        all(remove).await.map(drop)
    }
}

//! Checksums of whole objects. Only CRCs can be put together from pieces that arrive in any order.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use aws_sdk_s3::operation::head_object::HeadObjectOutput;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use crc_fast::CrcAlgorithm;
use sha2::{Digest, Sha256};

use crate::Meter;

/// What is stored gets this one, which every S3 tool and look-alike knows.
pub(crate) const CRC32: CrcAlgorithm = CrcAlgorithm::Crc32IsoHdlc;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Checksum {
    pub algorithm: CrcAlgorithm,
    pub value: u64,
}

impl Checksum {
    /// A checksum of parts' checksums ends in `-N`, and so is not taken.
    pub fn of(head: &HeadObjectOutput) -> Option<Checksum> {
        let offered = [
            (CrcAlgorithm::Crc64Nvme, head.checksum_crc64_nvme()),
            (CRC32, head.checksum_crc32()),
            (CrcAlgorithm::Crc32Iscsi, head.checksum_crc32_c()),
        ];
        let is_of_parts = head.checksum_type() == Some(&aws_sdk_s3::types::ChecksumType::Composite);
        let whole = |(algorithm, text): (_, Option<&str>)| Some(Checksum { algorithm, value: decode(text?)? });
        offered.into_iter().filter(|_| !is_of_parts).find_map(whole)
    }
}

pub(crate) fn decode(text: &str) -> Option<u64> {
    let bytes = BASE64_STANDARD.decode(text).ok().filter(|bytes| [4, 8].contains(&bytes.len()))?;
    Some(bytes.iter().fold(0, |value, byte| value << 8 | u64::from(*byte)))
}

pub(crate) fn encode_crc32(value: u64) -> String {
    BASE64_STANDARD.encode(&value.to_be_bytes()[4..])
}

/// In lower-case hex. It blocks.
pub(crate) fn sha256_of(file: &File, meter: &Meter) -> io::Result<String> {
    let (mut hash, mut buffer, mut at) = (Sha256::new(), vec![0; 64 << 10], 0);
    while let length @ 1.. = file.read_at(&mut buffer, at)? {
        hash.update(&buffer[..length]);
        meter.add(length as u64);
        at += length as u64;
    }
    Ok(format!("{:x}", hash.finalize()))
}

/// From each piece's length and checksum, in order.
pub(crate) fn combine(algorithm: CrcAlgorithm, pieces: impl Iterator<Item = (u64, u64)>) -> u64 {
    let join = |(_, so_far), (length, value)| (0, crc_fast::checksum_combine(algorithm, so_far, value, length));
    pieces.reduce(join).map_or(0, |(_, value)| value)
}

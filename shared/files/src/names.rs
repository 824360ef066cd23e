//! What a folder may hold.

use spillway_engine::basics::source;

use crate::{Error, Fault, Result, show_bytes};

/// Files, folders and links together.
pub const MAX_ENTRIES: usize = 100_000;
/// Of one file, and of one folder.
pub const MAX_BYTES: u64 = 5_000_000_000_000;
/// Of a path in a folder that is to be stored. With its prefix it must fit the 1,024 bytes of a key.
pub const MAX_PATH_BYTES: usize = 800;

pub(crate) fn check_path(path: &str) -> Result<()> {
    source::check_path(path).map_err(|cause| Error::new(Fault::Refused, cause))
}

pub(crate) fn check_count(entries: usize) -> Result<()> {
    let too_many = || format!("it holds more than {MAX_ENTRIES} files and folders; put them in an archive");
    if entries > MAX_ENTRIES { Err(Error::new(Fault::Refused, too_many())) } else { Ok(()) }
}

pub(crate) fn check_size(bytes: u64) -> Result<()> {
    let too_large = || format!("it has {}, and the limit is {}", show_bytes(bytes), show_bytes(MAX_BYTES));
    if bytes > MAX_BYTES { Err(Error::new(Fault::Refused, too_large())) } else { Ok(()) }
}

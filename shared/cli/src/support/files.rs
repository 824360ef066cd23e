//! Reading what a person names, which may be endless.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

/// Reads no further than the limit. A longer file is an error of the kind `FileTooLarge`.
pub fn read_limited(path: &Path, max_bytes: usize) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)?.take(max_bytes as u64 + 1).read_to_end(&mut bytes)?;
    if bytes.len() > max_bytes {
        return Err(io::Error::new(io::ErrorKind::FileTooLarge, format!("it is over the limit of {max_bytes} bytes")));
    }
    Ok(bytes)
}

/// Any config that fits its item is shorter than this, whatever its line ends.
pub fn read_config(path: &Path) -> io::Result<String> {
    io::read_to_string(read_limited(path, 1024 * 1024)?.as_slice())
}

//! Reading what a person names, which may be endless.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use anyhow::Result;
use encoding_rs_io::DecodeReaderBytesBuilder;
use spillway_engine::basics::units::Size;

use crate::support::exit::bad_input;

/// Any config that fits its item is shorter than this, whatever its encoding and line ends.
const MAX_CONFIG_BYTES: u64 = 2 << 20;

/// `-` is standard input.
pub fn open_bytes(path: &Path, max_bytes: u64) -> Result<impl Read + use<>> {
    let bytes: Box<dyn Read> = match path.to_str() {
        Some("-") => Box::new(io::stdin()),
        _ if path.metadata().is_ok_and(|file| file.len() > max_bytes) => return Err(unreadable(path, over(max_bytes))),
        _ => Box::new(File::open(path).map_err(|error| unreadable(path, error))?),
    };
    Ok(Limited { bytes, read: 0, max_bytes })
}

/// The same, as a stream of UTF-8.
pub fn open(path: &Path, max_bytes: u64) -> Result<impl Read + use<>> {
    open_bytes(path, max_bytes).map(decoded)
}

pub fn read_config(path: &Path) -> io::Result<String> {
    io::read_to_string(decoded(Limited { bytes: Box::new(File::open(path)?), read: 0, max_bytes: MAX_CONFIG_BYTES }))
}

/// PowerShell writes UTF-16, which its byte order mark announces.
fn decoded<R: Read>(bytes: R) -> impl Read + use<R> {
    DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(bytes)
}

pub fn name_of(path: &Path) -> String {
    if path == Path::new("-") { "standard input".to_owned() } else { path.display().to_string() }
}

pub fn unreadable(path: &Path, error: io::Error) -> anyhow::Error {
    bad_input(format!("cannot read {}: {error}", name_of(path)))
}

fn over(max_bytes: u64) -> io::Error {
    io::Error::new(
        io::ErrorKind::FileTooLarge,
        format!("it is larger than the limit of {}", Size { mib: max_bytes >> 20 }),
    )
}

/// `Read::take` would pass the start of a file off as the whole.
struct Limited {
    bytes: Box<dyn Read>,
    read: u64,
    max_bytes: u64,
}

impl Read for Limited {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.bytes.read(buffer)?;
        self.read += count as u64;
        if self.read > self.max_bytes { Err(over(self.max_bytes)) } else { Ok(count) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: usize = 1 << 20;

    fn read(path: &Path) -> Result<String> {
        Ok(io::read_to_string(open(path, MIB as u64)?)?)
    }

    #[test]
    fn a_file_is_read_whole_in_its_encoding_or_refused() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let saved = |bytes: Vec<u8>| std::fs::write(&file, bytes).map(|()| read(file.path())).unwrap();
        assert_eq!(saved("\u{feff}é".into()).unwrap(), "é");
        assert_eq!(saved("\u{feff}é".encode_utf16().flat_map(u16::to_le_bytes).collect()).unwrap(), "é");
        assert_eq!(saved("\u{feff}é".encode_utf16().flat_map(u16::to_be_bytes).collect()).unwrap(), "é");
        assert_eq!(read_config(file.path()).unwrap(), "é");
        assert_eq!(read_config(Path::new("/dev/zero")).unwrap_err().kind(), io::ErrorKind::FileTooLarge);
        assert_eq!(saved(vec![b' '; MIB]).unwrap().len(), MIB);
        for refused in [saved(vec![b' '; MIB + 1]), read(Path::new("/dev/zero"))] {
            assert!(refused.unwrap_err().to_string().contains("limit of 1MiB"));
        }
    }
}

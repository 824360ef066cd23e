//! One allocation's private folder, on a file system that the login node and the compute nodes share.
//!
//! ```text
//! job.sh       the script, which holds no secret, since the scheduler keeps and shows a copy
//! environment  the way to AWS, which may hold a proxy's password
//! setup        the pool's
//! keys.json    to this worker's mailbox
//! output       what the job printed
//! ```

use std::fs::{self, File, OpenOptions};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;

use spillway_engine::model::allocator::MAX_OUTPUT_BYTES;
use spillway_engine::model::files::access::Keys;

use crate::base::disk::{open_plain, read_small};

pub const SCRIPT: &str = "job.sh";
pub const ENVIRONMENT: &str = "environment";
pub const SETUP: &str = "setup";
pub const OUTPUT: &str = "output";
const KEYS: &str = "keys.json";

#[derive(Clone, Debug)]
pub struct JobFolder(pub PathBuf);

impl JobFolder {
    pub fn path(&self, file: &str) -> String {
        self.0.join(file).to_string_lossy().into_owned()
    }

    /// Only its owner can ever read it, and nobody sees half of it.
    pub fn write(&self, file: &str, text: &str) -> Result<(), String> {
        let draft = self.0.join(format!(".{file}.{:08x}", fastrand::u32(..)));
        let create = OpenOptions::new().write(true).create_new(true).mode(0o600).open(&draft);
        // A network file system tells of a full quota only when it is made to write.
        let fill = |mut file: File| file.write_all(text.as_bytes()).and_then(|()| file.sync_all());
        create.and_then(fill).and_then(|()| fs::rename(&draft, self.0.join(file))).map_err(|error| {
            let _ = fs::remove_file(&draft);
            format!("cannot write {}: {error}", self.path(file))
        })
    }

    pub fn write_keys(&self, keys: &Keys) -> Result<(), String> {
        self.write(KEYS, &serde_json::to_string(keys).unwrap_or_default())
    }

    pub fn keys(&self) -> Result<Keys, String> {
        let keys = read_small(&self.0.join(KEYS)).and_then(|text| serde_json::from_str(&text).ok());
        keys.ok_or_else(|| format!("there are no keys in {}", self.path(KEYS)))
    }

    pub fn remove_keys(&self) {
        let _ = fs::remove_file(self.0.join(KEYS));
    }

    pub fn end_of_output(&self) -> String {
        let read = |mut file: File| {
            let (most, mut bytes) = (MAX_OUTPUT_BYTES as u64, Vec::new());
            file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(most)))?;
            file.take(most).read_to_end(&mut bytes).map(|_| String::from_utf8_lossy(&bytes).into_owned())
        };
        open_plain(&self.0.join(OUTPUT)).and_then(read).unwrap_or_else(|error| match error.kind() {
            io::ErrorKind::NotFound => format!(
                "there is no {}: the job never ran, or its node cannot write there; the allocator's --state-dir must \
                 be shared with the compute nodes",
                self.path(OUTPUT)
            ),
            _ => format!("cannot read {}: {error}", self.path(OUTPUT)),
        })
    }
}

//! A folder that is sent again and again with small changes. It travels as a few packs, and a list.
//!
//! A pack is the contents of many files, end to end, and is stored as one upload. The list is a manifest whose every
//! `object` is `PACK/OFFSET`. A sender remembers its packs, so a new one holds only what none of them has.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::{self, BufReader, Read};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use spillway_engine::basics::text::quote;

use crate::fetch::LARGEST_MANIFEST;
use crate::{Dir, Entry, Error, Fault, Listing, Local, Manifest, Meter, Object, Result, StoredFile, Tree, blocking};

/// The list's name. Each pack lies beside it, under its number.
pub const PACK_LIST: &str = "list.json";
/// With the list, they fit one grant.
const MOST_PACKS: usize = 6;
/// A new worker fetches a pack whole. One that wastes more than this, and most of itself, is given up.
const MOST_WASTE: u64 = 1 << 20;
/// A file may be written again within the same tick of its file system's clock, and keep its stamp.
const COARSEST_TICK_MS: i64 = 2000;
const STEP: u64 = 256 << 10;

/// What a sender knows of one folder from the last time.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Packs {
    /// The caller takes out those that are stored no longer, and names the new one.
    pub packs: Vec<Pack>,
    /// By path, a file's stamp and its content's hash.
    hashes: BTreeMap<String, (String, String)>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Pack {
    /// `None` for the one that has just been written.
    pub sha256: Option<String>,
    /// By hash, each content's offset and size.
    contents: BTreeMap<String, (u64, u64)>,
    bytes: u64,
}

impl Pack {
    fn bytes_among(&self, wanted: &BTreeSet<&String>) -> u64 {
        self.contents.iter().filter(|(hash, _)| wanted.contains(hash)).map(|(_, (_, size))| size).sum()
    }

    /// Appends a file, and takes it back if this pack or one of the others has it. Returns its hash. A file that is
    /// being written counts as it was read.
    fn add(&mut self, from: impl Read, spool: &File, others: &[Pack], meter: &Meter) -> io::Result<String> {
        let (mut from, mut hash, mut size, mut buffer) = (from, Sha256::new(), 0, Vec::new());
        while from.by_ref().take(STEP).read_to_end(&mut buffer)? > 0 {
            hash.update(&buffer);
            let no_room = |error| io::Error::other(format!("the temporary folder takes no more ({error}); set TMPDIR"));
            spool.write_all_at(&buffer, self.bytes + size).map_err(no_room)?;
            size += buffer.len() as u64;
            meter.add(buffer.len() as u64);
            buffer.clear();
        }
        let hash = format!("{:x}", hash.finalize());
        if size > 0 && !others.iter().chain([&*self]).any(|pack| pack.contents.contains_key(&hash)) {
            self.contents.insert(hash.clone(), (self.bytes, size));
            self.bytes += size;
        }
        Ok(hash)
    }
}

impl Packs {
    /// Writes the list, and a new pack if there is anything new, as these two files. It blocks.
    pub fn update(&mut self, tree: &Tree, list: &Path, new_pack: &Path, meter: &Meter) -> Result<()> {
        let began = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as i64;
        let unwritable = |error| Error::of_disk("cannot write a temporary file", error);
        let (spool, mut new) = (File::create(new_pack).map_err(unwritable)?, Pack::default());
        let mut hashes = BTreeMap::new();
        for (path, stamp) in tree.files() {
            let known = self.hashes.remove(path).filter(|(known, _)| *known == stamp.to_string());
            hashes.extend(known.map(|(_, hash)| (path, hash)));
        }
        // The first round reads what has changed, and the second what lay in a pack that was given up.
        for is_first in [true, false] {
            let is_packed = |hash: &String| self.packs.iter().chain([&new]).any(|it| it.contents.contains_key(hash));
            let lacks = |path: &str| !hashes.get(path).is_some_and(is_packed);
            let lacking = Vec::from_iter(tree.files().filter(|(path, stamp)| stamp.size > 0 && lacks(path)));
            meter.expect(lacking.iter().map(|(_, stamp)| stamp.size).sum());
            for (path, stamp) in lacking {
                let file = tree.root.open_file(tree.source_of(path));
                let hash = file.and_then(|file| new.add(file.take(stamp.size), &spool, &self.packs, meter));
                hashes
                    .insert(path, hash.map_err(|error| Error::of_disk(format!("cannot send {}", quote(path)), error))?);
            }
            if is_first {
                self.give_up_some(&hashes.values().collect(), new.bytes > 0);
            }
        }
        spool.set_len(new.bytes).map_err(unwritable)?;
        self.packs.extend((new.bytes > 0).then_some(new));
        fs::write(list, self.list(tree, &hashes).encode()).map_err(unwritable)?;
        let settled = tree.files().filter(|(_, stamp)| stamp.changed_ms() + COARSEST_TICK_MS < began);
        let known =
            settled.filter_map(|(path, stamp)| Some((path.to_owned(), (stamp.to_string(), hashes.remove(path)?))));
        self.hashes = known.collect();
        Ok(())
    }

    fn give_up_some(&mut self, wanted: &BTreeSet<&String>, has_new: bool) {
        self.packs.retain(|pack| {
            let used = pack.bytes_among(wanted);
            used > 0 && pack.bytes - used <= MOST_WASTE.max(used * 3)
        });
        while has_new && self.packs.len() >= MOST_PACKS {
            let least = (0..self.packs.len()).min_by_key(|at| self.packs[*at].bytes_among(wanted));
            self.packs.remove(least.unwrap_or_default());
        }
    }

    fn list(&self, tree: &Tree, hashes: &BTreeMap<&str, String>) -> Manifest {
        let place = |path: &str| {
            let hash = hashes.get(path)?;
            let mut packs = self.packs.iter().enumerate();
            packs.find_map(|(number, pack)| pack.contents.get(hash).map(|(at, size)| (format!("{number}/{at}"), *size)))
        };
        let entry = |path: &str, local: &Local| match local {
            Local::Folder => Entry::Folder,
            Local::Link(to) => Entry::Link(to.clone()),
            Local::File(stamp) => {
                let (object, size) = place(path).unzip();
                Entry::File(StoredFile {
                    size: size.unwrap_or(0),
                    object,
                    is_executable: stamp.is_executable,
                    modified_ms: Some(stamp.modified_ms()),
                    ..StoredFile::default()
                })
            }
        };
        Manifest { entries: tree.entries.iter().map(|(path, local)| (path.clone(), entry(path, local))).collect() }
    }
}

/// A list and its packs, which have been fetched into one folder. Whoever sent them is not trusted.
pub struct Packed {
    packs: Dir,
    listing: Listing,
}

impl Packed {
    /// The files are to go under `folder`.
    pub async fn open(packs: Dir, folder: &str) -> Result<Packed> {
        let folder = folder.to_owned();
        let open = move || {
            let list = packs.open_file(PACK_LIST).map_err(|error| Error::of_disk("cannot read its list", error))?;
            let manifest: Manifest = serde_json::from_reader(BufReader::new(list.take(LARGEST_MANIFEST as u64)))
                .map_err(|error| Error::new(Fault::Refused, format!("it has no list of files: {error}")))?;
            manifest.check()?;
            Ok(Packed { packs, listing: Listing { folder, manifest, ..Listing::default() } })
        };
        blocking(open).await
    }

    pub fn bytes(&self) -> u64 {
        self.listing.manifest.bytes()
    }

    pub async fn lay_out(&self, root: &Dir) -> Result<()> {
        let fill = |Object { file, .. }, into: Arc<File>| {
            let packs = self.packs.clone();
            blocking(move || unpack(&packs, &file, &into).map_err(|error| Error::of_disk("cannot unpack it", error)))
        };
        self.listing.lay_out(root, fill).await
    }
}

fn unpack(packs: &Dir, file: &StoredFile, mut into: &File) -> io::Result<()> {
    if file.size == 0 {
        return Ok(());
    }
    let astray = || io::Error::other("its list does not fit its packs");
    let (pack, offset) = file.object.as_deref().and_then(|place| place.split_once('/')).ok_or_else(astray)?;
    let mut pack = packs.open_file(pack)?;
    io::Seek::seek(&mut pack, io::SeekFrom::Start(offset.parse().map_err(|_| astray())?))?;
    if io::copy(&mut pack.take(file.size), &mut into)? == file.size { Ok(()) } else { Err(astray()) }
}

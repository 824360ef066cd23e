//! Real files, against a stand-in for S3 that fails in mid-transfer.

use std::ffi::OsStr;
use std::fs::{self, File, Permissions};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

use aws_config::{BehaviorVersion, Region, SdkConfig};
use aws_sdk_s3::config::{Credentials, SharedCredentialsProvider};
use spillway_engine::model::files::access::Origin;
use spillway_engine::model::files::{Stored, sha256};
use spillway_fake_s3::FakeS3;
use spillway_fake_s3::Fault::{Cut, Damage, Hold, LoseAnswer, Refuse};
use spillway_files::{Address, Attachment, Dir, Fault, Meter, Owner, Result, S3, Tree};
use tempfile::TempDir;

/// Two pieces and a little of a third.
const LARGE: usize = (16 << 20) + 300_000;

struct Rig {
    fake: FakeS3,
    s3: S3,
    meter: Meter,
    dir: TempDir,
}

impl Rig {
    async fn new() -> Rig {
        let fake = FakeS3::default();
        let aws = SdkConfig::builder()
            .behavior_version(BehaviorVersion::latest())
            .endpoint_url(fake.serve().await)
            .region(Region::new("us-east-1"))
            .credentials_provider(SharedCredentialsProvider::new(Credentials::new("test", "test", None, None, "test")))
            .http_client(spillway_aws::http_client())
            .build();
        Rig { fake, s3: S3::new(&aws), meter: Meter::default(), dir: tempfile::tempdir().unwrap() }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    fn write(&self, name: &str, bytes: impl AsRef<[u8]>) -> PathBuf {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), bytes).unwrap();
        self.path(name)
    }

    fn scan(&self, owner: Option<Owner>) -> Tree {
        Tree::scan(Dir::open(&self.path("in"), owner).unwrap(), &self.path("in")).unwrap().with_links_as_files()
    }

    async fn attach(&self, name: &str, key: &str) -> Result<Attachment> {
        let attachment = Attachment::read(&self.path(name), &Meter::default()).await?;
        attachment.store(&self.s3, &at(key), &self.meter).await.map(|()| attachment)
    }

    async fn put_folder(&self) -> Result<Stored> {
        Ok(self.s3.store(&self.scan(None), &at("f/"), &self.meter).await?.0)
    }

    async fn fetch(&self, origin: Origin) -> Result<()> {
        self.s3.fetch(&origin, &self.path("out"), "", &self.meter).await.map(drop)
    }

    async fn get_folder(&self) -> Result<()> {
        let manifest = sha256(self.fake.get("b/f/manifest.json").unwrap_or_default());
        self.fetch(Origin::Stored { root: at("f/"), manifest }).await
    }

    async fn get(&self, key: &str) -> Result<Vec<u8>> {
        self.s3.fetch(&Origin::Object { address: at(key), sha256: None }, self.dir.path(), "got", &self.meter).await?;
        Ok(fs::read(self.path("got")).unwrap())
    }

    /// Acts once a call with these words is being held.
    async fn meanwhile(&self, words: &str, act: impl FnOnce()) {
        while self.fake.count(words) == 0 {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
        act();
        self.fake.release();
    }
}

fn at(key: &str) -> Address {
    Address::new("b", key)
}

fn large() -> Vec<u8> {
    let pattern: Vec<u8> = (0..=250).collect();
    pattern.repeat(LARGE / 251 + 1)[..LARGE].to_vec()
}

#[track_caller]
fn assert_fails<T>(outcome: Result<T>, fault: Fault, words: &str) {
    let error = outcome.err().expect("it succeeded");
    assert!(error.fault == fault && error.to_string().contains(words), "{error:?} is not {fault:?} with {words}");
}

#[tokio::test]
async fn a_folder_comes_back_as_it_was_and_is_plain_objects_meanwhile() {
    let rig = Rig::new().await;
    let names = ["a b+c%20&<?#.txt", "данные/歩行 1/مشي.csv", "back\\slash", " edge ", "Icon\r"];
    names.iter().for_each(|name| drop(rig.write(&format!("in/{name}"), name)));
    rig.write("in/nothing", "");
    let script = rig.write("in/bin/run", "#!/bin/sh");
    fs::set_permissions(&script, Permissions::from_mode(0o4755)).unwrap();
    File::open(&script).unwrap().set_modified(UNIX_EPOCH + Duration::from_secs(1_000_000)).unwrap();
    fs::create_dir(rig.path("in/empty")).unwrap();
    symlink(rig.path("in/bin/run"), rig.path("in/latest")).unwrap();
    symlink("../данные", rig.path("in/bin/data")).unwrap();
    nix::unistd::mkfifo(&rig.path("in/pipe"), nix::sys::stat::Mode::S_IRWXU).unwrap();

    assert_eq!(rig.scan(None).skipped, [r#""pipe" is a named pipe"#]);
    assert_eq!(rig.put_folder().await.unwrap().count, 8);
    assert!(rig.fake.store().calls.last().unwrap().starts_with("PUT b/f/manifest.json"));
    rig.get_folder().await.unwrap();
    for name in names {
        assert_eq!(rig.fake.get(&format!("b/f/files/{name}")).unwrap(), name);
        assert_eq!(fs::read_to_string(rig.path("out").join(name)).unwrap(), name);
    }
    let script = rig.path("out/bin/run").metadata().unwrap();
    assert_eq!((script.mode() & 0o7100, script.mtime()), (0o100, 1_000_000));
    assert_eq!(rig.fake.get("b/f/files/latest").unwrap(), "#!/bin/sh");
    assert_eq!(fs::read_link(rig.path("out/bin/data")).unwrap(), Path::new("../данные"));
    assert!(rig.path("out/empty").is_dir() && rig.path("out/nothing").is_file() && !rig.path("out/pipe").exists());
    assert_eq!(rig.meter.done(), rig.meter.total());
}

#[tokio::test]
async fn a_failed_piece_costs_only_itself() {
    let (rig, bytes) = (Rig::new().await, large());
    rig.fake.fail("partNumber=3", Damage);
    rig.fake.fail("partNumber=3", Refuse(400, "ExpiredToken"));
    rig.fake.fail("partNumber=3", LoseAnswer);
    rig.write("in/big", &bytes);
    rig.put_folder().await.unwrap();
    assert_eq!([1, 2, 3].map(|part| rig.fake.count(&format!("partNumber={part}"))), [1, 1, 4]);

    rig.fake.fail("bytes=16777216-", Cut);
    rig.fake.fail("bytes=16777216-", Refuse(503, "SlowDown"));
    assert!(rig.get("f/files/big").await.unwrap() == bytes);
    assert_eq!(["GET", "bytes=16777216-"].map(|words| rig.fake.count(words)), [5, 3]);
    assert_eq!((rig.meter.done(), rig.meter.total()), (2 * LARGE as u64, 2 * LARGE as u64));
}

#[tokio::test]
async fn damage_on_the_way_down_is_noticed() {
    let (rig, bytes) = (Rig::new().await, large());
    for (key, bytes) in [("small", &bytes[..100]), ("big", &bytes)] {
        rig.fake.put(&format!("b/{key}"), bytes.to_vec());
        rig.fake.fail("GET", Damage);
        assert!(rig.get(key).await.unwrap() == bytes);
    }
    rig.write("in/a", "text");
    rig.put_folder().await.unwrap();
    (0..2).for_each(|_| rig.fake.fail("GET b/f/files/a", Damage));
    assert_fails(rig.get_folder().await, Fault::Changed, "s3://b/f/files/a: its bytes do not match its checksum");
    assert_eq!(fs::read_dir(rig.path("out")).unwrap().count(), 0);
}

#[tokio::test]
async fn a_source_that_changes_in_mid_transfer_is_never_mixed() {
    let rig = Rig::new().await;
    rig.fake.put("b/big", large());
    rig.fake.fail("bytes=16777216-", Hold);
    let (got, ()) = tokio::join!(rig.get("big"), rig.meanwhile("bytes=16777216-", || rig.fake.put("b/big", "new")));
    assert_fails(got, Fault::Changed, "s3://b/big: it was replaced");
    assert_eq!(fs::read_dir(rig.dir.path()).unwrap().count(), 0);

    let path = rig.write("in/big", large());
    rig.fake.fail("POST uploads", Hold);
    let change = || File::options().write(true).open(&path).unwrap().write_all_at(b"x", LARGE as u64).unwrap();
    let (put, ()) = tokio::join!(rig.put_folder(), rig.meanwhile("POST uploads", change));
    assert_fails(put, Fault::Changed, "changed while it was being sent");
    assert_eq!((rig.fake.list("b/f/").len(), rig.fake.unfinished_uploads()), (0, 0));
}

#[tokio::test]
async fn a_call_that_hangs_is_tried_again_and_an_outage_ends_the_transfer() {
    let mut rig = Rig::new().await;
    rig.s3.stall = Duration::from_millis(500);
    rig.fake.put("b/a", "text");
    rig.fake.fail("GET", Hold);
    assert_eq!(rig.get("a").await.unwrap(), b"text");
    rig.s3.patience = Duration::from_millis(100);
    rig.fake.store().is_down = true;
    assert_fails(rig.get("a").await, Fault::Unavailable, "of trying");
}

#[tokio::test]
async fn a_folder_that_was_not_stored_whole_is_absent() {
    let rig = Rig::new().await;
    ["in/a", "in/b"].iter().for_each(|name| drop(rig.write(name, "text")));
    rig.fake.fail("PUT b/f/files/b", Refuse(403, "AccessDenied"));
    assert_fails(rig.put_folder().await, Fault::Forbidden, "cannot store s3://b/f/files/b: AccessDenied");
    assert_fails(rig.get_folder().await, Fault::Missing, "s3://b/f/manifest.json: it does not exist");
}

#[tokio::test]
async fn a_missing_or_forbidden_source_is_named() {
    let rig = Rig::new().await;
    assert_fails(rig.get("typo").await, Fault::Missing, "cannot read s3://b/typo: it does not exist");
    assert_fails(rig.s3.list(&at("typo/")).await, Fault::Missing, "nothing is under that prefix");
    ["HEAD", "GET"].iter().for_each(|method| rig.fake.fail(method, Refuse(403, "AccessDenied")));
    assert_fails(rig.get("secret").await, Fault::Forbidden, "s3://b/secret: AccessDenied");
}

#[tokio::test]
async fn a_prefix_is_a_folder_in_whatever_region() {
    let rig = Rig::new().await;
    rig.fake.store().regions.insert("b".into(), "eu-west-1".into());
    (0..110).for_each(|number| rig.fake.put(&format!("b/p/many/{number}"), ""));
    ["b/p/", "b/p/marked/", "b/p2"].iter().for_each(|path| rig.fake.put(path, ""));
    rig.fake.put("b/p/a", "text");
    rig.fetch(Origin::Folder(at("p/"))).await.unwrap();
    assert_eq!(
        ["out", "out/many", "out/marked"].map(|name| fs::read_dir(rig.path(name)).unwrap().count()),
        [3, 110, 0]
    );
    assert_eq!(fs::read(rig.path("out/a")).unwrap(), b"text");
}

#[tokio::test]
async fn nothing_that_is_stored_can_write_outside_its_folder() {
    let rig = Rig::new().await;
    let keys = [("../a", "leads out"), ("/a", "leads out"), ("a//b", "empty"), (&"n".repeat(256), "255")];
    for (number, (key, cause)) in keys.into_iter().enumerate() {
        rig.fake.put(&format!("b/{number}/{key}"), "text");
        assert_fails(rig.s3.list(&at(&format!("{number}/"))).await, Fault::Refused, cause);
    }
    for (entries, cause) in [
        (r#"{"../a": "folder"}"#, "leads out"),
        (r#"{"a": {"link": "../b"}}"#, "leads out"),
        (r#"{"a": {"link": ""}, "a/b": "folder"}"#, "both a file and a folder"),
        (r#"{"a": {"file": {"size": 1, "etag": "e", "object": "../other"}}}"#, "leads out"),
        (r#"{"a": {"file": {"size": 5000000000001, "etag": "e"}}}"#, "the limit is 5 TB"),
        ("[", "not a list of files"),
    ] {
        rig.fake.put("b/f/manifest.json", format!(r#"{{"entries": {entries}}}"#));
        assert_fails(rig.get_folder().await, Fault::Refused, cause);
    }
    rig.write("in/sub/a", "text");
    rig.put_folder().await.unwrap();
    ["out", "elsewhere"].iter().for_each(|name| fs::create_dir(rig.path(name)).unwrap());
    symlink("../elsewhere", rig.path("out/sub")).unwrap();
    assert_fails(rig.get_folder().await, Fault::Disk, r#"cannot write "sub/a""#);
    assert!(!rig.path("elsewhere/a").exists());
}

#[tokio::test]
async fn nothing_outside_a_folder_is_stored_with_it() {
    let rig = Rig::new().await;
    rig.write("outside/a", "private");
    rig.write("in/sub/a", "public!");
    for target in [rig.path("outside/a"), "../outside".into(), "sub/../../outside/a".into()] {
        symlink(target, rig.path("in/link")).unwrap();
        assert_fails(rig.attach("in", "f/").await, Fault::Refused, r#""link" is a link that leads out of the folder"#);
        fs::remove_file(rig.path("in/link")).unwrap();
    }
    let deep = format!("{}/", "d".repeat(199)).repeat(4);
    fs::create_dir_all(rig.path("in").join(&deep)).unwrap();
    for (name, cause) in [(&b"caf\xe9"[..], "not UTF-8"), ((deep + "x").as_bytes(), "more than 800 bytes")] {
        let path = rig.path("in").join(OsStr::from_bytes(name));
        fs::write(&path, "").unwrap();
        assert_fails(rig.attach("in", "f/").await, Fault::Refused, cause);
        fs::remove_file(path).unwrap();
    }

    let other = Owner { uid: rig.path("in").metadata().unwrap().uid() + 1, gid: 0 };
    assert_eq!(rig.scan(Some(other)).refused[0].to_string(), r#""sub/a" belongs to another user"#);
    let tree = rig.scan(None);
    fs::remove_dir_all(rig.path("in/sub")).unwrap();
    symlink("../outside", rig.path("in/sub")).unwrap();
    assert_fails(rig.s3.store(&tree, &at("f/"), &rig.meter).await, Fault::Disk, "sub/a");
    assert_eq!(rig.fake.store().calls, [""; 0]);
}

#[tokio::test]
async fn an_attachment_is_named_by_its_content_and_held_to_it() {
    let rig = Rig::new().await;
    ["in/a", "same/a"].iter().for_each(|name| drop(rig.write(name, "text")));
    let (manifest, file) =
        (rig.attach("in", "f/").await.unwrap().sha256, rig.attach("in/a", "a").await.unwrap().sha256);
    assert_eq!(rig.attach("same", "g/").await.unwrap().sha256, manifest);
    assert_eq!(file, sha256("text"));
    let folder = Origin::Stored { root: at("f/"), manifest };
    rig.fetch(folder.clone()).await.unwrap();
    assert_eq!(fs::read(rig.path("out/a")).unwrap(), b"text");

    ["b/a", "b/f/files/a"].iter().for_each(|path| rig.fake.put(path, "else"));
    let file = Origin::Object { address: at("a"), sha256: Some(file) };
    assert_fails(rig.s3.fetch(&file, rig.dir.path(), "a", &rig.meter).await, Fault::Changed, "checksum");
    assert_fails(rig.fetch(folder.clone()).await, Fault::Changed, "checksum");
    rig.fake.put("b/f/files/a", "longer");
    assert_fails(rig.fetch(folder.clone()).await, Fault::Changed, "another size");
    rig.put_folder().await.unwrap();
    assert_fails(rig.fetch(folder).await, Fault::Changed, "not the one that was stored");
}

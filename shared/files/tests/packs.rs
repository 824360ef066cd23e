//! A folder that is packed again and again comes out as it went in, and only what has changed is packed.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use spillway_engine::model::files::sha256;
use spillway_files::{Dir, Meter, PACK_LIST, Packed, Packs, Tree};
use tempfile::TempDir;

struct Sender {
    root: TempDir,
    packs: Packs,
    stored: BTreeMap<String, Vec<u8>>,
}

fn contents(folder: &Path) -> BTreeMap<String, Vec<u8>> {
    let tree = Tree::scan(Dir::open(folder, None).unwrap(), folder).unwrap();
    tree.files().map(|(path, _)| (path.to_owned(), fs::read(folder.join(path)).unwrap())).collect()
}

async fn unpack(folder: &Path) -> spillway_files::Result<()> {
    let dir = Dir::open(folder, None).unwrap();
    Packed::open(dir.clone(), "out").await?.lay_out(&dir).await
}

impl Sender {
    fn new() -> Sender {
        let sender = Sender { root: TempDir::new().unwrap(), packs: Packs::default(), stored: BTreeMap::new() };
        fs::create_dir_all(sender.path("sub")).unwrap();
        sender
    }

    fn path(&self, name: &str) -> PathBuf {
        self.root.path().join(name)
    }

    /// Checks what arrives, and returns how many bytes were packed.
    async fn send(&mut self) -> usize {
        let (there, root) = (TempDir::new().unwrap(), self.root.path());
        let at = |name: &str| there.path().join(name);
        let tree = Tree::scan(Dir::open(root, None).unwrap(), root).unwrap();
        self.packs.update(&tree, &at(PACK_LIST), &at("new"), &Meter::default()).unwrap();
        let new = fs::read(at("new")).unwrap();
        self.stored.insert(sha256(&new), new.clone());
        for (number, pack) in self.packs.packs.iter_mut().enumerate() {
            fs::write(at(&number.to_string()), &self.stored[pack.sha256.get_or_insert(sha256(&new))]).unwrap();
        }
        unpack(there.path()).await.unwrap();
        assert!(contents(&at("out")) == contents(root));
        new.len()
    }
}

#[tokio::test]
async fn only_what_has_changed_is_packed() {
    let mut sender = Sender::new();
    for (name, bytes) in [("data", vec![1; 2 << 20]), ("copy", vec![1; 2 << 20]), ("a", vec![2; 5]), ("empty", vec![])]
    {
        fs::write(sender.path(name), bytes).unwrap();
    }
    assert_eq!([sender.send().await, sender.send().await], [(2 << 20) + 5, 0]);
    fs::rename(sender.path("data"), sender.path("sub/歩く")).unwrap();
    fs::write(sender.path("b"), [3; 7]).unwrap();
    assert_eq!(sender.send().await, 7);
    fs::write(sender.path("b"), [4; 7]).unwrap();
    assert_eq!((sender.send().await, sender.packs.packs.len()), (7, 2));

    // The first pack is now nearly all waste.
    ["copy", "sub/歩く"].iter().for_each(|name| fs::remove_file(sender.path(name)).unwrap());
    assert_eq!(sender.send().await, 5);
    sender.packs.packs.clear();
    assert_eq!(sender.send().await, 12);
}

#[tokio::test]
async fn any_run_of_edits_keeps_the_packs_few() {
    let (mut sender, mut random) = (Sender::new(), fastrand::Rng::with_seed(1));
    for _ in 0..60 {
        let path = sender.path(&format!("sub/{}", random.u8(0..15)));
        match random.u8(0..5) {
            0 => drop(fs::remove_file(path)),
            _ => fs::write(path, vec![random.u8(0..4); random.usize(0..6)]).unwrap(),
        }
        sender.send().await;
        assert!(sender.packs.packs.len() <= 6);
        assert_eq!(sender.send().await, 0);
    }
}

#[tokio::test]
async fn a_list_that_does_not_fit_its_packs_is_refused() {
    for (path, object, cause) in [("a", "0/2", "does not fit"), ("a", "0", "does not fit"), ("../a", "0/0", "..")] {
        let there = TempDir::new().unwrap();
        let list = serde_json::json!({"entries": {path: {"file": {"size": 3, "object": object}}}});
        fs::write(there.path().join(PACK_LIST), list.to_string()).unwrap();
        fs::write(there.path().join("0"), "abcd").unwrap();
        let error = unpack(there.path()).await.unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

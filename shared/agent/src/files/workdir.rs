//! The folder that a sender's own command starts in. `spillway run` sends it as packs.

use spillway_engine::model::files::{WORKDIR, WORKDIR_PACKS};
use spillway_files::{Error, Fault, PACK_LIST, Packed, blocking};

use super::scope::Scope;
use super::shelf::{Shelf, unusable};

fn lies_in(name: &str, folder: &str) -> bool {
    name.split('/').next() == Some(folder)
}

fn is_packed(scope: &Scope) -> bool {
    scope.is_senders_command && scope.files.inputs.contains_key(&format!("{WORKDIR_PACKS}/{PACK_LIST}"))
}

/// `None` unless the inputs on this shelf hold packs.
pub async fn open(scope: &Scope, shelf: &Shelf) -> Result<Option<Packed>, Error> {
    if !is_packed(scope) {
        return Ok(None);
    }
    if scope.files.inputs.keys().chain(&scope.task_names).any(|name| lies_in(name, WORKDIR)) {
        return Err(Error::new(Fault::Refused, format!("another file has the name {WORKDIR}")));
    }
    let dir = shelf.dir.clone();
    Packed::open(blocking(move || dir.enter(WORKDIR_PACKS)).await.map_err(unusable)?, WORKDIR).await.map(Some)
}

/// The submit's inputs as the command gets them. Packs may hold files that have since been deleted, and stay behind.
pub fn input_names(scope: &Scope) -> Vec<&str> {
    let (names, is_packed) = (scope.files.inputs.keys().map(String::as_str), is_packed(scope));
    names.filter(|name| !(is_packed && lies_in(name, WORKDIR_PACKS))).chain(is_packed.then_some(WORKDIR)).collect()
}

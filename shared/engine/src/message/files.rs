//! A submit's `files`.

use std::collections::BTreeSet;

use super::RejectionCode::TooLarge;
use super::fields::Field;
use super::{MAX_ID_BYTES, Rejection, Submit};
use crate::basics::policy::check_length;
use crate::basics::source::{Address, Source, Sources, check_path, clash};
use crate::basics::text::quote;

pub const MAX_FILES: usize = 1000;
/// As JSON. With the input, the arguments and the task they must fit one item of 400 KB.
pub const MAX_FILES_BYTES: usize = 32 * 1024;

pub(super) fn files(field: Field) -> Result<Sources, Rejection> {
    let object = field.object()?;
    if object.keys().len() > MAX_FILES {
        let reason =
            format!("\"files\" has {} entries; the limit is {MAX_FILES}, so name a folder", object.keys().len());
        return Err(Rejection::new(TooLarge, reason));
    }
    object.refuse_repeats()?;
    let mut files = Sources::new();
    for (name, value) in object.keys().filter_map(|name| Some((name, object.get(name)?))) {
        check_path(name).map_err(|problem| field.invalid(problem))?;
        files.insert(name.to_owned(), source(value)?);
    }
    if let Some((outer, inner)) = clash(files.keys()) {
        return Err(field.invalid(format!("{} would lie inside {}; rename one", quote(inner), quote(outer))));
    }
    field.within(serde_json::to_vec(&files).map_or(0, |json| json.len()), MAX_FILES_BYTES)?;
    Ok(files)
}

impl Submit {
    pub fn come_after_its_files(&mut self) {
        let mut named: BTreeSet<&str> = self.files.values().filter_map(Source::trial).collect();
        self.after.iter().for_each(|id| _ = named.remove(id.as_str()));
        self.after.extend(named.into_iter().map(str::to_owned));
    }
}

fn source(field: Field) -> Result<Source, Rejection> {
    if field.json.starts_with('{') {
        let object = field.object()?;
        object.refuse_unknown(&["trial"], |_| false, |_| None)?;
        return Ok(Source::Trial { trial: object.required("trial", &quote(&field.name))?.name(MAX_ID_BYTES)? });
    }
    let text = field.string("an address such as \"s3://BUCKET/KEY\", or {\"trial\": ID}")?;
    let advice = match text.strip_prefix("trial:") {
        Some(_) => "; in a message, write {\"trial\": ID}",
        None if !text.contains("://") => "; the command line's --attach uploads a local file",
        None => "",
    };
    let address: Address = text.parse().map_err(|problem| field.invalid(format!("{problem}{advice}")))?;
    check_length(&address).map_err(|problem| field.invalid(problem))?;
    Ok(Source::S3(address))
}

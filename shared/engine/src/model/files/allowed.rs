//! Which addresses a submit may name. Intake asks when the submit comes, and `grants` again before it gives keys.

use super::access::Origin;
use super::{Address, is_sha256, layout};
use crate::basics::text::quote;
use crate::config::Task;

/// Who names an address.
pub struct Reader<'a> {
    pub task_name: &'a str,
    pub task: &'a Task,
    pub tenant: &'a str,
    /// The deployment's. Intake does not know it, and goes by the form of an upload's key.
    pub bucket: Option<&'a str>,
}

impl Reader<'_> {
    /// What lies there, or why it may not be read.
    pub fn origin(&self, address: &Address) -> Result<Origin, String> {
        let (shown, is_ours) = (quote(&address.to_string()), self.bucket.map(|bucket| bucket == address.bucket));
        match upload(address).filter(|_| is_ours != Some(false)) {
            Some((owner, origin)) if owner == layout::part(self.tenant) => Ok(origin),
            Some(_) => Err(format!("{shown} was uploaded for another tenant; attach the file again for this one")),
            // However wide `reads` is, it does not open other tenants' files.
            None if is_ours == Some(true) => {
                Err(format!("{shown} is in Spillway's own bucket; name a trial's output as {{\"trial\": ID}}"))
            }
            None if self.task.may_read(self.tenant, address) => Ok(Origin::plain(address)),
            None if self.task.reads().is_empty() => Err(format!(
                "task {} may not read {shown}, as it has no `reads`; ops can add one to spillway.toml",
                quote(self.task_name)
            )),
            None => Err(format!(
                "task {} may not read {shown} for tenant {}; its `reads` allows {}",
                quote(self.task_name),
                quote(self.tenant),
                self.task.reads().iter().take(5).map(|pattern| quote(pattern)).collect::<Vec<_>>().join(", ")
            )),
        }
    }
}

/// The tenant's part of the key, and what was uploaded.
fn upload(address: &Address) -> Option<(&str, Origin)> {
    let parts: Vec<&str> = address.key.split('/').collect();
    let ["tenants", owner, "uploads", hash, ref rest @ ..] = parts[..] else { return None };
    let origin = match rest {
        _ if !is_sha256(hash) => return None,
        [] => Origin::Object { address: address.clone(), sha256: Some(hash.to_owned()) },
        ["files", ""] => {
            let root = Address::new(&address.bucket, address.key.strip_suffix("files/")?);
            Origin::Stored { root, manifest: hash.to_owned() }
        }
        _ => return None,
    };
    Some((owner, origin))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::files::sha256;

    #[test]
    fn no_reads_opens_another_tenants_files() {
        let task = Task { reads: Some(vec!["s3://*".into()]), ..Task::running(vec!["x".into()]) };
        let reader = Reader { task_name: "t", task: &task, tenant: "ada", bucket: Some("ours") };
        let origin = |key: String| reader.origin(&Address::new("ours", key));
        let hash = sha256("x");
        assert!(matches!(origin(layout::uploaded_file("ada", &hash)), Ok(Origin::Object { sha256: Some(_), .. })));
        assert!(matches!(origin(layout::files(&layout::uploaded_folder("ada", &hash))), Ok(Origin::Stored { .. })));
        assert!(origin(layout::uploaded_file("bob", &hash)).unwrap_err().contains("another tenant"));
        for key in [String::new(), layout::tenant("bob"), layout::outputs("bob", "t"), layout::uploads("ada")] {
            assert!(origin(key).unwrap_err().contains("own bucket"));
        }
    }

    #[test]
    fn the_form_of_an_upload_opens_no_other_bucket() {
        let task = Task::running(vec!["x".into()]);
        let reader = Reader { task_name: "t", task: &task, tenant: "ada", bucket: Some("ours") };
        let elsewhere = Address::new("theirs", layout::uploaded_file("ada", &sha256("x")));
        assert!(reader.origin(&elsewhere).unwrap_err().contains("no `reads`"));
    }
}

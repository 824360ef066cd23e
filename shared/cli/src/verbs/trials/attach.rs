//! `spillway submit --attach`. A local file or folder is stored under the hash of its content, so it is uploaded once,
//! and a submit that is sent again is the same message.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anyhow::Result;
use spillway_engine::basics::source::{Address, Source, check_path};
use spillway_engine::basics::text::quote;
use spillway_engine::basics::time::{DAY, Time};
use spillway_engine::config::Config;
use spillway_engine::message::Message;
use spillway_engine::model::files::layout;
use spillway_files::{Attachment, Meter, S3};

use crate::support::deployment::Deployment;
use crate::support::exit::bad_input;
use crate::support::output::{self, clean, now, transfer};
use crate::support::releases;

#[derive(Clone, Debug, PartialEq)]
pub struct Flag {
    name: String,
    given: Given,
}

#[derive(Clone, Debug, PartialEq)]
enum Given {
    Local(PathBuf),
    Remote(Source),
}

/// `NAME=SOURCE`, or a source alone, which keeps its own name.
pub fn flag(text: &str) -> Result<Flag, String> {
    let (name, source) = match text.split_once('=').filter(|(name, _)| !name.contains("://")) {
        Some((name, source)) => (Some(name), source),
        None => (None, text),
    };
    let given = if let Some(id) = source.strip_prefix("trial:") {
        Given::Remote(Source::Trial { trial: super::id(id).map_err(|problem| format!("the trial's id: {problem}"))? })
    } else if source.contains("://") {
        Given::Remote(Source::S3(source.parse()?))
    } else if source.is_empty() {
        return Err("write NAME=SOURCE, where SOURCE is a path, an s3:// address or trial:ID".into());
    } else {
        // Not every shell expands a tilde after an equals sign.
        let at_home = source.strip_prefix("~/").zip(std::env::home_dir()).map(|(rest, home)| home.join(rest));
        Given::Local(at_home.unwrap_or_else(|| source.into()))
    };
    let own_name = || Path::new(source.strip_prefix("trial:").unwrap_or(source)).file_name()?.to_str();
    let name = name.or_else(own_name).ok_or("it has no name of its own; write NAME=SOURCE")?;
    check_path(name)?;
    Ok(Flag { name: name.to_owned(), given })
}

#[derive(Default)]
pub struct Attachments {
    remote: BTreeMap<String, Source>,
    local: BTreeMap<String, Attachment>,
    bucket: String,
    /// Each tenant has its own uploads. By tenant and name, those that some submit names.
    used: BTreeSet<(String, String)>,
}

impl Attachments {
    /// Reads what is local, and uploads nothing yet.
    pub async fn read(deployment: &Deployment, flags: &[Flag]) -> Result<Attachments> {
        let mut all = Attachments::default();
        if flags.iter().any(|flag| matches!(flag.given, Given::Local(_))) {
            all.bucket(deployment).await?;
        }
        for Flag { name, given } in flags {
            match given {
                Given::Remote(source) => all.add_remote(name.clone(), source.clone())?,
                Given::Local(path) => {
                    let meter = Meter::default();
                    let read = transfer::shown("reading", &meter, 0, Attachment::read(path, &meter)).await;
                    let attachment = read.map_err(bad_input)?;
                    for skipped in &attachment.skipped {
                        output::note(format!("left out of {}: {}", quote(name), clean(skipped)));
                    }
                    all.add_local(name.clone(), attachment)?;
                }
            }
        }
        all.remote = super::parents::sources(deployment, all.remote).await?;
        Ok(all)
    }

    /// It must have been asked for before anything local is added.
    pub async fn bucket(&mut self, deployment: &Deployment) -> Result<String> {
        if self.bucket.is_empty() {
            self.bucket = releases::files_bucket(deployment).await?;
        }
        Ok(self.bucket.clone())
    }

    pub fn names(&self) -> impl Iterator<Item = &String> {
        self.remote.keys().chain(self.local.keys())
    }

    pub fn add_remote(&mut self, name: String, source: Source) -> Result<()> {
        self.check_free(&name).map(|()| drop(self.remote.insert(name, source)))
    }

    pub fn add_local(&mut self, name: String, attachment: Attachment) -> Result<()> {
        self.check_free(&name).map(|()| drop(self.local.insert(name, attachment)))
    }

    fn check_free(&self, name: &str) -> Result<()> {
        if self.remote.contains_key(name) || self.local.contains_key(name) {
            return Err(bad_input(format!("two files are attached as {}; write NAME=SOURCE", quote(name))));
        }
        Ok(())
    }

    /// A submit gets those whose names it does not use itself.
    pub fn add_to(&mut self, message: Message) -> Message {
        let Message::Submit(mut submit) = message else { return message };
        let has = submit.files.len();
        for (name, source) in &self.remote {
            submit.files.entry(name.clone()).or_insert_with(|| source.clone());
        }
        for (name, attachment) in &self.local {
            submit.files.entry(name.clone()).or_insert_with(|| {
                self.used.insert((submit.tenant.clone(), name.clone()));
                let at = place(&self.bucket, &submit.tenant, attachment);
                Source::S3(if attachment.is_folder() { Address::new(&at.bucket, layout::files(&at.key)) } else { at })
            });
        }
        if submit.files.len() > has {
            submit.come_after_its_files();
            submit.digest = submit.content_digest();
        }
        Message::Submit(submit)
    }

    pub async fn upload(&self, deployment: &Deployment, config: &Config) -> Result<()> {
        let s3 = S3::new(&deployment.aws);
        for (tenant, name) in &self.used {
            let (attachment, meter) = (&self.local[name], Meter::default());
            let at = place(&self.bucket, tenant, attachment);
            if !is_fresh(&s3, &at, config).await {
                transfer::shown("uploading", &meter, attachment.bytes, attachment.store(&s3, &at, &meter)).await?;
            }
        }
        Ok(())
    }
}

fn place(bucket: &str, tenant: &str, attachment: &Attachment) -> Address {
    let key = if attachment.is_folder() { layout::uploaded_folder } else { layout::uploaded_file };
    Address::new(bucket, key(tenant, &attachment.sha256))
}

/// The bucket expires an upload by its age, and it must outlast the wait of a new trial. False too if it is not there,
/// or the sender may only write.
pub async fn is_fresh(s3: &S3, at: &Address, config: &Config) -> bool {
    let limit = DAY.saturating_mul(config.files_retention_days().try_into().unwrap_or(u32::MAX)) / 2;
    let last = if at.is_folder() { Address::new(&at.bucket, layout::manifest(&at.key)) } else { at.clone() };
    let stored_at = s3.head(&last).await.ok().and_then(|found| u64::try_from(found.modified_ms?).ok());
    stored_at.is_some_and(|at| now().since(Time(at)) <= limit)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_source_without_a_name_keeps_its_own() {
        let read = |text| flag(text).map(|Flag { name, given }| (name, matches!(given, Given::Local(_))));
        for (text, name, is_local) in [
            ("in/歩く 1.mp4", "歩く 1.mp4", true),
            ("data=./a=b/", "data", true),
            ("s3://lab/day=3/", "day=3", false),
            ("m=s3://lab/day=3/", "m", false),
            ("trial:t-42", "t-42", false),
        ] {
            assert_eq!(read(text), Ok((name.to_owned(), is_local)));
        }
        for bad in [".", "a=", "=a", "../a=b", "a=https://lab/a", "a=trial:"] {
            assert!(read(bad).is_err(), "{bad}");
        }
    }
}

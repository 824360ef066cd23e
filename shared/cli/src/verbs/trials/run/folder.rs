//! Turns the chosen files into attachments, of which only what has changed since the last time is new.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use futures::future::join_all;
use spillway_engine::basics::source::Source;
use spillway_engine::basics::text::{count, digest};
use spillway_engine::config::Config;
use spillway_engine::model::files::{Address, WORKDIR_PACKS, layout};
use spillway_files::{Attachment, Meter, PACK_LIST, Pack, Packs, S3, Tree, blocking, show_bytes};
use tempfile::{NamedTempFile, TempDir};

use crate::support::deployment::Deployment;
use crate::support::exit::bad_input;
use crate::support::output::{self, transfer};
use crate::support::python_tool::cache_dir;
use crate::verbs::trials::attach::{Attachments, is_fresh};

/// Where packs go.
pub struct Uploads<'a> {
    pub deployment: &'a Deployment,
    pub config: &'a Config,
    pub bucket: &'a str,
    pub tenant: &'a str,
}

pub struct Folder {
    packs: Packs,
    /// The file in which they are remembered. Without one, everything is sent each time.
    memory: Option<PathBuf>,
    summary: String,
}

impl Uploads<'_> {
    fn address(&self, pack: &Pack) -> Address {
        Address::new(self.bucket, layout::uploaded_file(self.tenant, pack.sha256.as_deref().unwrap_or_default()))
    }

    /// Without the packs that are not in the bucket, or will not be for long.
    async fn recall(&self, memory: &Path) -> Option<Packs> {
        let (mut packs, s3) =
            (serde_json::from_slice::<Packs>(&fs::read(memory).ok()?).ok()?, S3::new(&self.deployment.aws));
        let places = Vec::from_iter(packs.packs.iter().map(|pack| self.address(pack)));
        let mut are_fresh = join_all(places.iter().map(|at| is_fresh(&s3, at, self.config))).await.into_iter();
        packs.packs.retain(|_| are_fresh.next().unwrap_or(false));
        Some(packs)
    }
}

impl Folder {
    /// What is new waits in `spool` until it is uploaded.
    pub async fn attach(
        root: &Path,
        tree: Tree,
        to: &Uploads<'_>,
        spool: &TempDir,
        attachments: &mut Attachments,
    ) -> Result<Folder> {
        let name = digest(format!("{root:?} {} {}", to.bucket, to.tenant));
        let memory = cache_dir().ok().map(|cache| cache.join(format!("folders/{name}.json")));
        let mut packs = match &memory {
            Some(memory) => to.recall(memory).await.unwrap_or_default(),
            None => Packs::default(),
        };
        let all = format!("{}, {}", count(tree.files().count(), "file"), show_bytes(tree.bytes()));
        let (list, new, meter) = (spool.path().join(PACK_LIST), spool.path().join("pack"), Meter::default());
        let update = {
            let (list, new, meter) = (list.clone(), new.clone(), meter.clone());
            blocking(move || packs.update(&tree, &list, &new, &meter).map(|()| packs))
        };
        let mut packs = transfer::shown("reading", &meter, 0, update).await.map_err(bad_input)?;

        let mut news = "nothing".to_owned();
        for (number, pack) in packs.packs.iter_mut().enumerate() {
            let name = format!("{WORKDIR_PACKS}/{number}");
            if pack.sha256.is_some() {
                attachments.add_remote(name, Source::S3(to.address(pack)))?;
                continue;
            }
            let attachment = Attachment::read(&new, &Meter::default()).await?;
            (pack.sha256, news) = (Some(attachment.sha256.clone()), show_bytes(attachment.bytes));
            attachments.add_local(name, attachment)?;
        }
        attachments.add_local(format!("{WORKDIR_PACKS}/{PACK_LIST}"), Attachment::read(&list, &meter).await?)?;
        Ok(Folder { packs, memory, summary: format!("{all} ({news} new)") })
    }

    /// Once the attachments are uploaded.
    pub fn note_sent(&self) {
        output::note(format!("sent {}", self.summary));
        if let Some(Err(error)) = self.memory.as_deref().map(|memory| self.remember(memory)) {
            output::note(format!("all will be sent again next time: {error:#}"));
        }
    }

    fn remember(&self, memory: &Path) -> Result<()> {
        let folder = memory.parent().unwrap_or(memory);
        let draft = fs::create_dir_all(folder).and_then(|()| NamedTempFile::new_in(folder));
        let draft = draft.with_context(|| format!("cannot write in {}", folder.display()))?;
        fs::write(&draft, serde_json::to_vec(&self.packs)?)?;
        draft.persist(memory)?;
        Ok(())
    }
}

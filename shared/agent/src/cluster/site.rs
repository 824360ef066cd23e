//! The real cluster, as the allocator sees it from a login node.

use std::collections::BTreeMap;
use std::fs::DirBuilder;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, bail, ensure};
use aws_config::SdkConfig;
use nix::unistd::Uid;
use spillway_control::allocator::keys::KeyAsker;
use spillway_control::allocator::{Cluster, Listed, Look, Submitted, Unequipped};
use spillway_engine::basics::names::{allocation, allocator_mailbox, parts_of_allocation};
use spillway_engine::config::Scheduler;
use spillway_engine::model::allocator::Request;
use spillway_store::DynamoStore;

use super::command::not_installed;
use super::folder::{ENVIRONMENT, JobFolder, SCRIPT, SETUP};
use super::script::{Origin, exports, quoted, script};
use super::{environment, pbs, slurm};
use crate::base::disk::{entries, make_folder, remove_or_warn};
use crate::base::{Clock, GrantsFunction, new_secret};

pub struct Site {
    origin: Origin,
    /// Holds a folder for each allocation, named by its id.
    root: PathBuf,
    variables: BTreeMap<String, String>,
    asker: KeyAsker<DynamoStore, GrantsFunction>,
    clock: Clock,
}

impl Site {
    pub fn open(aws: &SdkConfig, deployment: &str, pool: &str, state_dir: &Path) -> anyhow::Result<Site> {
        let unusable = || format!("cannot keep jobs' files in {}; pass another --state-dir", state_dir.display());
        // Allocators of several pools may be given one folder.
        let root = std::path::absolute(state_dir)?.join(format!("{deployment}.{pool}"));
        DirBuilder::new().recursive(true).mode(0o700).create(&root).with_context(unusable)?;
        let found = root.metadata().with_context(unusable)?;
        let is_private = found.uid() == Uid::effective().as_raw() && found.mode() & 0o022 == 0;
        ensure!(is_private, "others can write to {}, and jobs run what it holds; use chmod 700", root.display());
        // Slurm reads a backslash in the output's path as an escape, and PBS a colon as the end of a host's name.
        let is_plain = root.to_str().is_some_and(|path| !path.contains(|c: char| c.is_control() || "\\:".contains(c)));
        ensure!(is_plain, "a scheduler would misread the path {root:?}; pass another --state-dir");

        let text = |path: PathBuf| path.into_os_string().into_string().map_err(|path| anyhow!("{path:?} is not UTF-8"));
        let origin = Origin {
            deployment: deployment.to_owned(),
            pool: pool.to_owned(),
            agent: text(std::env::current_exe().context("cannot find this program's file")?)?,
            folder: text(std::env::current_dir().context("the current folder has gone")?)?,
        };
        let clock = Clock::default();
        let aws = clock.watching(aws);
        let (store, grants) = (DynamoStore::new(&aws, deployment), GrantsFunction::new(&aws, deployment));
        let asker = KeyAsker::new(store, grants, &allocator_mailbox(pool), new_secret().map_err(anyhow::Error::msg)?);
        Ok(Site { origin, root, variables: environment::for_jobs(std::env::vars_os(), &aws), asker, clock })
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    pub fn check_programs(scheduler: Scheduler) -> anyhow::Result<()> {
        let programs = match scheduler {
            Scheduler::Slurm => &slurm::PROGRAMS[..],
            Scheduler::Pbs => &pbs::PROGRAMS[..],
        };
        let path = std::env::var_os("PATH").unwrap_or_default();
        match programs.iter().find(|program| !std::env::split_paths(&path).any(|dir| dir.join(program).is_file())) {
            Some(missing) => bail!(not_installed(missing)),
            None => Ok(()),
        }
    }

    /// A name that the scaler did not make has none, so no order can lead outside the root.
    fn folder(&self, name: &str) -> Result<JobFolder, String> {
        let (_, id) = parts_of_allocation(name).ok_or_else(|| format!("{name:?} cannot name an allocation"))?;
        Ok(JobFolder(self.root.join(id)))
    }

    /// Returns the submit's program and its arguments.
    fn lay_out(
        &self,
        request: &Request,
        name: &str,
        job_name: &str,
        folder: &JobFolder,
    ) -> Result<(&'static str, Vec<String>), String> {
        folder.write(ENVIRONMENT, &exports(&self.variables))?;
        if let Some(setup) = &request.setup {
            folder.write(SETUP, &setup.replace("\r\n", "\n"))?;
        }
        folder.write(SCRIPT, &script(&self.origin, request, name, folder))?;
        Ok(match request.scheduler {
            Scheduler::Slurm => ("sbatch", slurm::submit_args(request, job_name, folder)),
            Scheduler::Pbs => ("qsub", pbs::submit_args(request, job_name, folder)),
        })
    }

    /// What a submit would be, and what the scheduler says of it. No job runs.
    pub async fn dry_run(&self, request: &Request) -> Result<(String, Result<String, String>), String> {
        let Origin { deployment, pool, .. } = &self.origin;
        let folder = JobFolder(self.root.join(format!("dry-run-{}", std::process::id())));
        let name = allocation(pool, "ID");
        create(&folder)?;
        let shown = async {
            let (program, args) = self.lay_out(request, &name, &format!("spillway-{deployment}-dry-run"), &folder)?;
            let verdict = match request.scheduler {
                Scheduler::Slurm => slurm::check(request, &args).await,
                Scheduler::Pbs => pbs::check(&args).await,
            };
            let line = Vec::from_iter(args.iter().map(|arg| quoted(arg))).join(" ");
            let setup = request.setup.iter().flat_map(|setup| ["The setup:"].into_iter().chain(setup.lines()));
            let notes = String::from_iter(setup.map(|line| format!("# {line}\n")));
            Ok((format!("{}\n# {program} {line}\n{notes}", script(&self.origin, request, &name, &folder)), verdict))
        };
        let shown = shown.await;
        remove_or_warn(&folder.0);
        shown
    }
}

fn create(folder: &JobFolder) -> Result<(), String> {
    make_folder(&folder.0, 0o700).map_err(|error| format!("cannot make {}: {error}", folder.0.display()))
}

impl Cluster for Site {
    async fn list(&self, request: &Request, look: &Look) -> Result<Vec<Listed>, String> {
        match request.scheduler {
            Scheduler::Slurm => slurm::list(request).await,
            Scheduler::Pbs => pbs::list(look).await,
        }
    }

    async fn equip(&self, name: &str) -> Result<(), Unequipped> {
        let folder = self.folder(name).map_err(Unequipped::Lasting)?;
        let keys = self.asker.ask(name, self.clock.now()).await?;
        create(&folder).and_then(|()| folder.write_keys(&keys)).map_err(Unequipped::Lasting)
    }

    async fn submit(&self, request: &Request, name: &str, job_name: &str) -> Submitted {
        match (self.folder(name).and_then(|folder| self.lay_out(request, name, job_name, &folder)), request.scheduler) {
            (Ok((_, args)), Scheduler::Slurm) => slurm::submit(&args).await,
            (Ok((_, args)), Scheduler::Pbs) => pbs::submit(&args).await,
            (Err(cause), _) => Submitted::Refused(cause),
        }
    }

    async fn cancel(&self, request: &Request, ids: &[String]) -> Result<(), String> {
        match request.scheduler {
            Scheduler::Slurm => slurm::cancel(request, ids).await,
            Scheduler::Pbs => pbs::cancel(ids).await,
        }
    }

    fn output(&self, name: &str) -> String {
        self.folder(name).map_or_else(|cause| cause, |folder| folder.end_of_output())
    }

    fn equipped(&self) -> Vec<String> {
        let ids = entries(&self.root).into_iter().filter_map(|path| Some(path.file_name()?.to_str()?.to_owned()));
        ids.map(|id| allocation(&self.origin.pool, &id)).filter(|name| parts_of_allocation(name).is_some()).collect()
    }

    fn remove_files(&self, name: &str) {
        if let Ok(folder) = self.folder(name) {
            remove_or_warn(&folder.0);
        }
    }
}

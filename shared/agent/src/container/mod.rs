//! Tasks with an `image`, under Docker or Podman. A container does not end with its client, so it is signalled and
//! removed by name, and counts as gone only when the engine no longer lists it.

mod engine;
mod image;
mod options;

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::time::Duration;

use spillway_engine::basics::text::tail;
use spillway_engine::basics::time::MINUTE;
use spillway_engine::model::mailbox::{AttemptSpec, Ending};

pub use self::engine::Engine;
pub use self::image::{fetch, refresh};
use crate::disk::{read_small, remove_or_warn};
use crate::process::{Exit, Launch, Tool, ToolError};
use crate::run::{Environment, Folder, trial_args};
use crate::setback::engine_may_recover;
use crate::site::{Settings, Site};

/// Where a container sees its command's folder.
pub const MOUNT: &str = "/spillway";
/// A file in the command's folder that names the engine, written before the container is created.
const ENGINE_FILE: &str = "engine";
/// Some storage drivers copy the whole image to create a container.
const CREATE_TIMEOUT: Duration = MINUTE.saturating_mul(10);

pub struct Container {
    engine: String,
    name: String,
}

impl Container {
    fn new(engine: String, folder: &Folder) -> Container {
        Container { engine, name: format!("spillway-{}", folder.mark) }
    }

    /// A trial may be able to write that file, so it can name no program but an engine.
    pub fn left_in(settings: &Settings, folder: &Folder) -> Option<Container> {
        let engine = read_small(&folder.path.join(ENGINE_FILE))?;
        Engine::candidates(settings).contains(&engine.as_str()).then(|| Container::new(engine, folder))
    }

    /// Creating it apart from starting it means that a stop always has a container to name.
    pub async fn create(
        site: &Site,
        spec: &AttemptSpec,
        image: &str,
        folder: &Folder,
        environment: &Environment,
    ) -> Result<Container, Ending> {
        let engine = Engine::find(site).await.map_err(|setback| Ending::HandedBack(setback.cause()))?;
        let noted = folder.add_private_file(ENGINE_FILE, &engine.program);
        noted.map_err(|error| Ending::HandedBack(format!("the worker cannot write the trial's files: {error}")))?;
        let container = Container::new(engine.program.clone(), folder);

        let mut create = Tool::new(&site.settings, &engine.program, &["create", "--name", &container.name]);
        create.command.args(options::options(site, engine, spec, folder, environment).await).envs(&environment.secret);
        create.command.arg("--").arg(image).args(&spec.task.command).args(trial_args(spec));
        create.run(CREATE_TIMEOUT).await.map_err(|error| match engine_may_recover(&error, image) {
            true => Ending::HandedBack(error.to_string()),
            false => Ending::NotStarted(error.to_string()),
        })?;
        // Podman does this by itself.
        if !engine.is_podman
            && let Err(cause) =
                container.name_user(site, options::ids(&site.settings, engine), folder, environment).await
        {
            tracing::info!(image, "the container's user may have no name: {cause}");
        }
        Ok(container)
    }

    /// Adds the user to the image's own `/etc/passwd`, since ssh and others will not run for a uid with no name.
    async fn name_user(
        &self,
        site: &Site,
        (uid, gid): (u32, u32),
        folder: &Folder,
        environment: &Environment,
    ) -> Result<(), String> {
        if uid == 0 {
            return Ok(());
        }
        let (inside, copy) = (format!("{}:/etc/passwd", self.name), folder.path.join("passwd"));
        let outside = copy.to_string_lossy();
        self.ask(site, &["cp", &inside, &outside]).await.map_err(|error| error.to_string())?;
        let users = read_small(&copy);
        remove_or_warn(&copy);
        let users = users.ok_or("the image's /etc/passwd is not a plain file")?;
        if users.lines().any(|line| line.split(':').nth(2) == Some(&uid.to_string())) {
            return Ok(());
        }
        let field =
            |name: &str| environment.plain.get(name).map(|value| value.replace([':', '\n'], "_")).unwrap_or_default();
        let users = format!("{}\n{}:x:{uid}:{gid}::{}:/bin/sh\n", users.trim_end(), field("USER"), field("HOME"));
        let written = fs::write(&copy, users).and_then(|()| fs::set_permissions(&copy, Permissions::from_mode(0o644)));
        written.map_err(|error| error.to_string())?;
        let copied = self.ask(site, &["cp", &outside, &inside]).await;
        remove_or_warn(&copy);
        copied.map(drop).map_err(|error| error.to_string())
    }

    pub fn launch(&self, settings: &Settings, folder: &Folder, reads_lines: bool) -> Launch {
        let command = [&self.engine, "start", "--attach"].into_iter().chain(reads_lines.then_some("--interactive"));
        let command = command.chain([self.name.as_str()]).map(str::to_owned).collect();
        let container = Some((self.engine.clone(), self.name.clone()));
        // Podman's monitor drops a file called `oom` wherever its client runs.
        Launch { container, folder: Some(folder.path.clone()), ..Launch::new(command, settings.environment.clone()) }
    }

    async fn ask(&self, site: &Site, args: &[&str]) -> Result<String, ToolError> {
        Tool::new(&site.settings, &self.engine, args).run(MINUTE).await
    }

    /// What the engine knows beyond its client's exit code. `said` is the end of the output.
    pub async fn ending(&self, site: &Site, client: &Exit, said: Option<String>) -> Option<Ending> {
        if *client == Exit::Code(0) {
            return None;
        }
        let format = "{{.State.Status}} {{.State.OOMKilled}} {{.State.Error}}";
        let state = self.ask(site, &["container", "inspect", "--format", format, &self.name]).await.ok()?;
        let mut fields = state.trim().splitn(3, ' ');
        match (fields.next()?, fields.next()?, fields.next()) {
            (_, "true", _) => Some(Ending::OutOfMemory),
            ("running", ..) => Some(Ending::Lost("the container's client died while the container ran".to_owned())),
            ("created" | "configured", _, cause) => {
                let cause = cause.or(said.as_deref().map(|said| tail(said, 400))).unwrap_or("see its log");
                Some(Ending::NotStarted(format!("the container did not start: {cause}")))
            }
            _ => refusal_by_init(&said?).map(Ending::NotStarted),
        }
    }

    /// Succeeds once the engine itself says that the container is no more.
    pub async fn remove(&self, site: &Site) -> Result<(), String> {
        let is_listed = || async {
            let filter = format!("name={}", self.name);
            self.ask(site, &["ps", "--all", "--quiet", "--filter", &filter]).await.map(|ids| !ids.trim().is_empty())
        };
        let removed = self.ask(site, &["rm", "--force", "--volumes", &self.name]).await;
        match is_listed().await {
            Ok(false) | Err(ToolError::Missing(_)) => Ok(()),
            Ok(true) => Err(removed.err().map_or("the container is still there".to_owned(), |error| error.to_string())),
            Err(error) => Err(error.to_string()),
        }
    }
}

/// The container's init runs the command, and if it cannot, says only this before it exits.
fn refusal_by_init(said: &str) -> Option<String> {
    let is_docker = said.starts_with("[FATAL tini") && said.contains("] exec ");
    let is_podman = said.starts_with("ERROR (catatonit") && said.contains("failed to exec pid1");
    let causes = match said.rsplit(": ").next().filter(|_| (is_docker || is_podman) && !said.contains('\n'))? {
        "No such file or directory" => {
            "the image lacks the program or the interpreter in its #! line, or it is a script with Windows line ends"
        }
        "Permission denied" => "the program is a folder, or has no execute permission for the user that trials run as",
        "Exec format error" => "the program is built for another architecture, or is a script with no #! line",
        _ => return None,
    };
    Some(format!("cannot run the container's command: {causes} ({said})"))
}

//! Finding Docker or Podman, and what sets them apart.

use spillway_engine::basics::time::MINUTE;

use crate::process::{Tool, ToolError};
use crate::setback::{Setback, engine_may_recover};
use crate::site::{Settings, Site};

#[derive(Clone, Debug)]
pub struct Engine {
    pub program: String,
    /// Also where `docker` is Podman's stand-in for it.
    pub is_podman: bool,
    pub is_rootless_docker: bool,
}

impl Engine {
    /// The programs that this agent may use as its engine.
    pub fn candidates(settings: &Settings) -> Vec<&str> {
        settings.container_engine.as_deref().map_or(vec!["docker", "podman"], |program| vec![program])
    }

    pub async fn find(site: &Site) -> Result<&Engine, Setback> {
        let find = || async {
            let (mut causes, mut may_pass) = (Vec::new(), false);
            for program in Engine::candidates(&site.settings) {
                match Engine::try_out(site, program).await {
                    Ok(engine) => return Ok(engine),
                    Err(error) => {
                        may_pass |= engine_may_recover(&error, "");
                        causes.push(error.to_string());
                    }
                }
            }
            Err(Setback::new(may_pass, format!("the worker has no container engine that works: {}", causes.join("; "))))
        };
        site.engine.get_or_try_init(find).await
    }

    async fn try_out(site: &Site, program: &str) -> Result<Engine, ToolError> {
        let mut engine = Engine { program: program.to_owned(), is_podman: false, is_rootless_docker: false };
        let says = |answer: Result<String, _>, word| answer.is_ok_and(|answer| answer.to_lowercase().contains(word));
        engine.check(site).await?;
        engine.is_podman = says(engine.ask(site, &["--version"]).await, "podman");
        engine.is_rootless_docker = !engine.is_podman
            && says(engine.ask(site, &["info", "--format", "{{.SecurityOptions}}"]).await, "rootless");
        Ok(engine)
    }

    pub async fn check(&self, site: &Site) -> Result<(), ToolError> {
        self.ask(site, &["ps", "--quiet"]).await.map(drop)
    }

    pub async fn ask(&self, site: &Site, args: &[&str]) -> Result<String, ToolError> {
        Tool::new(&site.settings, &self.program, args).run(MINUTE).await
    }
}

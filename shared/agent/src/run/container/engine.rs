//! Finding Docker or Podman, and what sets them apart.

use std::sync::Arc;

use spillway_engine::basics::time::MINUTE;

use crate::base::Settings;
use crate::process::{Tool, ToolError};
use crate::run::setback::{Setback, engine_may_recover};

#[derive(Clone)]
pub struct Engine {
    pub settings: Arc<Settings>,
    pub program: String,
    /// Also where `docker` is Podman's stand-in for it.
    pub is_podman: bool,
    pub is_rootless_docker: bool,
}

impl Engine {
    /// The programs that this agent may use as its engine. None has been asked what it is.
    pub fn candidates(settings: &Arc<Settings>) -> Vec<Engine> {
        let programs = settings.container_engine.as_deref().map_or(vec!["docker", "podman"], |program| vec![program]);
        let untried = |program: &str| Engine {
            settings: settings.clone(),
            program: program.to_owned(),
            is_podman: false,
            is_rootless_docker: false,
        };
        programs.into_iter().map(untried).collect()
    }

    pub async fn find(settings: &Arc<Settings>) -> Result<Engine, Setback> {
        let (mut causes, mut may_pass) = (Vec::new(), false);
        for candidate in Engine::candidates(settings) {
            match candidate.try_out().await {
                Ok(engine) => return Ok(engine),
                Err(error) => {
                    may_pass |= engine_may_recover(&error, "");
                    causes.push(error.to_string());
                }
            }
        }
        Err(Setback::new(may_pass, format!("the worker has no container engine that works: {}", causes.join("; "))))
    }

    async fn try_out(mut self) -> Result<Engine, ToolError> {
        let says = |answer: Result<String, _>, word| answer.is_ok_and(|answer| answer.to_lowercase().contains(word));
        self.check().await?;
        self.is_podman = says(self.ask(&["--version"]).await, "podman");
        self.is_rootless_docker =
            !self.is_podman && says(self.ask(&["info", "--format", "{{.SecurityOptions}}"]).await, "rootless");
        Ok(self)
    }

    pub async fn check(&self) -> Result<(), ToolError> {
        self.ask(&["ps", "--quiet"]).await.map(drop)
    }

    pub fn tool(&self, args: &[&str]) -> Tool {
        Tool::new(&self.settings, &self.program, args)
    }

    pub async fn ask(&self, args: &[&str]) -> Result<String, ToolError> {
        self.tool(args).run(MINUTE).await
    }
}

//! Tasks with an `image`, under Docker or Podman.

mod engine;
mod image;
mod instance;
mod options;

use std::sync::Arc;

use aws_config::SdkConfig;
use spillway_engine::model::mailbox::{AttemptSpec, Ending};
use tokio::sync::OnceCell;

use self::engine::Engine;
pub use self::instance::Container;
use super::environment::Environment;
use super::{Folder, Setback};
use crate::base::Settings;
use crate::machine::Inventory;

/// The machine's container engine, which is looked for when it is first needed.
pub struct Containers {
    settings: Arc<Settings>,
    aws: SdkConfig,
    engine: OnceCell<Engine>,
}

impl Containers {
    pub fn new(settings: Arc<Settings>, aws: SdkConfig) -> Containers {
        Containers { settings, aws, engine: OnceCell::new() }
    }

    async fn engine(&self) -> Result<&Engine, Setback> {
        self.engine.get_or_try_init(|| Engine::find(&self.settings)).await
    }

    /// A machine that has never needed an engine is fit without one.
    pub async fn check(&self) -> Result<(), String> {
        match self.engine.get() {
            Some(engine) => engine.check().await.map_err(|error| error.to_string()),
            None => Ok(()),
        }
    }

    /// Pulls the image unless it is here.
    pub async fn fetch(&self, image: &str) -> Result<(), Setback> {
        let engine = self.engine().await?;
        if image::has(engine, image).await { Ok(()) } else { image::pull(engine, &self.aws, image).await }
    }

    /// Fetches the image's latest content. A copy that is already here will do if that fails.
    pub async fn refresh(&self, image: &str) -> Result<(), Setback> {
        // Podman's name for an image that was built here. Pulling it would only try a registry on this machine.
        if image.starts_with("localhost/") {
            return self.fetch(image).await;
        }
        let engine = self.engine().await?;
        match image::pull(engine, &self.aws, image).await {
            Err(_) if image::has(engine, image).await => Ok(()),
            outcome => outcome,
        }
    }

    pub(super) async fn create(
        &self,
        inventory: &Inventory,
        spec: &AttemptSpec,
        image: &str,
        folder: &Folder,
        environment: &Environment,
    ) -> Result<Container, Ending> {
        let engine = self.engine().await.map_err(|setback| Ending::HandedBack(setback.cause()))?;
        Container::create(engine, inventory, spec, image, folder, environment).await
    }
}

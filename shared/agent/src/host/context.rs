//! The agent's parts, each made with the others that it uses.

use std::sync::{Arc, Mutex};

use aws_config::SdkConfig;
use tokio::sync::Notify;

use crate::base::disk::StateDir;
use crate::base::{Clock, Settings};
use crate::files::Files;
use crate::log::Shipper;
use crate::machine::Inventory;
use crate::run::{Attempts, Containers, Folders, Health, Launcher, Residents, Runner};

pub struct AgentContext {
    pub settings: Arc<Settings>,
    pub aws: SdkConfig,
    pub clock: Clock,
    pub disk: Arc<StateDir>,
    /// Rung when there is something to report at once.
    pub news: Arc<Notify>,
    pub logs: Arc<Shipper>,
    pub inventory: Arc<Inventory>,
    pub attempts: Arc<Attempts>,
    pub containers: Arc<Containers>,
    pub files: Arc<Files>,
    pub folders: Arc<Folders>,
    pub health: Arc<Health>,
    pub residents: Arc<Residents>,
    pub runner: Runner,
    pub setup: Mutex<SetupState>,
}

#[derive(Clone, Default)]
pub struct SetupState {
    /// The digest of the set-up that was last given, and of the one last carried out.
    pub given: Option<String>,
    pub done: Option<String>,
    pub fault: Option<String>,
}

impl AgentContext {
    pub fn new(settings: Settings, aws: &SdkConfig, disk: StateDir) -> AgentContext {
        let (settings, disk, news) = (Arc::new(settings), Arc::new(disk), Arc::new(Notify::new()));
        let clock = Clock::default();
        let aws = clock.watching(aws);
        let logs = Arc::new(Shipper::new(&aws, &settings, disk.logs(), clock.clone()));
        let inventory = Arc::new(Inventory::new(settings.clone()));
        let attempts = Arc::new(Attempts::new(disk.clone(), news.clone()));
        let containers = Arc::new(Containers::new(settings.clone(), aws.clone()));
        let folders = Arc::new(Folders::new(settings.clone(), disk.clone(), news.clone()));
        let residents = Arc::new(Residents::new(attempts.clone(), folders.clone(), inventory.hardware().memory_mib));
        let health = Arc::new(Health {
            settings: settings.clone(),
            attempts: attempts.clone(),
            containers: containers.clone(),
            disk: disk.clone(),
            folders: folders.clone(),
            inventory: inventory.clone(),
            news: news.clone(),
            state: Default::default(),
        });
        let launcher = Arc::new(Launcher {
            settings: settings.clone(),
            aws: aws.clone(),
            containers: containers.clone(),
            folders: folders.clone(),
            inventory: inventory.clone(),
        });
        let files = Arc::new(Files::new(&settings, &aws, disk.clone(), clock.clone()));
        let runner = Runner {
            attempts: attempts.clone(),
            files: files.clone(),
            folders: folders.clone(),
            health: health.clone(),
            launcher,
            logs: logs.clone(),
            residents: residents.clone(),
        };
        AgentContext {
            settings,
            aws,
            clock,
            disk,
            news,
            logs,
            inventory,
            attempts,
            containers,
            files,
            folders,
            health,
            residents,
            runner,
            setup: Mutex::default(),
        }
    }
}

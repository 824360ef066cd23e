//! A Slurm or PBS cluster: its commands, the jobs that the allocator gives it, and their keys. Nothing here knows of
//! trials, so nothing that a submitter wrote can reach a job's shell.

mod command;
mod environment;
mod folder;
mod keys;
mod pbs;
mod reach;
mod script;
mod site;
mod slurm;

pub use self::folder::JobFolder;
pub use self::keys::{keep_fresh, with_keys_of};
pub use self::reach::reach;
pub use self::site::Site;

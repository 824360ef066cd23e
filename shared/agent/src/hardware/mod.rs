//! What the machine has, or the part of it that a batch system gave the agent.

mod nodes;
mod offer;
mod smi;

use std::fs;
use std::path::Path;

use spillway_engine::basics::needs::{Card, Hardware};

pub use self::nodes::device_files;
use crate::site::{Settings, Site};

/// What a trial can be given: a card, or a MIG slice of one.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Gpu {
    /// What names it in `CUDA_VISIBLE_DEVICES`.
    pub device: String,
    /// Empty if it is unknown.
    pub uuid: String,
    /// The UUID of the card that it is, or is cut from.
    board: String,
    /// Its number among that card's slices.
    slice: Option<u32>,
    pub card: Card,
}

impl Gpu {
    pub fn is_tegra(&self) -> bool {
        self.card.model.as_ref().is_some_and(|model| model.contains("(nvgpu)"))
    }
}

pub fn is_jetson(settings: &Settings) -> bool {
    settings.system_root.join("etc/nv_tegra_release").exists()
}

/// Whether a container can be shown these GPUs and no others. Under WSL one device file stands for all.
pub fn can_be_set_apart(settings: &Settings, gpus: &[Gpu]) -> bool {
    let has_name = |gpu: &Gpu| gpu.uuid.starts_with("GPU-") || gpu.uuid.starts_with("MIG-");
    gpus.iter().all(has_name) && !is_jetson(settings) && !settings.system_root.join("dev/dxg").exists()
}

pub fn without_gpus(settings: &Settings) -> Hardware {
    let number = |name: &str| settings.variable(name)?.parse::<u64>().ok();
    let usable = std::thread::available_parallelism().map_or(1, |cpus| cpus.get() as u64);
    let cpus = number("SLURM_CPUS_ON_NODE").or_else(|| number("NCPUS")).map_or(usable, |given| given.min(usable));
    let meminfo = fs::read_to_string("/proc/meminfo").unwrap_or_default();
    let total_kib = meminfo.split_whitespace().nth(1).and_then(|kib| kib.parse::<u64>().ok()).unwrap_or(0);
    let given = number("SLURM_MEM_PER_NODE").or_else(|| Some(number("SLURM_MEM_PER_CPU")? * cpus));
    let limits = [given.filter(|mib| *mib > 0), cgroup_memory_mib()];
    let memory_mib = limits.into_iter().flatten().fold(total_kib / 1024, u64::min);
    let found = Hardware { cpus: u32::try_from(cpus).unwrap_or(u32::MAX), memory_mib, ..Hardware::default() };
    settings.pretend.clone().unwrap_or(found)
}

/// The tightest limit on the agent's cgroup (v2) and those above it.
fn cgroup_memory_mib() -> Option<u64> {
    let own = fs::read_to_string("/proc/self/cgroup").ok()?;
    let own = Path::new("/sys/fs/cgroup").join(own.lines().find_map(|line| line.strip_prefix("0::/"))?);
    let limit = |group: &Path| fs::read_to_string(group.join("memory.max")).ok()?.trim().parse::<u64>().ok();
    own.ancestors().filter_map(limit).min().map(|bytes| bytes >> 20)
}

/// Looks for GPUs and records them. Trials are given them by position, so the list changes only while none runs.
pub async fn discover(site: &Site) -> Result<(), String> {
    let settings = &site.settings;
    let (boards, gpus) = match &settings.pretend {
        Some(pretend) => {
            let card = Card { model: pretend.gpu.clone(), vram_mib: pretend.vram_mib };
            let gpu = |index: u32| {
                let card = pretend.cards.get(index as usize).unwrap_or(&card).clone();
                Gpu { device: index.to_string(), card, ..Gpu::default() }
            };
            (Vec::new(), (0..pretend.gpus).map(gpu).collect())
        }
        None => find_gpus(site).await?,
    };
    let mut state = site.state();
    let is_idle = state.attempts.is_empty();
    let is_there = |known: &Gpu| {
        let is_listed = gpus.iter().any(|gpu| (&gpu.device, &gpu.uuid) == (&known.device, &known.uuid));
        // An owner may cut a card anew between trials.
        is_listed || is_idle && !known.board.is_empty() && boards.iter().any(|board| board.uuid == known.board)
    };
    if let Some(lost) = state.gpus.iter().find(|known| !is_there(known)) {
        let model = lost.card.model.as_deref().unwrap_or("unknown model");
        return Err(format!("GPU {} ({model}, {}) has disappeared", lost.device, lost.uuid));
    }
    if state.gpus.is_empty() || is_idle {
        if settings.pretend.is_none() {
            state.hardware = state.hardware.clone().with_cards(gpus.iter().map(|gpu| gpu.card.clone()).collect());
        }
        state.gpus = gpus;
    }
    match state.hardware.gpus {
        found if found < settings.expect_gpus => Err(format!("found {found} of {} GPUs", settings.expect_gpus)),
        _ => Ok(()),
    }
}

async fn find_gpus(site: &Site) -> Result<(Vec<smi::Board>, Vec<Gpu>), String> {
    let settings = &site.settings;
    let visible = settings.variable("CUDA_VISIBLE_DEVICES").map(offer::entries);
    if visible.as_ref().is_some_and(Vec::is_empty) {
        return Ok(Default::default());
    }
    let Some(boards) = smi::boards(site).await? else { return Ok(Default::default()) };
    let mut gpus = offer::offer(&boards, visible.as_deref(), settings.variable("SLURM_JOB_ID").is_some())?;
    for gpu in gpus.iter_mut().filter(|gpu| gpu.card.vram_mib == 0) {
        gpu.card.vram_mib = settings.vram.unwrap_or_default().mib;
    }
    Ok((boards, gpus))
}

/// Such as `2 × NVIDIA A10G, 23028 MiB`, for the agent's log.
pub fn describe(gpus: &[Gpu]) -> String {
    let describe = |alike: &[Gpu]| {
        let Card { model, vram_mib } = &alike[0].card;
        let memory = if *vram_mib > 0 { format!("{vram_mib} MiB") } else { "memory unknown, see --vram".to_owned() };
        format!("{} × {}, {memory}", alike.len(), model.as_deref().unwrap_or("unknown model"))
    };
    gpus.chunk_by(|a, b| a.card == b.card).map(describe).collect::<Vec<_>>().join("; ")
}

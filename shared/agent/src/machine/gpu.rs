//! A GPU as trials are given it.

use spillway_engine::basics::needs::Card;

use crate::base::Settings;

/// What a trial can be given: a card, or a MIG slice of one.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Gpu {
    /// What names it in `CUDA_VISIBLE_DEVICES`.
    pub device: String,
    /// Empty if it is unknown.
    pub uuid: String,
    /// The UUID of the card that it is, or is cut from.
    pub(super) board: String,
    /// Its number among that card's slices.
    pub(super) slice: Option<u32>,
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

/// Such as `2 × NVIDIA A10G, 23028 MiB`, for the agent's log.
pub fn describe(gpus: &[Gpu]) -> String {
    let describe = |alike: &[Gpu]| {
        let Card { model, vram_mib } = &alike[0].card;
        let memory = if *vram_mib > 0 { format!("{vram_mib} MiB") } else { "memory unknown, see --vram".to_owned() };
        format!("{} × {}, {memory}", alike.len(), model.as_deref().unwrap_or("unknown model"))
    };
    gpus.chunk_by(|a, b| a.card == b.card).map(describe).collect::<Vec<_>>().join("; ")
}

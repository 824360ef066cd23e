//! The device files behind a GPU.
//!
//! NVIDIA's hook grants them behind Docker's back, so systemd takes them away at its next reload, unless Docker has
//! been told of them too.

use std::path::PathBuf;

use super::Gpu;
use super::smi::Smi;
use crate::base::Settings;
use crate::process::Tool;

const SHARED: [&str; 3] = ["nvidiactl", "nvidia-uvm", "nvidia-uvm-tools"];

/// Those that exist, and none of another GPU.
pub async fn device_files(settings: &Settings, smi: &Smi, gpus: &[Gpu]) -> Vec<PathBuf> {
    let devices = settings.system_root.join("dev");
    if !devices.join("nvidiactl").exists() {
        return Vec::new();
    }
    // After a boot, these appear only when CUDA is first used.
    if !devices.join("nvidia-uvm").exists() {
        let _ = Tool::new(settings, "nvidia-modprobe", &["-u", "-c=0"]).run(settings.health_timeout).await;
    }
    let minors = std::fs::read_to_string(settings.system_root.join("proc/driver/nvidia-caps/mig-minors"));
    let mut names = SHARED.map(str::to_owned).to_vec();
    for gpu in gpus.iter().filter(|gpu| !gpu.board.is_empty()) {
        match smi.ask(&["-q", "-x", "-i", &gpu.board]).await {
            Ok(report) => names.extend(own_files(&report, gpu.slice, minors.as_deref().unwrap_or_default())),
            Err(error) => {
                tracing::warn!(%error, gpu = gpu.uuid, "a reload of systemd may take a GPU from its container")
            }
        }
    }
    names.sort();
    names.dedup();
    names.into_iter().map(|name| devices.join(name)).filter(|file| file.exists()).collect()
}

/// A card's file goes by its minor number, which need not be its index. A slice has two files more.
fn own_files(report: &str, slice: Option<u32>, minors: &str) -> Vec<String> {
    let number = |xml: &str, tag: &str| xml.split_once(&format!("<{tag}>"))?.1.split('<').next()?.parse::<u32>().ok();
    let Some(minor) = number(report, "minor_number") else { return Vec::new() };
    let mut names = vec![format!("nvidia{minor}")];
    let entry = report.split("<mig_device>").skip(1).find(|entry| slice.is_some() && number(entry, "index") == slice);
    if let Some((gi, ci)) =
        entry.and_then(|entry| number(entry, "gpu_instance_id").zip(number(entry, "compute_instance_id")))
    {
        let wanted = [format!("gpu{minor}/gi{gi}/access"), format!("gpu{minor}/gi{gi}/ci{ci}/access")];
        let rows = minors.lines().filter_map(|line| line.split_once(' '));
        let rows = rows.filter(|(name, _)| wanted.iter().any(|wanted| wanted == name));
        names.extend(rows.map(|(_, minor)| format!("nvidia-caps/nvidia-cap{minor}")));
    }
    names
}

//! Machines with unlike cards, MIG slices, and GPUs that tell little. `nvidia-smi` is a script.

use serde_json::json;
use spillway_engine::basics::units::Size;
use spillway_engine::model::mailbox::{AttemptSpec, Condition, WorkerSetup};

use crate::rig::{Rig, assert_says};

const H100: &str = "0, GPU-h0, [Insufficient Permissions], NVIDIA H100 PCIe";
pub const SLICES: &str = "GPU 0: NVIDIA H100 PCIe (UUID: GPU-h0)
  MIG 3g.40gb     Device  0: (UUID: MIG-large)
  MIG 1g.10gb     Device  1: (UUID: MIG-small)";

/// Answers the query of cards, the query of MIG's mode, and `-L`. An empty answer is a refusal.
pub fn answer(rig: &Rig, cards: &str, modes: &str, list: &str) {
    let say = |text: &str| if text.is_empty() { "exit 2".to_owned() } else { format!("echo '{text}'") };
    let (cards, modes, list) = (say(cards), say(modes), say(list));
    rig.install(
        "nvidia-smi",
        &format!("case $1 in -L) {list};; -q) cat $DIR/$4.xml;; *mig*) {modes};; *) {cards};; esac"),
    );
}

fn machine(variables: &[(&str, &str)], cards: &str, modes: &str, list: &str) -> Rig {
    let mut rig = Rig::new();
    answer(&rig, cards, modes, list);
    variables.iter().for_each(|(name, value)| rig.set(name, value));
    rig.prepared(WorkerSetup::default())
}

fn cards(rig: &Rig) -> Vec<String> {
    let hardware = rig.state().hardware;
    let card = |at: usize| {
        let own = hardware.cards.get(at).map(|card| (&card.model, card.vram_mib));
        let (model, vram_mib) = own.unwrap_or((&hardware.gpu, hardware.vram_mib));
        format!("{} {vram_mib}", model.as_deref().unwrap_or("?"))
    };
    (0..hardware.gpus as usize).map(card).collect()
}

/// What CUDA is told, though the task asks for another order.
fn seen_at(rig: &mut Rig, position: u32) -> String {
    let command = ["sh", "-c", "echo $CUDA_VISIBLE_DEVICES $CUDA_DEVICE_ORDER"];
    let spec = rig.spec(json!({"command": command, "env": {"CUDA_DEVICE_ORDER": "FASTEST_FIRST"}}));
    rig.printed(AttemptSpec { gpus: vec![position], ..spec }).concat()
}

#[test]
fn each_card_has_its_own_model_and_memory_and_its_position_names_it() {
    let table = "0, GPU-a, 16376, NVIDIA RTX A4000\n1, GPU-b, 49140, NVIDIA RTX A6000";
    let mut rig = machine(&[], table, "0, [N/A]\n1, [N/A]", "");
    assert_eq!(cards(&rig), ["NVIDIA RTX A4000 16376", "NVIDIA RTX A6000 49140"]);
    assert_eq!(seen_at(&mut rig, 1), "1 PCI_BUS_ID");

    let mut rig = machine(&[("CUDA_VISIBLE_DEVICES", "1,0"), ("CUDA_DEVICE_ORDER", "FASTEST_FIRST")], table, "", "");
    assert_eq!(cards(&rig), ["NVIDIA RTX A6000 49140", "NVIDIA RTX A4000 16376"]);
    assert_eq!(seen_at(&mut rig, 1), "0 PCI_BUS_ID");
}

#[test]
fn each_slice_is_a_gpu_with_its_memory_however_it_is_named() {
    let (large, small) = ("NVIDIA H100 PCIe MIG 3g.40gb 40960", "NVIDIA H100 PCIe MIG 1g.10gb 10240");
    for (variables, expected) in [
        (&[][..], &[large, small][..]),
        (&[("CUDA_VISIBLE_DEVICES", "MIG-small")], &[small]),
        (&[("CUDA_VISIBLE_DEVICES", "0,1"), ("SLURM_JOB_ID", "7")], &[large, small]),
        (&[("CUDA_VISIBLE_DEVICES", "1"), ("SLURM_JOB_ID", "7")], &[small]),
    ] {
        let mut rig = machine(variables, H100, "0, Enabled", SLICES);
        assert_eq!(cards(&rig), expected);
        assert_eq!(seen_at(&mut rig, u32::try_from(expected.len()).unwrap() - 1), "MIG-small PCI_BUS_ID");
    }
}

#[test]
fn slices_that_only_slurm_tells_of_work_with_unknown_memory() {
    let mut rig = machine(&[("CUDA_VISIBLE_DEVICES", "0,1,2")], "0, GPU-h0, 81559, NVIDIA H100 PCIe", "", "");
    assert_eq!(cards(&rig), ["NVIDIA H100 PCIe MIG 0"; 3]);
    assert_eq!(seen_at(&mut rig, 2), "2 PCI_BUS_ID");
}

#[test]
fn a_card_may_be_cut_anew_between_trials_but_a_silent_list_does_not_make_it_whole() {
    let mut rig = machine(&[], H100, "0, Enabled", "GPU 0: NVIDIA H100 PCIe (UUID: GPU-h0)");
    assert_eq!(cards(&rig), [""; 0]);
    answer(&rig, H100, "0, Enabled", SLICES);
    assert_eq!((rig.prepare(WorkerSetup::default()), cards(&rig).len()), (Condition::Ready, 2));
    answer(&rig, H100, "", "");
    assert_says(rig.prepare(WorkerSetup::default()), &["Unhealthy", "nvidia-smi failed"]);
    answer(&rig, "0, GPU-h0, 81559, NVIDIA H100 PCIe", "0, Disabled", "");
    assert_eq!(rig.prepare(WorkerSetup::default()), Condition::Ready);
    assert_eq!(cards(&rig), ["NVIDIA H100 PCIe 81559"]);
}

#[test]
fn memory_that_a_card_does_not_tell_is_unknown_until_its_owner_states_it() {
    let mut rig = machine(&[], "0, 7c1e52d0, [N/A], Orin (nvgpu)", "", "");
    assert_eq!((cards(&rig), seen_at(&mut rig, 0)), (vec!["Orin (nvgpu) 0".into()], "0 PCI_BUS_ID".into()));
    assert_says(rig.with_host(|host| host.describe()), &["memory unknown, see --vram"]);

    let mut rig = Rig::new();
    rig.settings.vram = Some(Size::gib(100));
    answer(&rig, "0, GPU-a, [N/A], NVIDIA GB10\n1, GPU-b, 15360, Tesla T4", "", "");
    assert_eq!(cards(&rig.prepared(WorkerSetup::default())), ["NVIDIA GB10 102400", "Tesla T4 15360"]);
}

#[test]
fn a_gpu_is_found_where_nvidia_smi_is_absent_hidden_or_complains() {
    let bare = || {
        let mut rig = Rig::new();
        rig.set("PATH", "/nonexistent");
        rig
    };
    let jetson = bare();
    jetson.add_system_files(&["etc/nv_tegra_release"]);
    assert_eq!(cards(&jetson.prepared(WorkerSetup::default())), ["? 0"]);

    let wsl = bare();
    wsl.add_system_files(&["usr/lib/wsl/lib/libcuda.so"]);
    wsl.install("system/usr/lib/wsl/lib/nvidia-smi", "echo 0, GPU-a, 8188, NVIDIA GeForce RTX 4060");
    assert_eq!(cards(&wsl.prepared(WorkerSetup::default())), ["NVIDIA GeForce RTX 4060 8188"]);

    let worn = Rig::new();
    worn.install("nvidia-smi", "echo 'WARNING: infoROM is corrupted at gpu 0000:05:00.0\n0, GPU-a, 8192, P4'; exit 14");
    assert_eq!(cards(&worn.prepared(WorkerSetup::default())), ["P4 8192"]);
}

//! Which GPUs the agent offers: every card and slice, or those that its `CUDA_VISIBLE_DEVICES` names.

use spillway_engine::basics::needs::Card;

use super::Gpu;
use super::smi::Board;

const MOST_SLICES: usize = 7;

/// CUDA reads the list up to the first entry that names no device, such as `-1` or Slurm's `NoDevFiles`.
pub fn entries(list: &str) -> Vec<&str> {
    let names_device =
        |entry: &&str| entry.parse::<usize>().is_ok() || entry.starts_with("GPU-") || entry.starts_with("MIG-");
    list.split(',').map(str::trim).take_while(names_device).collect()
}

pub fn offer(boards: &[Board], visible: Option<&[&str]>, under_slurm: bool) -> Result<Vec<Gpu>, String> {
    let is_any_cut = boards.iter().any(|board| board.is_cut == Some(true));
    let all: Vec<Gpu> = boards.iter().flat_map(|board| gpus_of(board, is_any_cut)).collect();
    let Some(visible) = visible else { return Ok(all) };

    let indices: Vec<usize> = visible.iter().filter_map(|entry| entry.parse().ok()).collect();
    // Slurm numbers a job's slices as it does cards, and nvidia-smi gives numbers only to the cards.
    let outnumber_cards = indices.iter().any(|index| *index >= boards.len());
    let count_slices = outnumber_cards || under_slurm && is_any_cut;
    let may_be_cut = boards.iter().filter(|board| board.is_cut != Some(false)).count();
    if count_slices
        && boards.iter().all(|board| board.slices.is_empty())
        && indices.iter().copied().eq(0..visible.len())
        && visible.len() <= boards.len() + may_be_cut * (MOST_SLICES - 1)
    {
        return Ok(visible.iter().map(|entry| unlisted_slice(boards, entry)).collect());
    }

    let mut offered: Vec<Gpu> = Vec::new();
    for entry in visible {
        let index = entry.parse::<usize>().ok();
        let is_named =
            |board: &&Board| index.map_or(board.uuid.starts_with(entry), |index| index == board.index as usize);
        let named = match index {
            Some(index) if count_slices && is_any_cut => all.get(index).map(|gpu| vec![gpu.clone()]),
            _ if entry.starts_with("MIG-") => {
                let listed = all.iter().find(|gpu| gpu.uuid.starts_with(entry)).cloned();
                listed.or_else(|| boards.first().map(|_| unlisted_slice(boards, entry))).map(|gpu| vec![gpu])
            }
            _ => boards.iter().find(is_named).map(|board| gpus_of(board, is_any_cut || index.is_none())),
        };
        let missing = || format!("GPU {entry} is in CUDA_VISIBLE_DEVICES, but nvidia-smi does not list it");
        for gpu in named.ok_or_else(missing)? {
            if !offered.contains(&gpu) {
                offered.push(gpu);
            }
        }
    }
    Ok(offered)
}

/// Numbers are kept where they are safe, since many programs cannot read a UUID. Beside a card that is cut, CUDA's
/// numbers are not those of nvidia-smi.
fn gpus_of(board: &Board, by_uuid: bool) -> Vec<Gpu> {
    if board.is_cut != Some(true) {
        let device =
            if by_uuid && board.uuid.starts_with("GPU-") { board.uuid.clone() } else { board.index.to_string() };
        let card =
            Card { model: Some(board.model.clone()).filter(|model| !model.is_empty()), vram_mib: board.vram_mib };
        return vec![Gpu { device, uuid: board.uuid.clone(), board: board.uuid.clone(), slice: None, card }];
    }
    let slices = board.slices.iter().map(|slice| Gpu {
        device: slice.uuid.clone(),
        uuid: slice.uuid.clone(),
        board: board.uuid.clone(),
        slice: Some(slice.index),
        card: Card { model: Some(format!("{} MIG {}", board.model, slice.profile)), vram_mib: slice.vram_mib() },
    });
    slices.collect()
}

/// Its memory is unknown, and so is its model unless all cards are alike.
fn unlisted_slice(boards: &[Board], entry: &str) -> Gpu {
    let model =
        boards.first().map(|first| &first.model).filter(|model| boards.iter().all(|board| board.model == **model));
    Gpu {
        device: entry.to_owned(),
        uuid: if entry.starts_with("MIG-") { entry.to_owned() } else { String::new() },
        card: Card { model: model.map(|model| format!("{model} MIG")), vram_mib: 0 },
        ..Gpu::default()
    }
}

#[cfg(test)]
mod tests {
    use super::super::smi::Slice;
    use super::*;

    fn board(index: u32, is_cut: Option<bool>, profiles: &[&str]) -> Board {
        let slice = |(at, profile): (u32, &&str)| Slice {
            index: at,
            uuid: format!("MIG-{index}{at}"),
            profile: (*profile).to_owned(),
        };
        let slices = (0..).zip(profiles).map(slice).collect();
        Board { index, uuid: format!("GPU-{index}ab"), model: "H100".into(), vram_mib: 80 << 10, is_cut, slices }
    }

    /// Each GPU as `DEVICE:GIB`.
    fn offered(boards: &[Board], visible: Option<&str>, under_slurm: bool) -> Result<String, String> {
        let gpus = offer(boards, visible.map(entries).as_deref(), under_slurm)?;
        Ok(gpus.iter().map(|gpu| format!("{}:{}", gpu.device, gpu.card.vram_mib >> 10)).collect::<Vec<_>>().join(" "))
    }

    #[test]
    fn cards_are_named_by_index_or_by_uuid() {
        let boards = [board(0, Some(false), &[]), board(1, Some(false), &[])];
        assert_eq!(offered(&boards, Some("1, GPU-0a,1,-1,0"), false).unwrap(), "1:80 GPU-0ab:80");
        assert_eq!(entries("NoDevFiles").len() + entries("").len(), 0);
        for beyond in ["2", "0,1,2"] {
            assert!(offered(&boards, Some(beyond), true).unwrap_err().contains("GPU 2"));
        }
    }

    #[test]
    fn a_card_that_is_cut_offers_its_slices_and_not_itself() {
        let boards =
            [board(0, Some(true), &["3g.40gb", "1g.10gb"]), board(1, Some(false), &[]), board(2, Some(true), &[])];
        for (visible, under_slurm, expected) in [
            (None, false, "MIG-00:40 MIG-01:10 GPU-1ab:80"),
            (Some("MIG-01,1"), false, "MIG-01:10 GPU-1ab:80"),
            (Some("0"), false, "MIG-00:40 MIG-01:10"),
            (Some("GPU-0"), true, "MIG-00:40 MIG-01:10"),
            (Some("0"), true, "MIG-00:40"),
            (Some("1,2"), true, "MIG-01:10 GPU-1ab:80"),
            (Some("MIG-GPU-0ab/3/0"), true, "MIG-GPU-0ab/3/0:0"),
        ] {
            assert_eq!(offered(&boards, visible, under_slurm).unwrap(), expected, "{visible:?}");
        }
        assert_eq!(offered(&boards[..1], Some("0,1"), false).unwrap(), "MIG-00:40 MIG-01:10");
        assert!(offered(&boards[..1], Some("0,1,2"), true).unwrap_err().contains("GPU 2"));
    }

    #[test]
    fn slices_that_are_not_listed_have_unknown_memory() {
        assert_eq!(offered(&[board(0, None, &[])], Some("0,1,2"), false).unwrap(), "0:0 1:0 2:0");
        assert_eq!(offered(&[board(0, Some(true), &[])], Some("0"), true).unwrap(), "0:0");
        assert!(offered(&[board(0, None, &[])], Some("3"), true).is_err());
        assert!(offered(&[], Some("0"), true).is_err());
    }
}

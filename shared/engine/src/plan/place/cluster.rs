//! The part of a trial's turn that concerns cluster pools, which come before machines that cost money.
//!
//! A trial that spills keeps its claim on an allocation, and starts on whichever is ready first.

use std::time::Duration;

use super::ids::{PoolId, TrialIndex};
use super::placement::Placement;
use super::room::{MachineRoom, Stage};
use super::spill::LOOK_AHEAD;
use crate::basics::names::parts_of_allocation;
use crate::basics::time::{HOUR, SECOND, Span};
use crate::config::PoolKind;
use crate::model::reason::Cause;
use crate::plan::cluster_wait::ClusterBlock;
use crate::plan::wait::Block;

/// From when a worker is ready until it is given a trial, at the most.
const HANDOVER: Duration = SECOND.saturating_mul(5);
/// A cluster's nodes differ, so after this long another allocation is tried for a trial that the last did not fit.
const SAMPLE_LAPSES: Duration = HOUR;

/// What the cluster pools do for one trial.
#[derive(Default)]
pub(super) struct Verdict {
    /// It has a claim on an allocation.
    pub has_claim: bool,
    /// A pool that would serve it once others have had their turn, and what is in the way.
    pub behind: Option<(PoolId, Block)>,
    /// Why the pools that come later should serve it.
    pub spill: Option<Cause>,
    pub blocks: Vec<(String, Block)>,
}

impl Placement<'_> {
    /// `None` once the trial needs no other pool. The clusters are the first `count` of its pools.
    pub(super) fn place_on_clusters(&mut self, trial: TrialIndex, count: usize) -> Option<Verdict> {
        let mut verdict = Verdict::default();
        for choice in 0..count {
            let pool = self.queues[trial.queue].pools[choice].0;
            let room = match self.existing_place(trial, choice) {
                Some(room) => room,
                None => match self.cluster_block(pool, trial) {
                    Some(Block::PoolFull(_)) if self.trade_allocation(pool, trial) => self.add_machine(pool),
                    Some(block) => {
                        self.note_block(&mut verdict, pool, block);
                        continue;
                    }
                    None => self.add_machine(pool),
                },
            };
            let Some(spill) = self.why_not_await(trial, choice, room) else {
                self.put(trial, room, true);
                return None;
            };
            self.supply.put(room, trial, &self.queues[trial.queue].needs, false);
            (verdict.has_claim, verdict.spill) = (true, Some(spill));
        }
        if let Some((pool, block)) = verdict.behind.clone().filter(|_| !verdict.has_claim) {
            return self.wait_behind_others(trial, count, pool, block, verdict);
        }
        Some(verdict)
    }

    fn note_block(&self, verdict: &mut Verdict, pool: PoolId, block: Block) {
        let supply = &self.supply[pool];
        let passes = match &block {
            Block::Cluster(block) => block.passes(),
            Block::PoolFull(_) | Block::LaunchBackoff(_) => true,
            _ => false,
        };
        if passes && supply.size() > 0 && supply.offer.doubt.is_none() {
            verdict.behind.get_or_insert((pool, block.clone()));
        }
        verdict.spill.get_or_insert(Cause::ClusterBlocked { said: block.sentence(supply.name) });
        verdict.blocks.push((supply.name.to_owned(), block));
    }

    /// What would hold whatever the others do comes first.
    fn cluster_block(&self, pool: PoolId, trial: TrialIndex) -> Option<Block> {
        let supply = &self.supply[pool];
        let (passing, lasting) = match self.launch_misfit(pool, trial) {
            Some(Block::Cluster(block)) if block.passes() => (Some(Block::Cluster(block)), None),
            misfit => (None, misfit),
        };
        let limit = supply.launch_block();
        let is_full = supply.size() >= supply.cap;
        let stop = limit.clone().filter(|block| matches!(block, Block::PausedByHand | Block::Draining));
        (lasting.or(stop))
            .or_else(|| supply.offer.doubt.clone().filter(|_| limit.is_some() || is_full))
            .or_else(|| is_full.then_some(Block::PoolFull(supply.cap)))
            .or(limit)
            .or(passing)
    }

    /// Why a new allocation would not do, though the pool's settings allow for the trial.
    pub(super) fn allocation_misfit(&self, pool: PoolId, trial: TrialIndex) -> Option<ClusterBlock> {
        let (supply, head) = (&self.supply[pool], &self.queues[trial.queue]);
        let (state, need) = (self.snapshot.cluster(supply.name)?, head.time_need(self.queues.entry(trial))?);
        let too_short = |usable: Duration| {
            let (needed, is_timeout) = (Span(need.time()), need.time() == need.timeout.0);
            let block = ClusterBlock::TooShort { needed, usable: Span(usable), is_timeout };
            (!need.fits(usable.saturating_sub(HANDOVER), usable)).then_some(block)
        };
        if let Some(block) = too_short(state.request.usable()) {
            return Some(block);
        }
        let failed = head.passed_over.iter().filter_map(|(worker, _)| parts_of_allocation(worker));
        if supply.live > 0 && failed.filter(|(of, _)| *of == supply.name).count() as u32 >= supply.live {
            return Some(ClusterBlock::CannotStart);
        }
        let is_on_its_way = || self.supply.rooms_of(pool).any(|room| room.stage != Stage::Ready);
        let one_at_a_time = || is_on_its_way().then_some(ClusterBlock::Probing);
        let Some(sample) = &state.sample else {
            let is_open = head.needs.asks_for_hardware() && !supply.settings.asked()?.settles(&head.needs);
            return is_open.then(one_at_a_time)?;
        };
        let lacks = head.needs.unmet_by_hardware(&sample.hardware).map(|unmet| ClusterBlock::Lacks(unmet.to_string()));
        let misfit = lacks.or_else(|| too_short(sample.usable.0))?;
        if self.now.since(sample.at) < SAMPLE_LAPSES { Some(misfit) } else { one_at_a_time() }
    }

    /// At `max_workers`, an idle allocation that has too little time left for the trial gives way to a fresh one.
    fn trade_allocation(&mut self, pool: PoolId, trial: TrialIndex) -> bool {
        let may_order = self.supply[pool].launch_block().is_none() && self.launch_misfit(pool, trial).is_none();
        may_order && !self.queues[trial.queue].expected && self.evict_for(pool, trial)
    }

    /// The trial has no place yet, and a cluster will have one for it in time.
    fn wait_behind_others(
        &mut self,
        trial: TrialIndex,
        clusters: usize,
        pool: PoolId,
        block: Block,
        verdict: Verdict,
    ) -> Option<Verdict> {
        let head = &self.queues[trial.queue];
        if clusters == head.pools.len() {
            return Some(verdict);
        }
        // A machine that is on its way is paid for already.
        let has_room = |room: &MachineRoom| room.has_room_for(&head.needs) && room.stage == Stage::Coming;
        let on_its_way = head.pools[clusters..].iter().find_map(|(other, _)| self.find(*other, trial, has_room));
        if let Some(room) = on_its_way.filter(|_| !head.expected) {
            self.spills.spilled.extend(verdict.spill.map(|cause| (trial, cause)));
            self.put(trial, room, false);
            return None;
        }
        match self.why_not_queue(trial, clusters, pool) {
            Some(spill) => Some(Verdict { spill: Some(spill), ..verdict }),
            None if self.spills.patient.len() < LOOK_AHEAD => {
                self.spills.patient.push((trial, pool, block));
                self.queues.mark_placed(trial);
                None
            }
            None => Some(Verdict { spill: None, ..verdict }),
        }
    }

    /// How many of the trial's pools, from the first, are clusters.
    pub(super) fn clusters_of(&self, trial: TrialIndex) -> usize {
        let pools = self.queues[trial.queue].pools.iter();
        pools.take_while(|(pool, _)| self.supply[*pool].settings.kind() == PoolKind::Cluster).count()
    }
}

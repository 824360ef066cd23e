//! Where workers come from, with a folder for each kind of pool that is scaled. Only this stage knows protection,
//! desired capacity and AWS's error texts.

mod contract;
pub mod ec2;

pub(in crate::plan) use self::contract::{Offer, Wanted};
use crate::basics::time::Time;
use crate::config::{Pool, PoolKind};
use crate::model::switch::PoolMode;
use crate::plan::wait::Block;
use crate::table::snapshot::Snapshot;

pub(in crate::plan) fn offer<'a>(snapshot: &'a Snapshot, name: &str, pool: &Pool, now: Time) -> Offer<'a> {
    let offer = match pool.kind() {
        PoolKind::Base => Offer::none(),
        PoolKind::Ec2 => ec2::offer::of(snapshot, name, now),
    };
    match snapshot.pool_mode(name) {
        PoolMode::Running => offer,
        PoolMode::Paused => Offer { launch_limit: Some((0, Block::PausedByHand)), ..offer },
        PoolMode::Draining => Offer { launch_limit: Some((0, Block::Draining)), ..offer },
    }
}

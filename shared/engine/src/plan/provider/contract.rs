//! What the other stages and a provider tell each other, in words that fit any kind of pool.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::basics::time::MINUTE;
use crate::model::reason::Cause;
use crate::model::release::Features;
use crate::model::worker::Worker;
use crate::plan::change::Change;
use crate::plan::wait::Block;
use crate::table::Write;

/// What a pool's provider can give now.
pub(in crate::plan) struct Offer<'a> {
    /// Where new machines come from. The pool's workers are those that came from there.
    pub group: Option<&'a str>,
    /// The provider's own bounds, which overrule the config's.
    pub min: u32,
    pub max: u32,
    /// The machines that it has been asked to have, whether or not they have come.
    pub asked_for: u32,
    /// How many it may start before the given cause stops it.
    pub launch_limit: Option<(u32, Block)>,
    /// Why those that it has been asked for may never come.
    pub doubt: Option<Block>,
    /// From asking for a worker until that takes trials, as it has lately been.
    pub boot_time: Option<Duration>,
    /// What the agent on its new machines cannot do.
    pub agent_lacks: Features,
    /// A type that it starts though the config does not list it.
    pub unlisted_type: Option<&'a str>,
}

impl Offer<'_> {
    /// No machine can be asked for, and nothing bounds those that come by themselves.
    pub fn none() -> Self {
        Offer {
            group: None,
            min: 0,
            max: u32::MAX,
            asked_for: 0,
            launch_limit: Some((0, Block::NoGroup)),
            doubt: None,
            boot_time: None,
            agent_lacks: Features::default(),
            unlisted_type: None,
        }
    }
}

/// The size that a pool's policy has settled on.
pub(in crate::plan) struct Wanted<'a> {
    pub pool: &'a str,
    /// As in its offer.
    pub group: Option<&'a str>,
    pub machines: u32,
    pub why_add: Option<Cause>,
}

#[derive(Default)]
pub(in crate::plan) struct Targets {
    /// They count the machines that are live now, so they are committed only when no fence is left to store.
    pub changes: Vec<Change>,
    /// The same for cluster pools, which need no look at the groups first.
    pub orders: Vec<Change>,
    /// By pool: the new machines that the cap over all pools does not allow until others have gone.
    pub held_back: BTreeMap<String, u32>,
}

/// What its provider says of a worker.
#[derive(Clone, Copy, PartialEq)]
pub(in crate::plan) enum Presence {
    There,
    /// Its group has left it out of every listing for a while.
    Unlisted,
    Ending,
    Ended,
}

/// A new worker, with why it came.
pub(in crate::plan) struct Arrival {
    pub worker: Worker,
    pub cause: Cause,
    /// Deletes a status that is of an earlier life, and must not be read.
    pub forget: Option<Write>,
}

/// Long enough that no stale listing can make a new worker of a machine that is gone.
pub(in crate::plan) const TOMBSTONE: Duration = MINUTE.saturating_mul(5);

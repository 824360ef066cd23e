//! A cluster pool's record on its way to being changed.

use crate::basics::time::Time;
use crate::model::cluster::{AllocationEnd, ClusterState};
use crate::model::decision::{Action, Decision};
use crate::model::reason::Cause;
use crate::plan::change::Change;
use crate::table::key::Key;
use crate::table::record::Record;
use crate::table::{Expected, Versioned, Write};

/// With the record and the orders, they must fit one transaction.
pub(super) const MOST_DECISIONS: usize = 40;

pub(super) struct ClusterEdit<'a> {
    before: Option<&'a Versioned<ClusterState>>,
    pub state: ClusterState,
    decisions: Vec<Decision>,
    pub now: Time,
}

impl<'a> ClusterEdit<'a> {
    pub fn of(before: &'a Versioned<ClusterState>, now: Time) -> ClusterEdit<'a> {
        ClusterEdit { before: Some(before), ..ClusterEdit::new(before.value.clone(), now) }
    }

    pub fn new(state: ClusterState, now: Time) -> ClusterEdit<'a> {
        ClusterEdit { before: None, state, decisions: Vec::new(), now }
    }

    /// What is left is for the next transaction.
    pub fn is_full(&self) -> bool {
        self.decisions.len() >= MOST_DECISIONS
    }

    /// About one allocation, or else with how many the pool is left wanting.
    pub fn decide(&mut self, action: Action, allocation: Option<&str>, cause: Cause) {
        let wanted = self.state.allocations.iter().filter(|allocation| allocation.end.is_none()).count() as u32;
        self.decisions.push(Decision {
            at: self.now,
            pool: self.state.pool.clone(),
            action,
            worker: allocation.map(str::to_owned),
            desired: matches!(action, Action::ScaleOut | Action::ScaleIn).then_some(wanted),
            reason: cause.into(),
        });
    }

    /// Has the job at `index` cancelled. It must have no worker.
    pub fn withdraw(&mut self, index: usize, cause: Cause) {
        let allocation = &mut self.state.allocations[index];
        allocation.end = Some(AllocationEnd { cancel_at: None, reason: cause.clone().into() });
        let name = allocation.name.clone();
        self.decide(Action::ScaleIn, Some(&name), cause);
    }

    /// `None` if nothing changed. The orders change only together with the record.
    pub fn finish(self) -> Option<Change> {
        let before = self.before.map(|before| &before.value);
        if before == Some(&self.state) {
            return None;
        }
        let (pool, orders) = (self.state.pool.clone(), self.state.orders());
        let expect = Expected::read(self.before.map(|before| before.version));
        let mut change = Change::of(Write::put(Key::cluster(&pool), Record::Cluster(self.state)).expecting(expect));
        if before.is_none_or(|before| before.orders() != orders) {
            change.writes.push(Write::put(Key::allocator_orders(&pool), Record::AllocatorOrders(orders)));
        }
        change.writes.extend(self.decisions.into_iter().map(Decision::into_write));
        Some(change)
    }
}

//! Which pools could run a trial, judged from the config and EC2's facts alone, so that it works at zero machines.

use crate::basics::needs::{Needs, Resources, Unmet};
use crate::basics::units::Cpus;
use crate::config::{Asked, Pool, PoolKind};
use crate::model::reason::Shortfall;
use crate::plan::wait::Block;
use crate::table::snapshot::Snapshot;

pub(super) enum Fit<'a> {
    Yes,
    /// It cannot be said yet.
    Unknown(Block),
    /// With the type that falls short.
    No(Unmet<'a>, &'a str),
}

/// AWS picks among a pool's types, so the pool fits only if all of them do.
pub(super) fn cloud<'a>(snapshot: &Snapshot, pool: &'a Pool, needs: &'a Needs) -> Fit<'a> {
    let mut fit = Fit::Yes;
    for name in &pool.instance_types {
        match instance_type(snapshot, name, pool, needs) {
            Fit::Yes => {}
            unknown @ Fit::Unknown(_) => fit = unknown,
            no @ Fit::No(..) => return no,
        }
    }
    fit
}

pub(super) fn fits_a_cloud_pool(snapshot: &Snapshot, needs: &Needs) -> bool {
    snapshot
        .config
        .pools
        .values()
        .any(|pool| pool.kind().has_group() && matches!(cloud(snapshot, pool, needs), Fit::Yes))
}

pub(super) fn instance_type<'a>(snapshot: &Snapshot, name: &'a str, pool: &Pool, needs: &'a Needs) -> Fit<'a> {
    if let Some(unmet) = needs.unmet_by_name(Some(name), &pool.labels) {
        return Fit::No(unmet, name);
    }
    match snapshot.types.get(name).map(|facts| facts.hardware.as_ref()) {
        Some(Some(hardware)) => needs.unmet_by_hardware(hardware).map_or(Fit::Yes, |unmet| Fit::No(unmet, name)),
        _ if !needs.asks_for_hardware() => Fit::Yes,
        Some(None) => Fit::Unknown(Block::NotOffered(name.to_owned())),
        None => Fit::Unknown(Block::FactsPending(name.to_owned())),
    }
}

/// Any machine may join a base pool and bring its own labels. Only an instance type rules the pool out.
pub(super) fn base(needs: &Needs) -> Option<Unmet<'_>> {
    needs.instance_type.as_deref().map(Unmet::InstanceType)
}

/// By the pool's labels and `submit_args`. What those leave to the cluster is known only from an allocation.
pub(super) fn cluster<'a>(pool: &Pool, needs: &'a Needs) -> Option<Unmet<'a>> {
    needs.unmet_by_name(None, &pool.labels).or_else(|| needs.asks_for_hardware().then(|| pool.asked()?.unmet(needs))?)
}

/// What a new worker of the pool has at least.
pub(super) fn least(snapshot: &Snapshot, name: &str, pool: &Pool) -> Resources {
    if let Some(Asked { cpus, memory, gpus }) = pool.asked() {
        let (cpus, gpus) = (Cpus::whole(cpus.unwrap_or(0).into()), gpus.unwrap_or(0));
        let sample = snapshot.cluster(name).and_then(|state| state.sample.as_ref());
        return sample
            .map_or(Resources { cpus, memory: memory.unwrap_or_default(), gpus }, |it| it.hardware.resources());
    }
    let each = pool.instance_types.iter().map(|name| snapshot.facts(name).map(|facts| facts.resources()));
    each.map(Option::unwrap_or_default).reduce(Resources::least).unwrap_or_default()
}

/// Names, for each pool, the need that it does not meet.
pub(super) fn why_none(snapshot: &Snapshot, needs: &Needs, dedicated: bool) -> Vec<Shortfall> {
    let shortfalls = snapshot.config.pools_by_preference().filter_map(|(name, settings)| {
        let pool = name.to_owned();
        match settings.kind() {
            PoolKind::Base if dedicated => Some(Shortfall::BaseIsShared { pool }),
            PoolKind::Base => base(needs).map(|unmet| Shortfall::BaseLacks { pool, need: unmet.to_string() }),
            PoolKind::Cluster if dedicated => Some(Shortfall::ClusterIsShared { pool }),
            PoolKind::Cluster => {
                cluster(settings, needs).map(|unmet| Shortfall::ClusterLacks { pool, need: unmet.to_string() })
            }
            PoolKind::Ec2 => {
                let Fit::No(unmet, lacking) = cloud(snapshot, settings, needs) else { return None };
                let fits = |name: &&String| matches!(instance_type(snapshot, name, settings, needs), Fit::Yes);
                let fitting = settings.instance_types.iter().find(fits).cloned();
                Some(Shortfall::TypeLacks { pool, instance_type: lacking.to_owned(), need: unmet.to_string(), fitting })
            }
        }
    });
    shortfalls.take(8).collect()
}

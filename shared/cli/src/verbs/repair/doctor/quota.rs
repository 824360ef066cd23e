//! EC2's vCPU quotas, against what the pools may ask for. Each covers some families, on demand or as spot.

use std::collections::BTreeMap;

use spillway_engine::table::snapshot::Snapshot;

use super::evidence::Evidence;
use super::finding::Finding;

/// A family's letters, AWS's name for it, and the codes of its on-demand and its spot quota.
const FAMILIES: [(&[&str], &str, &str, &str); 8] = [
    (&["g", "gr", "vt"], "G and VT", "L-DB2E81BA", "L-3819A6DF"),
    (&["p"], "P", "L-417A185B", "L-7212CCBC"),
    (&["inf"], "Inf", "L-1945791B", "L-B5D1601B"),
    (&["trn"], "Trn", "L-2C3B7624", "L-6B0D517C"),
    (&["dl"], "DL", "L-6E869C2A", "L-85EED4F7"),
    (&["f"], "F", "L-74FC7D96", "L-88CF9481"),
    (&["x"], "X", "L-7295265B", "L-E3A00192"),
    (&["a", "c", "d", "h", "i", "im", "is", "m", "r", "t", "z"], "standard", "L-1216C47A", "L-34B43A08"),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Quota {
    pub code: &'static str,
    family: &'static str,
    spot: bool,
}

/// By pool: the vCPUs of its largest type under one quota, and how many machines it may have.
type Demand<'a> = BTreeMap<&'a str, (u32, u32)>;

fn quota_of(instance_type: &str, spot: bool) -> Option<Quota> {
    let letters = instance_type.split(|c: char| !c.is_ascii_alphabetic()).next()?;
    let &(_, family, on_demand, as_spot) = FAMILIES.iter().find(|(known, ..)| known.contains(&letters))?;
    Some(Quota { code: if spot { as_spot } else { on_demand }, family, spot })
}

pub(super) fn demands(snapshot: &Snapshot) -> BTreeMap<Quota, Demand<'_>> {
    let mut demands: BTreeMap<Quota, Demand> = BTreeMap::new();
    for (name, pool) in &snapshot.config.pools {
        let machines = pool.max_workers.unwrap_or(0);
        for instance_type in pool.instance_types.iter().filter(|_| machines > 0) {
            let Some(quota) = quota_of(instance_type, pool.spot) else { continue };
            // Until EC2 has told its size, a machine is known only to need some.
            let vcpus = snapshot.facts(instance_type).map_or(1, |facts| facts.cpus);
            let (largest, _) = demands.entry(quota).or_default().entry(name).or_insert((0, machines));
            *largest = vcpus.max(*largest);
        }
    }
    demands
}

/// With a cap over all pools, the largest machines fill it first.
fn peak(demand: &Demand, cap: Option<u32>) -> u64 {
    let mut pools: Vec<(u32, u32)> = demand.values().copied().collect();
    pools.sort_unstable();
    let (mut room, mut total) = (cap.unwrap_or(u32::MAX), 0);
    for (vcpus, machines) in pools.into_iter().rev() {
        total += u64::from(vcpus) * u64::from(machines.min(room));
        room = room.saturating_sub(machines);
    }
    total
}

pub(super) fn judge(evidence: &Evidence) -> Vec<Finding> {
    let finding = |(Quota { code, family, spot }, demand): (Quota, Demand)| {
        let name = format!("the {} quota for {family} instances ({code})", if spot { "spot" } else { "on-demand" });
        let allowed = match evidence.quotas.get(code)? {
            Ok(allowed) => *allowed as u64,
            Err(cause) => return Some(Finding::unknown("quota", &name, cause)),
        };
        let needed = peak(&demand, evidence.snapshot.config.max_workers);
        let pools = demand.keys().copied().collect::<Vec<_>>().join(", ");
        let finding = match allowed {
            _ if allowed >= needed => return None,
            0 => format!("{name} is 0, so no machine of pool {pools} can start"),
            _ => format!("{name} is {allowed} vCPUs, and max_workers of pool {pools} comes to {needed}"),
        };
        let ask = format!("--service-code ec2 --quota-code {code} --desired-value {needed}");
        let otherwise = if allowed > 0 { ", or lower max_workers" } else { "" };
        Some(Finding::problem(
            "quota",
            finding,
            format!("run `aws service-quotas request-service-quota-increase {ask}`{otherwise}"),
        ))
    };
    demands(&evidence.snapshot).into_iter().filter_map(finding).collect()
}

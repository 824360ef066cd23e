//! Each pool's Auto Scaling group: whether it is there, and whether the scaler alone steers it.

use spillway_engine::config::Pool;
use spillway_fleet::Inspection;

use super::evidence::Evidence;
use super::finding::Finding;

/// Whatever made an adopted group undoes, at its next run, all that its own description of the group lacks.
const KEEP_TAGS: &str = "If Terraform or CloudFormation manages the group, put both tags in its definition too";
const KEEP_PROTECTION: &str = "If Terraform manages the group, set protect_from_scale_in = true there too";

pub(super) fn judge(evidence: &Evidence) -> Vec<Finding> {
    let inspections = match &evidence.groups {
        Ok(inspections) => inspections,
        Err(cause) => return vec![Finding::unknown("groups", "the Auto Scaling groups", cause)],
    };
    let mut findings = Vec::new();
    for (name, pool) in evidence.snapshot.config.pools.iter().filter(|(_, pool)| pool.kind().has_group()) {
        let mut own: Vec<_> = inspections.iter().filter(|inspection| inspection.group.pool == *name).collect();
        match pool.group.as_ref().and_then(|group| Some((group, evidence.untagged.get(group)?))) {
            Some((group, Ok(Some(inspection)))) => {
                let finding = format!(
                    "the group {group} lacks the tags spillway:deployment and spillway:pool that make it pool {name}, \
                     so the scaler can neither start nor end its machines"
                );
                findings.push(Finding::problem("groups", finding, format!("run `spillway deploy`. {KEEP_TAGS}")));
                own.push(inspection);
            }
            Some((group, Ok(None))) => {
                let finding = format!("pool {name} adopts the group {group}, and this region has none of that name");
                findings.push(Finding::problem("groups", finding, "give its present name, and run `spillway deploy`"));
            }
            Some((group, Err(cause))) => {
                findings.push(Finding::unknown("groups", &format!("the group {group}"), cause))
            }
            None if own.is_empty() => {
                let finding = format!("pool {name} has no Auto Scaling group");
                findings.push(Finding::problem("groups", finding, "run `spillway deploy`"));
            }
            None => {
                let bare = own.iter().filter(|inspection| !inspection.tags_machines);
                findings.extend(bare.map(|inspection| untagged_machines(&inspection.group.name)));
            }
        }
        findings.extend(own.into_iter().flat_map(|inspection| group(name, pool, inspection)));
    }
    findings
}

fn untagged_machines(group: &str) -> Finding {
    let finding = format!("the group {group} does not pass its tags to its machines, so no console output can be read");
    Finding::warning("groups", finding, "have the tag spillway:deployment propagate at launch")
}

fn group(name: &str, pool: &Pool, inspection: &Inspection) -> Vec<Finding> {
    let group = &inspection.group;
    let aws = |verb: &str, rest: &str| {
        format!("run `aws autoscaling {verb} --auto-scaling-group-name {} {rest}`", group.name)
    };
    let mut findings = Vec::new();
    let mut problem = |what: &str, mend: &str| {
        findings.push(Finding::problem("groups", format!("the group {} of pool {name} {what}", group.name), mend));
    };
    if !inspection.launches_protected {
        let mend = aws("update-auto-scaling-group", "--new-instances-protected-from-scale-in");
        let mend = if pool.group.is_some() { format!("{mend}. {KEEP_PROTECTION}") } else { mend };
        problem("does not launch its machines protected from scale-in", &mend);
    }
    for policy in &inspection.scaling_policies {
        let what = format!("has the scaling policy {policy}, which fights the scaler over the desired capacity");
        problem(&what, &aws("delete-policy", &format!("--policy-name {policy}")));
    }
    for action in &inspection.scheduled_actions {
        let mend = aws("delete-scheduled-action", &format!("--scheduled-action-name {action}"));
        problem(
            &format!("has the scheduled action {action}"),
            &format!("give the pool a schedule instead, and {mend}"),
        );
    }
    if inspection.ecs_managed {
        let what = "belongs to an ECS capacity provider, whose managed protection takes protection off busy machines";
        problem(what, "delete the capacity provider, and the group's AmazonECSManaged tag");
    }
    if inspection.weighted {
        problem("counts its capacity in weights, vCPUs or memory", "take the weights off, so that it counts machines");
    }
    for process in ["Launch", "Terminate"] {
        if group.suspension(process).is_some_and(|suspension| !suspension.by_aws) {
            let mend = aws("resume-processes", &format!("--scaling-processes {process}"));
            problem(&format!("has its {process} process suspended"), &mend);
        }
    }
    if let Some(wanted) = pool.max_workers.filter(|wanted| *wanted > group.max) {
        let raise = aws("update-auto-scaling-group", &format!("--max-size {wanted}"));
        let mend = if pool.group.is_some() { &raise } else { "run `spillway deploy`" };
        problem(&format!("has a maximum size of {}, below max_workers = {wanted}", group.max), mend);
    }
    if group.min > pool.min_workers {
        let finding =
            format!("the group {} has a minimum size of {}, so those machines never go", group.name, group.min);
        findings.push(Finding::warning("groups", finding, aws("update-auto-scaling-group", "--min-size 0")));
    }
    findings
}

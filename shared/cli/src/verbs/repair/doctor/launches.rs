//! Whether a pool's machines can start at all: its types against its zones, its disk against its image, and the disk's
//! key. Only `lifecycle` may call EC2, so the facts come from there.

use std::collections::BTreeSet;

use serde_json::json;
use spillway_control::lifecycle::survey::{Disk, Image, Questions, Survey, Template, is_aws_own_key};
use spillway_engine::config::Pool;
use spillway_engine::plan::ec2::refusal;
use spillway_engine::table::snapshot::Snapshot;
use spillway_fleet::Inspection;

use super::evidence::{Answer, Evidence};
use super::finding::Finding;
use crate::support::deployment::Deployment;
use crate::support::programs::Architecture;

const CHECK: &str = "launches";
const KEY_OPERATIONS: &str = "Encrypt Decrypt ReEncryptFrom ReEncryptTo GenerateDataKey \
    GenerateDataKeyWithoutPlaintext DescribeKey CreateGrant";

/// A cloud pool, and its group if it has one.
struct Site<'a> {
    name: &'a str,
    pool: &'a Pool,
    inspection: Option<&'a Inspection>,
}

fn sites<'a>(snapshot: &'a Snapshot, groups: &'a Answer<Vec<Inspection>>) -> Vec<Site<'a>> {
    let cloud = snapshot.config.pools.iter().filter(|(_, pool)| pool.kind().has_group());
    let group_of = |name: &str| groups.iter().flatten().find(|inspection| inspection.group.pool == name);
    cloud.map(|(name, pool)| Site { name, pool, inspection: group_of(name) }).collect()
}

/// `None` where there is no cloud pool to ask about.
pub(super) async fn gather(
    deployment: &Deployment,
    snapshot: &Snapshot,
    groups: &Answer<Vec<Inspection>>,
) -> Option<Answer<Survey>> {
    let sites = Some(sites(snapshot, groups)).filter(|sites| !sites.is_empty())?;
    let template = |it: &Inspection| Some((it.group.name.clone(), it.launch_template.clone()?));
    let questions = Questions {
        instance_types: sites.iter().flat_map(|site| &site.pool.instance_types).cloned().collect(),
        subnets: sites.iter().flat_map(Site::subnets).cloned().collect(),
        templates: sites.iter().filter_map(|site| template(site.inspection?)).collect(),
    };
    let answer = deployment.ask("lifecycle", &json!({"survey": questions}).to_string()).await;
    Some(answer.map_err(|error| error.to_string()).and_then(|answer| read_answer(&answer)))
}

pub(super) fn read_answer(answer: &[u8]) -> Answer<Survey> {
    let survey: Option<Survey> = serde_json::from_slice(answer).map_err(|error| error.to_string())?;
    survey.ok_or_else(|| "the function lifecycle is of an older release; `spillway deploy` updates it".to_owned())
}

pub(super) fn judge(evidence: &Evidence) -> Vec<Finding> {
    let survey = match &evidence.survey {
        None => return Vec::new(),
        Some(Ok(survey)) => survey,
        Some(Err(cause)) => return vec![Finding::unknown(CHECK, "EC2's zones, images and keys", cause)],
    };
    let mut findings = Vec::new();
    for site in sites(&evidence.snapshot, &evidence.groups) {
        let template = match site.inspection.and_then(|inspection| survey.templates.get(&inspection.group.name)) {
            Some(Err(cause)) => {
                findings.push(Finding::unknown(CHECK, &format!("the launch template of pool {}", site.name), cause));
                None
            }
            template => template.and_then(|template| template.as_ref().ok()),
        };
        findings.extend(site.zones(survey));
        findings.extend(template.into_iter().flat_map(|template| site.image(template)));
        findings.extend(site.key(survey, template, &evidence.snapshot));
    }
    // A refusal is the same for every pool.
    let mut said = BTreeSet::new();
    findings.retain(|finding| said.insert(finding.finding.clone()));
    findings
}

impl Site<'_> {
    fn is_adopted(&self) -> bool {
        self.pool.group.is_some()
    }

    fn subnets(&self) -> &[String] {
        match self.inspection {
            Some(inspection) if self.is_adopted() || self.pool.subnets.is_empty() => &inspection.subnets,
            _ => &self.pool.subnets,
        }
    }

    /// The config's key for a group of ours, and the same change in words for somebody else's.
    fn mend(&self, in_config: &str, in_group: &str) -> String {
        match &self.pool.group {
            Some(group) => format!("{in_group} of the group {group}"),
            None => format!("{in_config} in [pools.{}], and run `spillway deploy`", self.name),
        }
    }

    fn zones(&self, survey: &Survey) -> Vec<Finding> {
        let (offers, known) = match (&survey.zones, &survey.subnets) {
            (Ok(offers), Ok(known)) => (offers, known),
            (Err(cause), _) => return vec![Finding::unknown(CHECK, "the zones of the instance types", cause)],
            (_, Err(cause)) => return vec![Finding::unknown(CHECK, "the subnets", cause)],
        };
        let (name, mut findings) = (self.name, Vec::new());
        let other_subnets =
            |which: &str| self.mend(&format!("put {which} into `subnets`"), &format!("make {which} those"));
        let subnets: Vec<_> = self.subnets().iter().filter_map(|id| Some((id, known.get(id)?))).collect();
        for id in self.subnets().iter().filter(|id| !known.contains_key(*id)) {
            let finding = format!("pool {name} uses {id}, which this region does not have");
            findings.push(Finding::problem(CHECK, finding, other_subnets("only subnets of this region")));
        }
        if !subnets.is_empty() && subnets.iter().all(|(_, subnet)| subnet.free_addresses == 0) {
            let finding = format!("no subnet of pool {name} has a free address");
            findings.push(Finding::problem(CHECK, finding, other_subnets("larger subnets")));
        }

        let zones: BTreeSet<&String> = match self.inspection.filter(|_| self.subnets().is_empty()) {
            Some(inspection) => inspection.zones.iter().collect(),
            None => subnets.iter().map(|(_, subnet)| &subnet.zone).collect(),
        };
        for instance_type in &self.pool.instance_types {
            let Some(offered) = offers.get(instance_type) else {
                let finding = format!("this region has no {instance_type}, which pool {name} lists");
                findings.push(Finding::problem(CHECK, finding, "list another type, or deploy in another region"));
                continue;
            };
            let mend = other_subnets(&format!("subnets in {}", list(offered)));
            if !zones.is_empty() && zones.iter().all(|zone| !offered.contains(*zone)) {
                let finding = format!("no zone of pool {name} ({}) has {instance_type}", list(zones.iter().copied()));
                findings.push(Finding::problem(CHECK, finding, mend));
                continue;
            }
            for (id, subnet) in subnets.iter().filter(|(_, subnet)| !offered.contains(&subnet.zone)) {
                let finding = format!(
                    "{id} of pool {name} is in {}, which has no {instance_type}, so launches there fail and come late",
                    subnet.zone
                );
                findings.push(Finding::warning(CHECK, finding, &mend));
            }
        }
        findings
    }

    fn image(&self, template: &Template) -> Vec<Finding> {
        let (name, Some(id)) = (self.name, &template.image_id) else { return Vec::new() };
        let other_image = self.mend("name another image as `ami`", "put another image in the launch template");
        let Some(Image { state, architecture, root }) = &template.image else {
            let finding =
                format!("the image {id} of pool {name} does not exist here, or is not shared with this account");
            return vec![Finding::problem(CHECK, finding, other_image)];
        };
        let mut findings = Vec::new();
        if state != "available" {
            findings.push(Finding::problem(CHECK, format!("the image {id} of pool {name} is {state}"), &other_image));
        }
        if let Some(built_for) = architecture {
            let mut types = self.pool.instance_types.iter();
            if let Some(other) = types.find(|name| Architecture::of_instance_type(name).to_string() != *built_for) {
                let finding = format!("the image {id} of pool {name} is for {built_for}, and {other} is not");
                findings.push(Finding::problem(CHECK, finding, &other_image));
            }
        }
        let disk = root_disk(template);
        if let Some(other) = template.disks.first().filter(|_| disk.is_none() && !self.is_adopted()) {
            let finding =
                format!("pool {name} sizes and encrypts {}, but its image starts from {}", other.device, root.device);
            findings.push(Finding::problem(
                CHECK,
                finding,
                self.mend(&format!("set root_device = {:?}", root.device), ""),
            ));
        }
        let configured = self.pool.disk_size.filter(|_| !self.is_adopted()).map(|size| size.mib.div_ceil(1024));
        if let (Some(size), Some(needed)) = (configured.or(disk.and_then(|disk| disk.gib)), root.gib)
            && size < needed
        {
            let finding = format!("the disk of pool {name} has {size} GiB, and its image {id} needs {needed}");
            let mend = self.mend(
                &format!("set disk_size to more than \"{needed}GiB\""),
                "enlarge the root volume in the launch template",
            );
            findings.push(Finding::problem(CHECK, finding, mend));
        }
        findings
    }

    /// A key's policy cannot be judged from here. A machine that became a worker proves it right, and a launch that
    /// blames it proves it wrong.
    fn key(&self, survey: &Survey, template: Option<&Template>, snapshot: &Snapshot) -> Option<Finding> {
        let state = self.inspection.and_then(|it| snapshot.group_states.get(&it.group.name)).map(|it| &it.value);
        let is_blamed = state.and_then(|it| it.backoff.as_ref()).is_some_and(|it| refusal::blames_disk_key(&it.cause));
        if !is_blamed && state.is_some_and(|state| state.boot_time.is_some()) {
            return None;
        }
        let (disk, image) = (template.and_then(root_disk), template.and_then(|template| template.image.as_ref()));
        let is_encrypted =
            !self.is_adopted() || disk.is_some_and(|disk| disk.encrypted) || survey.encrypts_by_default != Ok(false);
        let own = self.pool.disk_key.as_ref().or(disk.and_then(|disk| disk.key.as_ref()));
        let (key, whose) = match (own, image.and_then(|image| image.root.key.as_ref()), &survey.default_disk_key) {
            (Some(key), ..) => (key, "its own key"),
            (None, Some(key), _) => (key, "its image's key"),
            (None, None, Ok(key)) => (key.as_ref().filter(|_| is_encrypted)?, "the account's default EBS key"),
            (None, None, Err(cause)) => return Some(Finding::unknown(CHECK, "the default EBS key", cause)),
        };
        if is_aws_own_key(key) {
            return None;
        }
        let account = self.inspection.and_then(|it| it.group.arn.split(':').nth(4)).unwrap_or("ACCOUNT");
        let usual = format!(
            "arn:aws:iam::{account}:role/aws-service-role/autoscaling.amazonaws.com/AWSServiceRoleForAutoScaling"
        );
        let role = self.inspection.and_then(|inspection| inspection.role.clone()).unwrap_or(usual);
        // A grant takes no alias.
        let key_id = match key.contains("alias/") {
            true => format!("\"$(aws kms describe-key --key-id {key} --query KeyMetadata.Arn --output text)\""),
            false => key.clone(),
        };
        let otherwise =
            self.mend("set disk_key = \"alias/aws/ebs\"", "name the key alias/aws/ebs in the launch template");
        let mend = format!(
            "run `aws kms create-grant --key-id {key_id} --grantee-principal {role} --operations {KEY_OPERATIONS}`, \
             or {otherwise}"
        );
        let finding = format!("pool {} encrypts its disks with {whose}, {key}", self.name);
        Some(match is_blamed {
            true => Finding::problem(CHECK, format!("{finding}, which is disabled or closed to Auto Scaling"), mend),
            false => {
                Finding::warning(CHECK, format!("{finding}; no machine starts unless Auto Scaling may use it"), mend)
            }
        })
    }
}

fn root_disk(template: &Template) -> Option<&Disk> {
    let root = &template.image.as_ref()?.root;
    template.disks.iter().find(|disk| disk.device == root.device)
}

fn list<'a>(zones: impl IntoIterator<Item = &'a String>) -> String {
    Vec::from_iter(zones.into_iter().map(String::as_str)).join(", ")
}

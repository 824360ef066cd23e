//! Answers the doctor's questions. It only reads, and one refusal hides no other answer.

use std::collections::{BTreeMap, BTreeSet};

use aws_sdk_ec2::types::{self as aws, LocationType};
use spillway_control::cloud::{CloudError, Machines};
use spillway_control::lifecycle::survey::{Disk, Image, Questions, Subnet, Survey, Template};

use crate::ec2::{Ec2, MAX_FILTER_VALUES, failed, filter};

impl Ec2 {
    pub async fn survey(&self, questions: &Questions) -> Survey {
        let said = |error: CloudError| error.0;
        let templates = questions
            .templates
            .iter()
            .map(async |(group, (id, version))| (group.clone(), self.template(id, version).await.map_err(said)));
        let (zones, subnets, templates, default_disk_key, by_default) = futures::join!(
            self.zones(&questions.instance_types),
            self.subnets(&questions.subnets),
            futures::future::join_all(templates),
            self.default_disk_key(),
            self.0.get_ebs_encryption_by_default().send(),
        );
        Survey {
            zones: zones.map_err(said),
            subnets: subnets.map_err(said),
            templates: templates.into_iter().collect(),
            default_disk_key: default_disk_key.map_err(said),
            encrypts_by_default: (by_default.map(|answer| answer.ebs_encryption_by_default == Some(true)))
                .map_err(|error| failed(error).0),
        }
    }

    async fn zones(&self, types: &BTreeSet<String>) -> Result<BTreeMap<String, BTreeSet<String>>, CloudError> {
        let mut zones: BTreeMap<String, BTreeSet<String>> = BTreeMap::new();
        for types in Vec::from_iter(types.iter().cloned()).chunks(MAX_FILTER_VALUES) {
            let request = self.0.describe_instance_type_offerings().location_type(LocationType::AvailabilityZone);
            let mut pages = request.filters(filter("instance-type", types)).into_paginator().items().send();
            while let Some(offering) = pages.try_next().await.map_err(failed)? {
                if let Some(name) = offering.instance_type {
                    zones.entry(name.as_str().to_owned()).or_default().extend(offering.location);
                }
            }
        }
        Ok(zones)
    }

    async fn subnets(&self, ids: &BTreeSet<String>) -> Result<BTreeMap<String, Subnet>, CloudError> {
        let mut subnets = BTreeMap::new();
        for ids in Vec::from_iter(ids.iter().cloned()).chunks(MAX_FILTER_VALUES) {
            let mut pages = self.0.describe_subnets().filters(filter("subnet-id", ids)).into_paginator().items().send();
            while let Some(subnet) = pages.try_next().await.map_err(failed)? {
                let free_addresses = subnet.available_ip_address_count.unwrap_or(0).try_into().unwrap_or(0);
                let zone = subnet.availability_zone.unwrap_or_default();
                subnets.extend(subnet.subnet_id.map(|id| (id, Subnet { zone, free_addresses })));
            }
        }
        Ok(subnets)
    }

    async fn template(&self, id: &str, version: &str) -> Result<Template, CloudError> {
        let request = self.0.describe_launch_template_versions().launch_template_id(id).versions(version);
        let versions = request.send().await.map_err(failed)?.launch_template_versions.unwrap_or_default();
        let data = versions.into_iter().find_map(|version| version.launch_template_data);
        let data = data.ok_or_else(|| CloudError(format!("EC2 shows no version {version} of {id}")))?;
        let disk = |mapping: &aws::LaunchTemplateBlockDeviceMapping| {
            let ebs = mapping.ebs()?;
            Some(Disk {
                device: mapping.device_name()?.to_owned(),
                gib: ebs.volume_size.and_then(|size| size.try_into().ok()),
                encrypted: ebs.encrypted == Some(true),
                key: ebs.kms_key_id.clone(),
            })
        };
        let disks = data.block_device_mappings().iter().filter_map(disk).collect();
        // `resolve:ssm:…` is looked up at each launch, which would take a right to read that parameter.
        let image_id = data.image_id.filter(|id| id.starts_with("ami-"));
        let image = match &image_id {
            Some(id) => self.image(id).await?,
            None => None,
        };
        Ok(Template { image_id, image, disks })
    }

    async fn image(&self, id: &str) -> Result<Option<Image>, CloudError> {
        // A deprecated image still launches.
        let request = self.0.describe_images().filters(filter("image-id", &[id.to_owned()])).include_deprecated(true);
        let Some(image) = request.send().await.map_err(failed)?.images.unwrap_or_default().pop() else {
            return Ok(None);
        };
        let mut mappings = image.block_device_mappings().iter();
        let ebs = mappings.find(|mapping| mapping.device_name == image.root_device_name).and_then(|root| root.ebs());
        Ok(Some(Image {
            state: image.state().map_or("", |state| state.as_str()).to_owned(),
            architecture: image.architecture().map(|architecture| architecture.as_str().to_owned()),
            root: Disk {
                device: image.root_device_name().unwrap_or_default().to_owned(),
                gib: ebs.and_then(|ebs| ebs.volume_size?.try_into().ok()),
                encrypted: ebs.is_some_and(|ebs| ebs.encrypted == Some(true)),
                key: ebs.and_then(|ebs| ebs.kms_key_id.clone()),
            },
        }))
    }
}

//! Why launches fail, in AWS's words as its guide and its users give them. The tests and the simulator draw on these.
//! Where the guide has a placeholder, an id or a zone stands in for it.

use super::refusal::Verdict::{self, Lasting, OfOneZone, Passing};

#[derive(Clone, Copy, Debug)]
pub struct Wording {
    pub verdict: Verdict,
    pub message: &'static str,
    pub source: &'static str,
}

pub const NO_SPOT_CAPACITY: &str = "Could not launch Spot Instances. InsufficientInstanceCapacity - There is no Spot capacity available that \
    matches your request. Launching EC2 instance failed.";
pub const TYPE_NOT_IN_ZONE: &str = "Could not launch Spot Instances. InvalidFleetConfiguration - Your requested instance type (p3.8xlarge) is \
    not supported in your requested Availability Zone (us-east-2c). Launching EC2 instance failed.";
pub const NO_SUCH_IMAGE: &str = "The AMI ID ami-0123456789abcdef0 does not exist. Launching EC2 instance failed.";
pub const UNUSABLE_KEY: &str = "Instance became unhealthy while waiting for instance to be in InService state. Termination Reason: \
    Client.InvalidKMSKey.InvalidState: The KMS key provided is in an incorrect state";

const LAUNCH_GUIDE: &str = "https://github.com/awsdocs/amazon-ec2-auto-scaling-user-guide/blob/\
    3a8910cb0b8e15c94fe7f264f440dda7d33f22c7/doc_source/ts-as-instancelaunchfailure.md";
const IMAGE_GUIDE: &str = "https://github.com/awsdocs/amazon-ec2-auto-scaling-user-guide/blob/\
    541df1b43d7aaaf7b494405967d8b6dae9cac76d/doc_source/ts-as-ami.md";

pub const WORDINGS: &[Wording] = &[
    Wording {
        verdict: OfOneZone,
        message: NO_SPOT_CAPACITY,
        source: "https://github.com/cortexlabs/cortex/issues/1258",
    },
    Wording {
        verdict: OfOneZone,
        message: TYPE_NOT_IN_ZONE,
        source: "https://github.com/mludvig/aws-ethereum-miner/issues/23",
    },
    Wording {
        verdict: OfOneZone,
        message: "InvalidFleetConfiguration - Your requested instance type (c5.large) is not supported in your \
            requested Availability Zone (us-east-1e).",
        source: "https://github.com/compiler-explorer/infra/issues/601",
    },
    Wording {
        verdict: OfOneZone,
        message: "Could not launch On-Demand Instances. Unsupported - Your requested instance type (p3.2xlarge) is \
            not supported in your requested Availability Zone (eu-central-1c). Please retry your request by \
            not specifying an Availability Zone or choosing eu-central-1a, eu-central-1b. Launching EC2 \
            instance failed.",
        source: "https://github.com/dspace-group/dspace-reference-architecture-aws/issues/100",
    },
    Wording {
        verdict: OfOneZone,
        message: "Could not launch Spot Instances. UnfulfillableCapacity - Unable to fulfill capacity due to your \
            request configuration. Please adjust your request and try again. Launching EC2 instance failed.",
        source: "https://github.com/buildkite/elastic-ci-stack-for-aws/issues/851",
    },
    Wording {
        verdict: OfOneZone,
        message: "We currently do not have sufficient g4dn.8xlarge capacity in the Availability Zone you requested \
            (us-east-1a). Our system will be working on provisioning additional capacity. You can currently \
            get g4dn.8xlarge capacity by not specifying an Availability Zone in your request or choosing \
            us-east-1b, us-east-1c, us-east-1d, us-east-1f.",
        source: "https://github.com/ITISFoundation/osparc-simcore/issues/3629",
    },
    Wording {
        verdict: OfOneZone,
        message: "We currently do not have sufficient c7i.8xlarge capacity in zones with support for 'gp3' volumes. \
            Our system will be working on provisioning additional capacity.",
        source: "https://github.com/fedora-copr/copr/issues/3279",
    },
    Wording {
        verdict: OfOneZone,
        message: "There are not enough free addresses in subnet 'subnet-66d3dd2c' to satisfy the requested number of \
            instances. Launching EC2 instance failed.",
        source: "https://github.com/PrairieLearn/PrairieLearn/issues/3271",
    },
    Wording {
        verdict: OfOneZone,
        message: "The requested Availability Zone is no longer supported. Please retry your request by not \
            specifying an Availability Zone or choosing us-east-1b. Launching EC2 instance failed.",
        source: LAUNCH_GUIDE,
    },
    Wording {
        verdict: OfOneZone,
        message: "The requested configuration is currently not supported. Please check the documentation for \
            supported configurations.",
        source: "https://github.com/hashicorp/terraform-provider-aws/issues/9113",
    },
    Wording {
        verdict: Passing,
        message: "You have requested more vCPU capacity than your current vCPU limit of 32 allows for the instance \
            bucket that the specified instance type belongs to. Please visit \
            http://aws.amazon.com/contact-us/ec2-request to request an adjustment to this limit.",
        source: "https://github.com/scrapoxy/scrapoxy/issues/202",
    },
    Wording {
        verdict: Passing,
        message: "Max spot instance count exceeded. Launching EC2 instance failed.",
        source: "https://github.com/aws-deepracer-community/deepracer-on-the-spot/issues/55",
    },
    Wording {
        verdict: Passing,
        message: "Your account is currently being verified. Verification normally takes less than 2 hours.",
        source: "https://github.com/galaxyproject/cloudlaunch/issues/150",
    },
    Wording {
        verdict: Passing,
        message: "AMI ami-0123456789abcdef0 is pending, and cannot be run. Launching EC2 instance failed.",
        source: IMAGE_GUIDE,
    },
    Wording {
        verdict: Lasting,
        message: UNUSABLE_KEY,
        source: "https://github.com/hashicorp/terraform-provider-aws/issues/38633",
    },
    Wording {
        verdict: Lasting,
        message: "Instance became unhealthy while waiting for instance to be in InService state. Termination Reason: \
            Client.InternalError: Client error on launch",
        source: "https://github.com/terraform-aws-modules/terraform-aws-autoscaling/issues/109",
    },
    Wording {
        verdict: Lasting,
        message: "InvalidParameterCombination: The specified instance type is not eligible for Free Tier. For a list \
            of Free Tier instance types, run 'describe-instance-types' with the filter \
            'free-tier-eligible=true'.",
        source: "https://github.com/splunk/attack_range/issues/1302",
    },
    Wording {
        verdict: Lasting,
        message: "The specified image is not eligible for Free Tier. For a list of Free Tier images, run \
            'describe-images' with the filter 'free-tier-eligible=true'.",
        source: "https://github.com/bitnami/vms/issues/1838",
    },
    Wording {
        verdict: Lasting,
        message: "Volume of size 10GB is smaller than snapshot 'snap-005f73a322299153e', expect size >= 50GB",
        source: "https://github.com/openemr/openemr-devops/issues/30",
    },
    Wording { verdict: Lasting, message: NO_SUCH_IMAGE, source: IMAGE_GUIDE },
    Wording {
        verdict: Lasting,
        message: "The requested instance type's architecture (i386) does not match the architecture in the manifest \
            for ami-6622f00f (x86_64). Launching ec2 instance failed.",
        source: IMAGE_GUIDE,
    },
    Wording {
        verdict: Lasting,
        message: "The security group sg-0123456789abcdef0 does not exist. Launching EC2 instance failed.",
        source: LAUNCH_GUIDE,
    },
    Wording {
        verdict: Lasting,
        message: "Invalid device name upload. Launching EC2 instance failed.",
        source: LAUNCH_GUIDE,
    },
    Wording {
        verdict: Lasting,
        message: "EBS block device mappings not supported for instance-store AMIs.",
        source: LAUNCH_GUIDE,
    },
    Wording {
        verdict: Lasting,
        message: "Placement groups may not be used with instances of type 'm1.large'. Launching EC2 instance failed.",
        source: LAUNCH_GUIDE,
    },
    Wording {
        verdict: Lasting,
        message: "You are not subscribed to this service. Please see https://aws.amazon.com/.",
        source: LAUNCH_GUIDE,
    },
];

#[cfg(test)]
mod tests {
    use super::super::refusal::{advice, verdict};
    use super::*;

    #[test]
    fn each_of_aws_own_wordings_gets_its_verdict_however_it_is_wrapped() {
        for wording in WORDINGS {
            let described = format!("Launching a new EC2 instance.  Status Reason: {}", wording.message);
            for message in [wording.message, &described, &wording.message.to_uppercase()] {
                assert_eq!(verdict(message), wording.verdict, "{message}\nfrom {}", wording.source);
            }
        }
    }

    #[test]
    fn an_unknown_wording_may_pass_and_is_left_as_it_is() {
        let message = "Server.InternalError: Internal error on launch";
        assert_eq!((verdict(message), advice(message, None)), (Verdict::Passing, None));
    }

    #[test]
    fn advice_follows_aws_words_and_changes_no_verdict() {
        for (fragment, mend) in [
            ("InvalidKMSKey", "disk_key, alias/disks"),
            ("Client error on launch", "disk_key, alias/disks"),
            ("Free Tier", "Free plan"),
            ("expect size", "disk_size"),
            ("vCPU limit", "names the quota"),
            ("Max spot instance count", "names the quota"),
        ] {
            let wording = WORDINGS.iter().find(|wording| wording.message.contains(fragment)).unwrap();
            let advised = format!("{}. {}", wording.message, advice(wording.message, Some("alias/disks")).unwrap());
            assert!(advised.contains(mend), "{advised}");
            assert_eq!(verdict(&advised), wording.verdict);
        }
    }
}

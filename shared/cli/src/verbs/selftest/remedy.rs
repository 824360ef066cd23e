//! What to do about each cause.

pub const AGAIN: &str = "mend that, and run `spillway selftest` again; `--pool` leaves a pool out";
pub const BUSY: &str = "run it when the pool has room, give it a longer `--timeout`, or raise max_workers";
pub const QUEUED: &str = "`spillway workers` shows the job; give it a longer `--timeout` if the cluster is busy";
pub const CLUSTER: &str =
    "mend that; on a login node, `spillway-agent --pool POOL --allocate --dry-run` checks the job";
pub const NO_ROOM_AT_ALL: &str = "raise max_workers and run `spillway deploy`, or leave the pool out with `--pool`";
pub const OBSERVE_ONLY: &str = "take observe_only out of the config, and run `spillway config push`";
pub const FUNCTION: &str =
    "you need lambda:InvokeFunction on the deployment's functions; if you have it, run `spillway doctor`";
pub const CALL: &str = "check your credentials, your rights and the network, and run `spillway selftest` again";
pub const INTAKE: &str = "run `spillway doctor`, which checks the trigger of intake, and read that function's log";
pub const SCALER: &str = "run `spillway doctor`, which checks the triggers of the scaler, and read that function's log";
pub const NOTIFIER: &str = "run `spillway doctor`, which checks the triggers of the notifier, and read its log";
pub const LIFECYCLE: &str = "run `spillway doctor`, which checks the rules that run lifecycle, and read its log";
pub const NO_GROUP: &str = "run `spillway deploy`; if the group is there already, read the scaler's log";
pub const RIGHTS: &str =
    "run `spillway deploy` to restore the scaler's role, and look for a service control policy that denies the call";
pub const LAUNCH: &str = "run `spillway doctor`, and read the group's activity history in the EC2 console";
pub const LAUNCH_SUSPENDED: &str = "resume it with `aws autoscaling resume-processes --scaling-processes Launch`";
pub const ENDED_EARLY: &str =
    "the group's activity history says who ended it: a disk_key that Auto Scaling may not use, a health check or spot";
pub const GPUS: &str =
    "give the pool an ami whose NVIDIA driver supports its instance types, and run `spillway deploy`";
pub const PROTECTION: &str = "run `spillway doctor`, and look for a launch lifecycle hook that holds the machine back";
pub const READ_LOGS: &str = "you need logs:GetLogEvents on the deployment's log group of trials";
pub const LINGERS: &str =
    "look at the group for a suspended Terminate process or a lifecycle hook, and end the machine by hand";

/// By a fragment of AWS's message in lower case. The first that is found holds.
const LAUNCHES: [(&[&str], &str); 8] = [
    (
        &["vcpu limit", "vcpulimitexceeded", "max spot instance count", "maxspotinstancecountexceeded"],
        "the account's vCPU quota is too low; `spillway doctor` prints the command that asks for more",
    ),
    (
        &["free tier", "pendingverification", "pending verification", "account is currently blocked"],
        "the account may not start this type yet; upgrade its plan, or ask AWS Support to verify it",
    ),
    (
        &["do not have sufficient", "insufficient capacity", "spot capacity", "not supported in your requested"],
        "AWS has none to give here now; list more instance_types or subnets in other zones, or try again later",
    ),
    (&["kms"], "let Auto Scaling's service-linked role use the key that encrypts the disk or the image"),
    (
        &["not authorized", "unauthorized", "access denied"],
        "look for a service control policy that denies ec2:RunInstances; \
         `aws sts decode-authorization-message` opens the message in the group's activity history",
    ),
    (&["marketplace", "optinrequired"], "accept the image's terms in AWS Marketplace"),
    (
        &["ami-", "ami id", "image id", "snapshot", "architecture"],
        "check the pool's ami and disk_size against its instance types and region, and run `spillway deploy`",
    ),
    (&["subnet", "security group", "vpc"], "check the pool's subnets and security_groups, and run `spillway deploy`"),
];

pub fn for_launch(cause: &str) -> String {
    // The scaler words a machine's own fault in this way. Anything else is AWS's message.
    let own = cause.strip_prefix("machine ").and_then(|rest| rest.split_once(" never became a worker: "));
    if let Some((machine, reason)) = own {
        return for_unfit(machine, reason);
    }
    let words = cause.to_lowercase();
    let known = LAUNCHES.iter().find(|(fragments, _)| fragments.iter().any(|fragment| words.contains(fragment)));
    known.map_or(LAUNCH, |(_, mend)| mend).to_owned()
}

pub fn for_unfit(worker: &str, reason: &str) -> String {
    if is_about_gpus(reason) {
        format!("see that `nvidia-smi` works for the user that runs trials; on EC2, {GPUS}")
    } else if reason.contains("in service and protected") {
        PROTECTION.to_owned()
    } else if reason.contains("set-up") {
        format!("mend the pool's setup and run `spillway config push`; its output is in {}", agent_log(worker))
    } else {
        read_agent_log(worker)
    }
}

/// What ops' own scripts print may speak of anything.
pub fn is_about_gpus(reason: &str) -> bool {
    let is_of_a_script = reason.contains("set-up") || reason.contains("health check");
    !is_of_a_script && (reason.contains("GPU") || reason.contains("nvidia-smi"))
}

/// AWS said no, and will again.
pub fn is_refusal(error: &str) -> bool {
    error.contains("AccessDenied") || error.contains("not authorized")
}

fn agent_log(worker: &str) -> String {
    format!("`spillway logs --worker {worker}`")
}

pub fn read_agent_log(worker: &str) -> String {
    format!("read {}", agent_log(worker))
}

pub fn never_reported(machine: &str) -> String {
    format!(
        "check that the pool's subnets reach S3 and DynamoDB, and that its image has cloud-init and systemd; \
         for an hour, `aws ec2 get-console-output --instance-id {machine}` prints the whole console"
    )
}

pub fn no_log(worker: &str) -> String {
    format!(
        "check that {worker} reaches CloudWatch Logs, and has logs:CreateLogStream and logs:PutLogEvents on the \
         deployment's log group of trials; its agent prints the error"
    )
}

pub fn no_base_worker(pool: &str) -> String {
    format!("start `spillway-agent --pool {pool}` on one of your machines, or leave the pool out with `--pool`")
}

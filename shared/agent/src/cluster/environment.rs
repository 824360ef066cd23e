//! Which of the allocator's variables reach the scheduler's commands, and through them a job.

use std::collections::BTreeMap;
use std::ffi::OsString;

use aws_config::SdkConfig;

/// They say where AWS is, and hold no keys.
const CONNECTION: [&str; 6] = [
    "AWS_ENDPOINT_URL",
    "AWS_IGNORE_CONFIGURED_ENDPOINT_URLS",
    "AWS_EC2_METADATA_",
    "AWS_USE_",
    "SSL_CERT_",
    "RUST_LOG",
];
const PROXIES: [&str; 4] = ["HTTPS_PROXY", "HTTP_PROXY", "ALL_PROXY", "NO_PROXY"];
const WITHHELD: [&str; 16] = [
    // The allocator's own keys, in whatever form.
    "AWS_",
    // The allocator may itself run in a job, whose size, end and GPUs are not those of the next.
    "SLURM_",
    "PBS_JOB",
    "NCPUS",
    "CUDA_VISIBLE_DEVICES",
    // These would hide jobs, or change what a submit is.
    "SQUEUE_",
    "SCANCEL_",
    "SINFO_",
    "SBATCH_WAIT",
    "SBATCH_ARRAY_INX",
    "SBATCH_CLUSTERS",
    "SBATCH_ERROR",
    // These are of the login node.
    "SPILLWAY_STATE_DIR",
    "SPILLWAY_INSTANCE_ARN",
    "NOTIFY_SOCKET",
    "CREDENTIALS_DIRECTORY",
];
/// How Slurm's commands find their cluster, and what some sites ask their users to set.
const KEPT: [&str; 5] = ["SLURM_CONF", "SLURM_CLUSTERS", "SLURM_JWT", "SLURM_SACK", "SLURM_ACCOUNT"];

fn starts_with_any(name: &str, prefixes: &[&str]) -> bool {
    prefixes.iter().any(|prefix| name.starts_with(prefix))
}

/// A Slurm job inherits all of these, which is how modules and virtual environments reach it.
pub fn for_commands(own: impl Iterator<Item = (OsString, OsString)>) -> impl Iterator<Item = (OsString, OsString)> {
    own.filter(|(name, _)| {
        let name = name.to_string_lossy();
        starts_with_any(&name, &KEPT) || !starts_with_any(&name, &WITHHELD)
    })
}

/// What a job needs in order to find AWS as the allocator does, even if it inherits nothing.
pub fn for_jobs(own: impl Iterator<Item = (OsString, OsString)>, aws: &SdkConfig) -> BTreeMap<String, String> {
    let own = own.filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)));
    let is_plain = |name: &str| name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    let is_needed = |name: &str| starts_with_any(name, &CONNECTION) || PROXIES.contains(&&*name.to_uppercase());
    let mut variables = BTreeMap::from_iter(own.filter(|(name, _)| is_plain(name) && is_needed(name)));
    // These may have come from a profile.
    variables.extend(aws.region().map(|region| ("AWS_REGION".to_owned(), region.to_string())));
    variables.extend(aws.endpoint_url().map(|url| ("AWS_ENDPOINT_URL".to_owned(), url.to_owned())));
    variables
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_job_gets_the_way_to_aws_and_none_of_the_allocators_keys() {
        let names = "AWS_SECRET_ACCESS_KEY AWS_PROFILE AWS_ENDPOINT_URL_S3 https_proxy PATH SLURM_CONF \
                     SLURM_JOB_END_TIME SQUEUE_PARTITION SBATCH_ACCOUNT CUDA_VISIBLE_DEVICES AWS_USE_$(id)";
        let own = || names.split(' ').map(|name| (name.into(), "x".into()));
        let inherited = Vec::from_iter(for_commands(own()).map(|(name, _)| name));
        assert_eq!(inherited, ["https_proxy", "PATH", "SLURM_CONF", "SBATCH_ACCOUNT"]);
        let aws = SdkConfig::builder().region(aws_config::Region::new("eu-west-1")).build();
        let given = Vec::from_iter(for_jobs(own(), &aws).into_keys());
        assert_eq!(given, ["AWS_ENDPOINT_URL_S3", "AWS_REGION", "https_proxy"]);
    }
}

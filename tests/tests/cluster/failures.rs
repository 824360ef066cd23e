//! What goes wrong at a new site, and what is said of it.

use std::fs;
use std::net::TcpListener;

use spillway_tests::{Daemon, Slurm, repository_file, wait_until};

use crate::support::*;

#[test]
fn a_job_that_is_refused_can_never_start_or_fails_is_told_in_the_schedulers_words() {
    let slurm = Slurm::start(4);
    let pools = [
        pool("refused", "slurm", "10m", 4) + "submit_args = ['--partition=nope']",
        pool("hopeless", "slurm", "2h", 1),
        pool("broken", "slurm", "10m", 1) + "setup = 'echo no module cuda/13 >&2; exit 3'",
    ];
    let stack = stack_with(&pools.concat());
    for (pool, code, words) in [
        ("refused", 1, "Invalid partition name specified"),
        ("hopeless", 1, "partition batch allows 1h, and time_limit is 2h"),
        ("broken", 0, "the scheduler accepts it"),
    ] {
        let (exit, said) = dry_run(&stack, &slurm.login, pool);
        assert!(exit == code && said.contains(words) && said.starts_with("#!/bin/bash"), "{said}");
    }
    assert!(slurm.jobs(ALIVE, "").is_empty() && slurm.login.job_folders().is_empty());

    let pools = ["refused", "hopeless", "broken"];
    let _allocators = pools.map(|pool| allocate(&stack, &slurm.login, pool));
    pools.iter().for_each(|pool| run_on(&stack, pool, pool, "true"));
    pool_says(&stack, "refused", "Invalid partition name specified");
    pool_says(&stack, "broken", "no module cuda/13");
    pool_says(&stack, "hopeless", "PartitionTimeLimit");
    wait_until("the hopeless job to be withdrawn", || !slurm.jobs("CANCELLED", OURS).is_empty());
}

#[test]
fn compute_nodes_reach_aws_through_a_proxy_and_its_absence_is_named() {
    let slurm = Slurm::start(2);
    // To the compute nodes AWS is at a port of ours that answers nothing.
    let firewall = TcpListener::bind("127.0.0.1:0").unwrap();
    let aws = firewall.local_addr().unwrap();
    let setup = format!(
        "setup = '''\nunset ${{!AWS_ENDPOINT_URL*}} {{HTTPS,ALL,NO}}_PROXY {{https,all,no}}_proxy\n\
         export AWS_ENDPOINT_URL=https://{aws} SSL_CERT_FILE=$DIR/aws.pem\n"
    );
    let proxied = "export HTTPS_PROXY=http://ada:secret@127.0.0.1:$(head -n 1 $DIR/proxy.log)\n'''";
    let pools =
        [pool("walled", "slurm", "10m", 1) + &setup + "'''", pool("proxied", "slurm", "10m", 1) + &setup + proxied];
    let stack = stack_with(&pools.concat());
    let request = "req -x509 -newkey rsa:2048 -nodes -keyout aws.key -out aws.pem -subj /CN=aws \
                   -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE";
    assert!(stack.command("openssl").args(request.split_whitespace()).output().unwrap().status.success());
    let mut proxy = stack.command("python3");
    proxy.arg(repository_file("tests/tests/cluster/proxy.py"));
    proxy.args([stack.env["AWS_ENDPOINT_URL"].rsplit(':').next().unwrap(), "aws.pem", "aws.key"]);
    let _proxy = Daemon::spawn(&mut proxy, &stack.path("proxy.log"));
    written(&stack, "proxy.log");

    let _allocators = ["walled", "proxied"].map(|pool| allocate(&stack, &slurm.login, pool));
    run_on(&stack, "walled", "never", "true");
    run_on(&stack, "proxied", "t", "echo hello; echo 1 >$SPILLWAY_OUTPUT_DIR/x");
    assert!(succeeded(&stack, "t")["files"].is_string());
    assert!(stack.cli(&["logs", "t", "--follow"]).starts_with("hello\n"));
    assert!(fs::read_to_string(stack.path("proxy.log")).unwrap().contains(&format!("CONNECT {aws} ")));
    pool_says(&stack, "walled", "HTTPS_PROXY is not set");
}

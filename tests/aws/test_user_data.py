"""The user data of `infra/pool.yaml`, run as a machine runs it."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from cfnlint.helpers import REGIONS
from cloudformation import BUCKET, NAME, ROOT, pool
from machine import INSTANCE, KEYS, Aws, boot

AGENT_UNIT, HOOK_UNIT = "spillway-agent", "spillway-enter-service"
NOT_WAITING = (400, b"<Code>ValidationError</Code><Message>No active Lifecycle Action found with instance ID</Message>")
HOOK_CALL = "autoscaling:CompleteLifecycleAction"


def test_the_regions_of_a_partition_name_their_endpoints_alike() -> None:
    for stack in map(pool, REGIONS):
        suffix = stack.look_up("AWS::URLSuffix")
        assert all(host == f"{service}.{stack.region}.{suffix}" for host, service in Aws(stack).hosts.items())


@pytest.mark.parametrize("region", {pool(region).partition: region for region in REGIONS}.values())
def test_a_machine_fetches_and_starts_its_agent(region: str, tmp_path: Path) -> None:
    stack = pool(region, WarmWorkers="1")
    with boot(stack, tmp_path) as machine:
        started = machine.start(AGENT_UNIT)
        assert started.stdout.startswith(f"agent --deployment {NAME} --pool gpu "), started.stderr
        assert started.stdout.endswith(f" --instance-arn {stack.arn('ec2', f'instance/{INSTANCE}')}\n")
        machine.start(HOOK_UNIT)
        assert [action for action, _ in machine.aws.calls] == ["s3:GetObject", HOOK_CALL]


@pytest.mark.parametrize("version", ["7.76.1", "7.81.0"], ids=["RHEL 9", "Ubuntu 22.04"])
def test_an_old_curl_will_do(version: str, tmp_path: Path) -> None:
    curl = f"{os.environ['TOOLS']}/curl-{version}/bin/curl"
    assert subprocess.check_output([curl, "--version"], text=True).startswith(f"curl {version} ")
    with boot(pool(WarmWorkers="1"), tmp_path, curl) as machine:
        assert machine.start(AGENT_UNIT).stdout.startswith("agent ")
        machine.start(HOOK_UNIT)
        assert [action for action, _ in machine.aws.calls] == ["s3:GetObject", HOOK_CALL]


def test_a_wrong_signature_is_seen(tmp_path: Path) -> None:
    with pytest.raises(AssertionError, match="the signature differs"), boot(pool(), tmp_path) as machine:
        signer = tmp_path / "usr/local/sbin/spillway-sign"
        signer.write_text(signer.read_text().replace('"AWS4"', '"AWS5"'))
        machine.start(AGENT_UNIT)


def test_nothing_else_signs_by_hand() -> None:
    search = ["git", "grep", "--untracked", "-liE", "AWS4-HMAC|aws4_request|aws-sigv4", ":!tests", ":!*.md", ":!*.lock"]
    assert subprocess.check_output(search, cwd=ROOT, text=True).split() == ["infra/pool.yaml"]


def test_no_key_is_on_a_command_line(tmp_path: Path) -> None:
    with boot(pool(), tmp_path) as machine:
        assert machine.start(AGENT_UNIT).returncode == 0
        assert not [key for key in KEYS.values() if key in machine.commands()]


def test_a_failed_fetch_says_so_and_the_next_start_fetches_once(tmp_path: Path) -> None:
    with boot(pool(), tmp_path) as machine:
        assert machine.units() == [AGENT_UNIT]
        machine.aws.agent.insert(0, (403, b"<Code>AccessDenied</Code>"))
        failed = machine.start(AGENT_UNIT)
        assert failed.returncode != 0 and f"cannot fetch the agent from s3://{BUCKET}/" in failed.stderr
        assert [machine.start(AGENT_UNIT).returncode for _ in range(2)] == [0, 0]
        assert len(machine.aws.calls) == 2


def test_the_hook_is_tried_until_it_holds(tmp_path: Path) -> None:
    with boot(pool(WarmWorkers="2"), tmp_path) as machine:
        machine.aws.hook[:0] = [NOT_WAITING, (400, b"<Code>Throttling</Code>"), NOT_WAITING]
        assert machine.start(HOOK_UNIT).returncode == 0
        assert len(machine.aws.calls) == 4


def test_the_hook_is_left_alone_until_the_machine_is_bound_for_service(tmp_path: Path) -> None:
    with boot(pool(WarmWorkers="2"), tmp_path) as machine:
        machine.aws.target_states[:0] = [(404, b""), (200, b"Warmed:Stopped"), (200, b"Warmed:Stopped")]
        assert machine.start(HOOK_UNIT).returncode == 0
        assert len(machine.aws.target_states) == 1 and len(machine.aws.calls) == 1


def test_the_tries_end_once_the_hook_must_have_timed_out(tmp_path: Path) -> None:
    stack = pool(WarmWorkers="2")
    with boot(stack, tmp_path) as machine:
        machine.aws.hook = [NOT_WAITING]
        assert machine.start(HOOK_UNIT).returncode == 0
        waited = sum(map(int, re.findall(r"^sleep (\d+)", machine.commands(), re.M)))
        assert 1 <= waited / stack.properties("WarmHook")["HeartbeatTimeout"] < 2


def test_shellcheck_is_content(tmp_path: Path) -> None:
    with boot(pool(WarmWorkers="1"), tmp_path):
        scripts = [tmp_path / "bin/user-data", tmp_path / "usr/local/sbin/spillway-start"]
        # A line of Perl has a $ in single quotes, and a parameter is a constant by now.
        subprocess.run([Path(sys.executable).with_name("shellcheck"), "--exclude=SC2016,SC2050", *scripts], check=True)

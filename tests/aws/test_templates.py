"""What cfn-lint does not see in the templates."""

import re

import pytest
from cfnlint.helpers import REGIONS
from cfnlint.schema import PROVIDER_SCHEMA_MANAGER
from cloudformation import AGENT_KEY, BUCKET, CORE, KEY, ROOT, TEMPLATES, WORKER, Stack, fullest, pool, substitute


def test_a_variable_within_another_is_refused() -> None:
    assert substitute("${!A:-x} ${B} $C", {"B": "b"}.get) == "${A:-x} b $C"
    with pytest.raises(ValueError, match="nested"):
        substitute("${!A:-https://s3.${AWS::URLSuffix}}", str)


@pytest.mark.parametrize("template", TEMPLATES)
def test_a_template_evaluates_in_every_region(template: str) -> None:
    assert (ROOT / template).stat().st_size <= 51_200, "CreateStack takes no larger body"
    for region in REGIONS:
        stack = fullest(template, region)
        assert [stack.properties(resource) for resource in stack.section("Resources")]
        assert all(stack.outputs().values())


def test_the_api_has_a_url_wherever_it_can() -> None:
    for region in REGIONS:
        can = "AWS::Lambda::Url" in PROVIDER_SCHEMA_MANAGER.get_resource_types(region)
        assert ("ApiUrl" in Stack(CORE, region=region).outputs()) == can, region


def test_the_disk_takes_the_key_that_is_named_or_else_the_default() -> None:
    for parameters, expected in [({}, None), ({"DiskKey": KEY}, KEY)]:
        [disk] = pool(**parameters).properties("LaunchTemplate")["LaunchTemplateData"]["BlockDeviceMappings"]
        assert disk["Ebs"]["Encrypted"] and disk["Ebs"].get("KmsKeyId") == expected


def test_an_adopted_pool_says_how_to_start_the_agent() -> None:
    adopted = pool(InstanceType1="")
    assert list(adopted.section("Resources")) == ["WorkerPolicy"]
    assert adopted.outputs()["AgentUrl"] == f"s3://{BUCKET}/{AGENT_KEY}"
    assert adopted.outputs()["AgentCommand"].endswith(f"--instance-arn {adopted.arn('ec2', 'instance/$instance')}")


def admits(worker: str, deployment: str = "lab") -> bool:
    try:
        Stack(WORKER, {"Worker": worker, "Name": deployment})
    except ValueError:
        return False
    return True


def test_an_on_prem_worker_may_have_any_name_that_the_agent_and_the_config_allow() -> None:
    marks = re.findall(
        r'alphanumeric\(\) \|\| "(.*)"\.contains', (ROOT / "shared/engine/src/basics/names.rs").read_text()
    )
    assert marks
    for name in ["a", "G1", "arn", "i-1", "x" * 64, *marks[0], "n*", "node-*", "arnold*"]:
        assert admits(name), name
    for deployment in ["Lab", "3d-lab", "x", "x" * 32]:
        assert admits("rig-1", deployment), deployment


def test_no_on_prem_name_reaches_a_cloud_machine() -> None:
    for name in ["", "*", "a*", "ar*", "arn*", "arn:*", "i*", "i-*", "i-0*", "i-0123456789abcdef0", "a?b", "x" * 65]:
        assert not admits(name), name

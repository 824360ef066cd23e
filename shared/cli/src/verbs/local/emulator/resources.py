"""Makes ministack's CloudFormation create a pool's launch template and group in moto, where they come alive."""

from copy import deepcopy
from typing import Any

from fleet import AUTO_SCALING, EC2, LOCK, REGION, ROLES
from ministack.services import iam, ssm
from ministack.services.cloudformation import provisioners
from moto.core.types import Base64EncodedString

Properties = dict[str, Any]
Created = tuple[str, dict[str, str]]
PRETEND_IMAGE = "ami-0123456789abcdef0"


def put_launch_template(properties: Properties) -> Created:
    name, data = properties["LaunchTemplateName"], properties["LaunchTemplateData"]
    if data["InstanceType"] not in {facts["InstanceType"] for facts in EC2.describe_instance_types()}:
        raise ValueError(f"The instance type {data['InstanceType']} does not exist")
    profile = iam._instance_profiles[data["IamInstanceProfile"]["Arn"].rsplit("/", 1)[-1]]
    ROLES[name] = profile["Roles"][0]
    # The profile and the security groups live in ministack, where moto would not find them.
    data = {key: data[key] for key in ("ImageId", "InstanceType", "MetadataOptions")} | {
        "UserData": Base64EncodedString(data["UserData"])
    }
    if name in EC2.launch_template_name_to_ids:
        template = EC2.get_launch_template_by_name(name)
        template.create_version(data, "")
    else:
        template = EC2.create_launch_template(name, "", data, {})
    return template.id, {"LatestVersionNumber": str(template.latest_version_number)}


def launch_settings(properties: Properties) -> Properties:
    """A fresh copy each time, because moto writes into it."""
    return {
        "launch_config_name": None,
        "launch_template": properties.get("LaunchTemplate"),
        "mixed_instances_policy": deepcopy(properties.get("MixedInstancesPolicy")),
    }


def put_group(properties: Properties) -> Created:
    name, largest = properties["AutoScalingGroupName"], int(properties["MaxSize"])
    if name not in AUTO_SCALING.autoscaling_groups:
        AUTO_SCALING.create_auto_scaling_group(
            name=name,
            availability_zones=[f"{REGION}a"],
            desired_capacity=None,
            max_size=largest,
            min_size=int(properties["MinSize"]),
            vpc_zone_identifier=None,
            default_cooldown=None,
            health_check_period=None,
            health_check_type="EC2",
            load_balancers=[],
            target_group_arns=[],
            placement_group=None,
            termination_policies=["Default"],
            tags=[],
            new_instances_protected_from_scale_in=properties.get("NewInstancesProtectedFromScaleIn", False),
            **launch_settings(properties),
        )
    group = AUTO_SCALING.autoscaling_groups[name]
    group.max_size = largest
    group.desired_capacity = min(int(properties.get("DesiredCapacity", group.desired_capacity)), largest)
    launch = launch_settings(properties)
    group.mixed_instances_policy = launch["mixed_instances_policy"]
    group._set_launch_configuration(**launch)
    group.tags = [{"PropagateAtLaunch": True, **tag} for tag in properties["Tags"]]
    return name, {}


def delete_group(name: str) -> None:
    group = AUTO_SCALING.autoscaling_groups[name]
    if any(state.protected_from_scale_in for state in group.instance_states):
        raise ValueError(f"Group {name} did not stabilize: its instances are protected from scale in")
    for state in group.instance_states:
        state.instance.terminate()
    del AUTO_SCALING.autoscaling_groups[name]


def put_warm_pool(properties: Properties) -> Created:
    name = properties["AutoScalingGroupName"]
    sizes = int(properties["MaxGroupPreparedCapacity"]), int(properties["MinSize"])
    AUTO_SCALING.put_warm_pool(name, *sizes, properties["PoolState"], None)
    return name, {}


def register(kind: str, put: Any, delete: Any) -> None:
    def locked(action: Any, argument: Any) -> Any:
        with LOCK:
            return action(argument)

    provisioners._RESOURCE_HANDLERS[kind] = {
        "create": lambda _logical_id, properties, _stack: locked(put, properties),
        "update": lambda _id, _old, properties, _stack: locked(put, properties),
        "delete": lambda physical_id, _properties: locked(delete, physical_id),
    }


class EveryImage(dict[str, str]):
    """Answers for any public parameter, since a pretend machine boots no image."""

    def get(self, name: str, default: Any = None) -> Any:
        return PRETEND_IMAGE if name.startswith("/aws/service/") else default


def install() -> None:
    register("AWS::EC2::LaunchTemplate", put_launch_template, lambda id: EC2.delete_launch_template(None, id))
    register("AWS::AutoScaling::AutoScalingGroup", put_group, delete_group)
    register("AWS::AutoScaling::WarmPool", put_warm_pool, AUTO_SCALING.delete_warm_pool)
    register("AWS::EC2::NetworkInterface", lambda _: ("eni-0", {"VpcId": "vpc-0"}), lambda _: None)
    ssm._PUBLIC_AMI_PARAMETERS = EveryImage()

"""Serves Auto Scaling and EC2 from moto, and adds what moto lacks.

Groups converge in the background, as on AWS: a machine is Pending before it is InService and protected, an
unprotected surplus machine ends, each change raises its event, and calls that AWS refuses are refused.
"""

import asyncio
import json
import logging
import os
import threading
import time
import uuid
from collections.abc import Callable
from datetime import datetime, timezone
from functools import cache
from pathlib import Path
from typing import Any

import ministack.app
from ministack.services import eventbridge, sts
from moto.autoscaling import models, responses
from moto.autoscaling.exceptions import ValidationError
from moto.core.responses import ActionResult
from moto.ec2.responses import EC2Response
from moto.moto_server.werkzeug_app import create_backend_app

ACCOUNT = "123456789012"
REGION = os.environ.get("MINISTACK_REGION", "us-east-1")
FAULTS = Path("faults")
RETRY_LAUNCH_SECONDS = 2
SPOT_NOTICE_SECONDS = 10
IMAGE_GIB = 75

# moto is not safe under concurrency, so everything that touches it holds this.
LOCK = threading.RLock()
AUTO_SCALING = models.autoscaling_backends[ACCOUNT][REGION]
EC2 = AUTO_SCALING.ec2_backend
DESCRIBE_REGISTERED_IMAGES = EC2Response.describe_images
# By group name: the role of its machines, and its failed launches, newest first.
ROLES: dict[str, str] = {}
FAILURES: dict[str, list[dict[str, Any]]] = {}


def instance_arn(instance_id: str) -> str:
    return f"arn:aws:ec2:{REGION}:{ACCOUNT}:instance/{instance_id}"


def tags_of(group: Any) -> dict[str, str]:
    return {tag["Key"]: tag["Value"] for tag in group.tags}


def group_of(instance_id: str) -> Any:
    groups = list(AUTO_SCALING.autoscaling_groups.values())
    return next((g for g in groups if any(s.instance_id == instance_id for s in g.instance_states)), None)


def raise_event(source: str, kind: str, detail: dict[str, Any]) -> None:
    if not (FAULTS / "drop-events").exists():
        entry = {"Source": source, "DetailType": kind, "Detail": json.dumps(detail)}
        eventbridge._put_events({"Entries": [entry]}, allow_aws_source=True)


def raise_state_change(instance_id: str, state: str) -> None:
    raise_event("aws.ec2", "EC2 Instance State-change Notification", {"instance-id": instance_id, "state": state})


def raise_group_event(kind: str, group_name: str, instance_id: str, failure: str = "") -> None:
    detail = {
        "AutoScalingGroupName": group_name,
        "EC2InstanceId": instance_id,
        "ActivityId": str(uuid.uuid4()),
        "StatusCode": "Failed" if failure else "InProgress",
        "StatusMessage": failure,
    }
    raise_event("aws.autoscaling", f"EC2 Instance {kind}", detail)


class Fleet:
    """Brings each group to its desired capacity, and tells `spillway local` which machines run."""

    def __init__(self, boot_seconds: float, announce: Callable[[dict[str, Any]], None]) -> None:
        self.boot_seconds = boot_seconds
        self.announce = announce
        self.machines: dict[str, dict[str, Any]] = {}
        self.in_service_at: dict[str, float] = {}
        self.reclaim_at: dict[str, float] = {}
        self.retry_at: dict[str, float] = {}

    def run(self) -> None:
        try:
            while True:
                time.sleep(0.1)
                with LOCK:
                    self.step()
        except Exception:
            # A stack whose fleet has silently stopped would look like a fault in Spillway.
            logging.exception("the pretend fleet failed")
            os._exit(1)

    def step(self) -> None:
        before = set(self.machines)
        for instance_id in before:
            self.reclaim_if_asked(instance_id)
        for group in AUTO_SCALING.autoscaling_groups.values():
            self.converge(group)
        for instance_id in before:
            if EC2.get_instance(instance_id).state != "running":
                raise_state_change(instance_id, "terminated")
                raise_group_event("Terminate Successful", self.machines.pop(instance_id)["group"], instance_id)
        if set(self.machines) != before:
            self.announce({"machines": list(self.machines.values())})

    def converge(self, group: Any) -> None:
        group.instance_states = [s for s in group.instance_states if s.instance.state == "running"]
        is_held = (FAULTS / f"stay-pending.{tags_of(group).get('spillway:pool')}").exists()
        for state in [] if is_held else group.instance_states:
            if state.lifecycle_state == "Pending" and time.monotonic() >= self.in_service_at[state.instance_id]:
                state.lifecycle_state = "InService"
                raise_group_event("Launch Successful", group.name, state.instance_id)

        suspended = set(group._suspended_processes)
        surplus = len(group.active_instances()) - group.desired_capacity
        if surplus > 0 and "Terminate" not in suspended:
            # A pending machine is listed as protected, but that holds only from InService.
            active = group.active_instances()
            unprotected = [s for s in active if s.lifecycle_state == "Pending" or not s.protected_from_scale_in]
            for state in unprotected[:surplus]:
                state.instance.terminate()
                group.instance_states.remove(state)
        elif surplus < 0 and "Launch" not in suspended and time.monotonic() >= self.retry_at.get(group.name, 0):
            self.launch(group, -surplus)

    def launch(self, group: Any, count: int) -> None:
        fault = FAULTS / f"fail-launches.{tags_of(group).get('spillway:pool')}"
        if fault.exists():
            self.fail_launch(group, fault.read_text().strip())
            return
        group.replace_autoscaling_group_instances(count, group.get_propagated_tags())
        for state in group.instance_states[-count:]:
            state.lifecycle_state = "Pending"
            state.protected_from_scale_in = group.new_instances_protected_from_scale_in
            if template := group.ec2_launch_template:
                version = template.get_version(group.launch_template_version).number
                state.launch_template = {"LaunchTemplateId": template.id, "Version": str(version)}
            self.in_service_at[state.instance_id] = time.monotonic() + self.boot_seconds / 2
            self.machines[state.instance_id] = describe(group, state)
            raise_state_change(state.instance_id, "running")

    def fail_launch(self, group: Any, message: str) -> None:
        now = datetime.now(timezone.utc)
        activity = {
            "ActivityId": str(uuid.uuid4()),
            "AutoScalingGroupName": group.name,
            "Description": f"Launching a new EC2 instance.  Status Reason: {message}",
            "Cause": "An instance was started in response to a difference between desired and actual capacity.",
            "StartTime": now,
            "EndTime": now,
            "StatusCode": "Failed",
            "StatusMessage": message,
        }
        FAILURES[group.name] = [activity, *FAILURES.get(group.name, [])][:100]
        self.retry_at[group.name] = time.monotonic() + RETRY_LAUNCH_SECONDS
        raise_group_event("Launch Unsuccessful", group.name, "", message)

    def reclaim_if_asked(self, instance_id: str) -> None:
        if instance_id in self.reclaim_at:
            if time.monotonic() >= self.reclaim_at[instance_id]:
                EC2.get_instance(instance_id).terminate()
        elif (FAULTS / f"interrupt.{instance_id}").exists():
            self.reclaim_at[instance_id] = time.monotonic() + SPOT_NOTICE_SECONDS
            detail = {"instance-id": instance_id, "instance-action": "terminate"}
            raise_event("aws.ec2", "EC2 Spot Instance Interruption Warning", detail)


def hardware_of(instance_type: str) -> dict[str, Any]:
    facts = EC2.describe_instance_types([instance_type])[0]
    gpus = facts.get("GpuInfo", {}).get("Gpus", [])
    hardware = {"cpus": facts["VCpuInfo"]["DefaultVCpus"], "memory_mib": facts["MemoryInfo"]["SizeInMiB"], "gpus": 0}
    if gpus:
        count = max(1, gpus[0].get("Count", 1))
        hardware |= {"gpus": count, "gpu": gpus[0]["Name"], "vram_mib": gpus[0]["MemoryInfo"]["SizeInMiB"]}
    return hardware


def describe(group: Any, state: Any) -> dict[str, Any]:
    """What `spillway local` needs to start the machine's agent, with keys that have only the machine's role."""
    keys = {"AccessKeyId": "test", "SecretAccessKey": "test", "Token": "test"}
    if role := ROLES.get(group.name):
        keys["AccessKeyId"] = "ASIA" + uuid.uuid4().hex[:16].upper()
        session = {
            "Arn": f"arn:aws:sts::{ACCOUNT}:assumed-role/{role}/{state.instance_id}",
            "UserId": f"{role}:{state.instance_id}",
            "SecretAccessKey": keys["SecretAccessKey"],
            "SessionToken": keys["Token"],
        }
        sts.register_session(keys["AccessKeyId"], session)
    return {
        "id": state.instance_id,
        "arn": instance_arn(state.instance_id),
        "instance_type": state.instance_type,
        "group": group.name,
        "deployment": tags_of(group).get("spillway:deployment"),
        "pool": tags_of(group).get("spillway:pool"),
        "hardware": hardware_of(state.instance_type),
        "keys": keys,
    }


def set_desired_capacity(group: Any, capacity: int | None) -> None:
    capacity = group.min_size if capacity is None else capacity
    if not group.min_size <= capacity <= group.max_size:
        side, limit = ("above max", group.max_size) if capacity > group.max_size else ("below min", group.min_size)
        raise ValidationError(
            f"New SetDesiredCapacity value {capacity} is {side} value {limit} for the AutoScalingGroup."
        )
    group.desired_capacity = capacity


def set_instance_protection(backend: Any, name: str, instance_ids: list[str], protected: bool) -> None:
    states = {state.instance_id: state for state in backend.autoscaling_groups[name].instance_states}
    for instance_id in instance_ids:
        if instance_id not in states:
            raise ValidationError(f"The instance {instance_id} is not part of Auto Scaling group {name}.")
        if states[instance_id].lifecycle_state == "Pending":
            raise ValidationError(f"The instance {instance_id} is not in InService or EnteringStandby or Standby.")
    for instance_id in instance_ids:
        states[instance_id].protected_from_scale_in = protected


def terminate_instance(_backend: Any, instance_id: str, decrement: bool) -> Any:
    group = group_of(instance_id)
    if group is None:
        raise ValidationError(f"Instance Id not found - No managed instance found for instance ID: {instance_id}")
    before = group.desired_capacity
    group.set_desired_capacity(before - decrement)
    instance = EC2.get_instance(instance_id)
    instance.terminate()
    return models.TerminateInstanceActivity(instance, before)


def describe_scaling_activities(response: Any) -> Any:
    activities = FAILURES.get(response._get_param("AutoScalingGroupName"), [])
    return ActionResult({"Activities": activities[: response._get_int_param("MaxRecords", 100)]})


def describe_images(response: Any) -> Any:
    """Every image exists, since a pretend machine boots none. One that was registered is shown as it is."""
    asked = response._filters_from_querystring().get("image-id", [])
    if not asked or any(image in EC2.amis or image in EC2.deleted_amis for image in asked):
        return DESCRIBE_REGISTERED_IMAGES(response)
    root = {"DeviceName": "/dev/sda1", "Ebs": {"VolumeSize": IMAGE_GIB}}
    pretend: dict[str, Any] = {
        "State": "available",
        "RootDeviceName": root["DeviceName"],
        "BlockDeviceMappings": [root],
    }
    pretend["CreationDate"] = datetime.now(timezone.utc)
    return ActionResult({"Images": [pretend | {"ImageId": image} for image in asked]})


def get_ebs_default_kms_key_id(_response: Any) -> Any:
    fault = FAULTS / "default-disk-key"
    return ActionResult({"KmsKeyId": fault.read_text().strip() if fault.exists() else "alias/aws/ebs"})


@cache
def client(service: str) -> Any:
    return create_backend_app(service).test_client()


def forward_to_moto(service: str) -> Any:
    def call(body: bytes) -> tuple[int, dict[str, str], bytes]:
        with LOCK:
            response = client(service).post(
                f"https://{service}.{REGION}.amazonaws.com/",
                data=body,
                content_type="application/x-www-form-urlencoded",
            )
            return response.status_code, {"Content-Type": "text/xml"}, response.data

    async def handle(_method: str, _path: str, _headers: Any, body: bytes, _query: Any) -> Any:
        return await asyncio.to_thread(call, body)

    return handle


def install(boot_seconds: float, announce: Callable[[dict[str, Any]], None]) -> None:
    corrections: list[tuple[Any, str, Any]] = [
        (models.FakeAutoScalingGroup, "set_desired_capacity", set_desired_capacity),
        (models.FakeAutoScalingGroup, "active_instances", active_instances),
        (models.AutoScalingBackend, "set_instance_protection", set_instance_protection),
        (models.AutoScalingBackend, "terminate_instance", terminate_instance),
        # moto would replace even a surplus machine; `converge` replaces only those that are wanted.
        (models.AutoScalingBackend, "notify_terminate_instances", lambda _backend, _ids: None),
        # moto would report the template's default version, not the one that the machine was launched from.
        (models.InstanceState, "launch_template", None),
        (responses.AutoScalingResponse, "describe_scaling_activities", describe_scaling_activities),
        (EC2Response, "describe_images", describe_images),
        (EC2Response, "get_ebs_default_kms_key_id", get_ebs_default_kms_key_id),
    ]
    for owner, name, replacement in corrections:
        setattr(owner, name, replacement)
    for service in ("autoscaling", "ec2"):
        ministack.app.SERVICE_HANDLERS[service] = forward_to_moto(service)
    threading.Thread(target=Fleet(boot_seconds, announce).run, daemon=True).start()


def active_instances(group: Any) -> list[Any]:
    return [state for state in group.instance_states if state.lifecycle_state in ("Pending", "InService")]

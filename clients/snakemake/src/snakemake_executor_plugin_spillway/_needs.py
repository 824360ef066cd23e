"""A job's threads and resources, as the fields of a submit."""

from collections.abc import Mapping
from typing import Any

from snakemake_interface_common.exceptions import WorkflowError


def number(resources: Mapping[str, Any], *names: str) -> int | None:
    """The first of these that is set."""
    for name in names:
        if (value := resources.get(name)) is not None:
            if not str(value).isdecimal():
                raise WorkflowError(f"the resource {name} must be a whole number, not {value!r}")
            return int(value)
    return None


def needs_of(threads: int, resources: Mapping[str, Any]) -> dict[str, Any]:
    """What is left out stays as the task has it."""
    memory, vram = number(resources, "mem_mb"), number(resources, "vram_mb")
    needs = {
        "cpus": threads or None,
        "memory": f"{memory}MB" if memory else None,
        "gpus": number(resources, "gpu", "gpus", "nvidia_gpu"),
        "gpu": resources.get("gpu_model"),
        "vram": f"{vram}MB" if vram else None,
        "instance_type": resources.get("instance_type"),
    }
    return {name: value for name, value in needs.items() if value is not None}


def timeout_of(resources: Mapping[str, Any]) -> str | None:
    minutes = number(resources, "runtime")
    return f"{minutes}m" if minutes else None

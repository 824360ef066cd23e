"""The `--spillway-*` options, and what Snakemake is to assume of this executor."""

# Snakemake makes the options from these annotations, and does not read `str | None`.
# ruff: noqa: UP045

from dataclasses import dataclass, field
from typing import Any, Optional

from snakemake_interface_executor_plugins.settings import CommonSettings, ExecutorSettingsBase


def option(text: str, metavar: str, default: str | None = None) -> Any:
    return field(default=default, metadata={"help": text, "metavar": metavar, "required": False})


@dataclass
class ExecutorSettings(ExecutorSettingsBase):  # type: ignore[misc]
    task: Optional[str] = option("The task that runs the jobs. It must have any_command = true.", "NAME", "python")
    deployment: Optional[str] = option("By default the one that the spillway command would use.", "NAME")
    tenant: Optional[str] = option("Who pays.", "NAME", "default")
    batch: Optional[str] = option("The batch of this run's trials. By default it gets a new name.", "NAME")
    python: Optional[str] = option("The command of a worker's Python that has Snakemake.", "COMMAND", "python3")
    image: Optional[str] = option("A container image among the task's allowed_images.", "IMAGE")
    include: list[str] = field(
        default_factory=list, metadata={"help": "Files and folders for every job.", "metavar": "PATH", "nargs": "+"}
    )


common_settings = CommonSettings(
    non_local_exec=True,
    implies_no_shared_fs=True,
    # Sources, inputs and outputs travel as a trial's files.
    can_transfer_local_files=True,
    job_deploy_sources=False,
    auto_deploy_default_storage_provider=False,
    # The command is no place for secrets.
    pass_envvar_declarations_to_cmd=False,
)

"""Makes a trial of each job, and reports its end."""

import os
import shlex
import tempfile
import time
import uuid
from collections.abc import AsyncIterator, Iterable
from itertools import islice
from pathlib import Path
from typing import Any

from snakemake.io import is_flagged
from snakemake_interface_common.exceptions import WorkflowError
from snakemake_interface_executor_plugins.executors.base import SubmittedJobInfo
from snakemake_interface_executor_plugins.executors.real import RealExecutor
from snakemake_interface_executor_plugins.executors.remote import RemoteExecutor

from . import _job
from ._needs import needs_of, timeout_of
from ._settings import ExecutorSettings
from ._spillway import Client, NotFound, Rejected, SpillwayError, Unavailable
from ._transfer import Uploader, install, relative, visible_names

# No shell expands a variable in a command, so Python does.
BOOT = "import os, runpy; runpy.run_path(os.environ['SPILLWAY_INPUT_DIR'] + '/.snakemake/run.py', None, '__main__')"
MAX_NAMES = 50_000
# As in Snakemake's own archive of sources.
MAX_SOURCE_BYTES = 10_000_000
JOBS_READ_EACH_SECOND = 200
SHORTEST_PAUSE = 0.2
SILENT_SECONDS = 30


def members(job: Any) -> list[Any]:
    return list(job.jobs) if job.is_group() else [job]


def on_disk(files: Iterable[Any]) -> list[str]:
    """The job itself fetches what is in a storage or in the cache of sources."""
    paths = [relative(str(it)) for it in files if not it.is_storage and not is_flagged(it, "sourcecache_entry")]
    return [path for path in paths if path is not None]


def products_of(job: Any) -> list[str]:
    return on_disk(product for it in members(job) for product in it.products())


class Executor(RemoteExecutor):  # type: ignore[misc]
    def __post_init__(self) -> None:
        self.settings: ExecutorSettings = self.workflow.executor_settings or ExecutorSettings()
        self.run_name = f"snakemake-{uuid.uuid4().hex[:12]}"
        self.batch = self.settings.batch or self.run_name
        # Snakemake's own list is empty while it is being checked, so a cancel cannot rest on it.
        self.open_trials: dict[str, None] = {}
        self.sources: dict[str, str] = {}
        self.sources_at = self.said_at = self.news_at = time.monotonic()
        self.names: list[str] | None = None
        self.last_said = ""
        if self.workflow.remote_execution_settings.immediate_submit:
            raise WorkflowError("--immediate-submit cannot work with Spillway: this process brings the outputs back")
        try:
            self.client = Client(self.settings.deployment, tenant=self.settings.tenant or "default")
        except SpillwayError as error:
            raise WorkflowError(str(error)) from None
        self.uploader = Uploader(self.client)

    def get_python_executable(self) -> str:
        return f'"${_job.PYTHON_VARIABLE}"'

    def get_job_args(self, job: Any) -> str:
        """With `all`, a job would take every core of its worker, and not those that it asked for."""
        cores = job.threads if job.is_group() or self.cores == "all" else self.cores
        return str(RealExecutor.get_job_args(self, job, cores=max(cores, 1)))

    def additional_general_args(self) -> str:
        """Snakemake passes on the sender's `--directory`, and the last one counts."""
        return "--directory ."

    def run_job(self, job: Any) -> None:
        trial_id = f"{self.run_name}-{job.name}"[:150] + f"-{job.jobid}-{job.attempt}"
        try:
            self.submit(job, trial_id)
        except (SpillwayError, WorkflowError, OSError) as error:
            if isinstance(error, Rejected) and error.code in ("unknown_task", "args_not_accepted"):
                lines = f"[tasks.{self.task_of(job)}]\nany_command = true"
                raise WorkflowError(
                    f"{error}\nAdd this to spillway.toml, and `spillway config push`:\n{lines}"
                ) from None
            if trial_id in self.open_trials and isinstance(error, Unavailable):
                self.cancel_trials([trial_id])  # It may have been sent all the same.
            self.open_trials.pop(trial_id, None)
            self.fail(SubmittedJobInfo(job), str(error))
            return
        self.news_at = time.monotonic()
        self.logger.info(f"Job {job.jobid} is the trial {trial_id}. See it with `spillway logs {trial_id}`.")
        self.report_job_submission(SubmittedJobInfo(job, external_jobid=trial_id))

    def task_of(self, job: Any) -> str:
        return str(job.resources.get("spillway_task") or self.settings.task or "python")

    def submit(self, job: Any, trial_id: str) -> None:
        for output in (output for it in members(job) for output in it.output if not output.is_storage):
            if relative(str(output)) is None:
                raise WorkflowError(f"{output} cannot be brought back: give it as a relative path, or use a local rule")
        needs, timeout, inputs = needs_of(job.threads, job.resources), timeout_of(job.resources), self.inputs_of(job)
        files = self.send_sources() | self.uploader.pack(
            "job",
            inputs,
            inputs=inputs,
            products=products_of(job),
            command=self.format_job_exec(job),
            environment=self.envvars(),
        )
        self.open_trials[trial_id] = None
        self.client.submit(
            self.task_of(job),
            {"folder": os.getcwd(), "rules": sorted(job.rules)},
            id=trial_id,
            args=[*shlex.split(self.settings.python or "python3"), "-c", BOOT],
            files=files,
            needs=needs,
            timeout=timeout,
            batch=self.batch,
            image=self.settings.image,
        )

    def inputs_of(self, job: Any) -> list[str]:
        files = list(job.input)
        for it in members(job):
            files += [output for output in it.output if is_flagged(output, "update")]
            # Its input functions are called again on the worker, and read the outputs of checkpoints.
            for checkpoint in self.dag.checkpoint_jobs if it.is_updated else ():
                wildcards = checkpoint.wildcards_dict.items()
                is_related = all(it.wildcards_dict.get(name, value) == value for name, value in wildcards)
                is_done = self.dag.finished(checkpoint) or not self.dag.needrun(checkpoint)
                files += checkpoint.output if is_related and is_done else []
        return on_disk(files)

    def send_sources(self) -> dict[str, str]:
        """Once for each run, and again before the bucket could have dropped them."""
        if self.names is None:
            self.logger.info(f"This run's trials are in the batch {self.batch}.")
            self.names = list(islice(visible_names(), MAX_NAMES))
            if len(self.names) == MAX_NAMES:
                self.logger.warning(
                    f"On a worker, glob_wildcards sees only the first {MAX_NAMES} files of this folder."
                )
        if not self.sources or time.monotonic() - self.sources_at > 6 * 3600:
            paths = [path for path in self.dag.get_sources() if os.path.isfile(path)]
            if large := sorted(path for path in paths if os.path.getsize(path) > MAX_SOURCE_BYTES):
                self.logger.info(f"Over 10 MB, and so sent only as inputs: {', '.join(large)}")
            for path in self.settings.include:
                if not os.path.exists(path):
                    raise WorkflowError(f"--spillway-include: there is no {path} in {os.getcwd()}")
            paths = [*set(paths) - set(large), *map(os.path.relpath, self.settings.include)]
            self.sources = self.uploader.pack("sources", paths, names=self.names)
            self.sources[".snakemake/run.py"] = self.client.upload(_job.__file__)
            self.sources_at = time.monotonic()
        return self.sources

    async def check_active_jobs(self, active_jobs: list[SubmittedJobInfo]) -> AsyncIterator[SubmittedJobInfo]:
        if not active_jobs:  # The first check may come before `__post_init__` has run.
            self.next_seconds_between_status_checks = SHORTEST_PAUSE
            return
        waiting = {info.external_jobid: info for info in active_jobs}
        try:
            for trial_id, outcome in self.client.poll(waiting).items():
                if not self.wait:
                    break
                self.finish(waiting[trial_id], outcome)
                del waiting[trial_id], self.open_trials[trial_id]
                self.news_at = time.monotonic()
            if waiting and time.monotonic() - max(self.news_at, self.said_at) > SILENT_SECONDS:
                self.said_at = time.monotonic()
                if (trial := self.client.trial(next(iter(waiting))).status())["state"] == "waiting":
                    self.say(f"The trial {trial['id']} waits: {trial['summary']}")
        except Rejected as error:  # The config changed while the message was on its way.
            self.fail(waiting.pop(error.trial_id), str(error))
        except SpillwayError as error:
            # The trials go on, so the run outlasts a lost network or a login that has expired.
            self.say(f"{error}; trying again")
        # Soon after any news, and less often as jobs take longer.
        longest = self.workflow.remote_execution_settings.seconds_between_status_checks
        pause = max(SHORTEST_PAUSE, min((time.monotonic() - self.news_at) / 10, longest))
        self.next_seconds_between_status_checks = max(pause, len(waiting) / JOBS_READ_EACH_SECOND)
        for info in waiting.values():
            yield info

    def say(self, text: str) -> None:
        if text != self.last_said:
            self.logger.warning(text)
        self.last_said = text

    def finish(self, info: SubmittedJobInfo, outcome: dict[str, Any]) -> None:
        problem = None if outcome["state"] == "succeeded" else f"the trial {outcome['id']}: {outcome['reason']}"
        logs = on_disk(log for it in members(info.job) for log in it.log)
        try:
            with tempfile.TemporaryDirectory(dir=".snakemake") as fetched:
                if outcome["files"]:
                    self.client.trial(outcome["id"]).download(fetched)
                is_kept = problem is None or self.workflow.execution_settings.keep_incomplete
                install(products_of(info.job) if is_kept else logs, Path(fetched))
        except (NotFound, OSError) as error:
            problem = problem or f"the outputs of the trial {outcome['id']} cannot be brought back: {error}"
        if problem is None:
            self.report_job_success(info)
        else:
            self.fail(info, problem)

    def fail(self, info: SubmittedJobInfo, problem: str) -> None:
        if info.job.is_group():  # Snakemake drops a group's message.
            self.logger.error(problem)
        self.report_job_error(info, msg=f"{problem}\n")

    def handle_job_success(self, job: Any) -> None:
        for it in members(job):
            for output in it.protected_output:
                if not output.is_storage:
                    output.protect()

    def cancel_jobs(self, active_jobs: list[SubmittedJobInfo]) -> None:
        self.cancel_trials(list(self.open_trials))

    def cancel_trials(self, ids: list[str]) -> None:
        try:
            self.client.cancel(ids, reason="Snakemake was stopped")
        except SpillwayError as error:
            self.logger.error(
                f"{error}. Trials may still run: use `spillway cancel --batch {shlex.quote(self.batch)}`."
            )

"""The peer that `PEER` names: `peers.py SLOTS COMMAND...`. A line of input asks for that many runs of the command.

It answers a line once they are all submitted, and stops at the end of its input.
"""

import os
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from urllib.parse import urlsplit

from celery import Celery
from hyperqueue import Job
from hyperqueue.cluster import LocalCluster, WorkerConfig

app = Celery("peers", broker=f"sqs://test:test@{urlsplit(os.environ['AWS_ENDPOINT_URL']).netloc}")
app.conf.broker_transport_options = {"region": os.environ["AWS_REGION"], "is_secure": False}
if os.environ["PEER"] == "Celery, tuned":
    # As in Spillway, a job whose worker dies is not lost, and a slot holds 64 jobs ahead. Neither stores a result.
    app.conf.update(task_acks_late=True, worker_prefetch_multiplier=64)


def run(command: list[str]) -> None:
    subprocess.run(command, check=True)


task = app.task(run, name="run")


def serve(submit: Callable[[int], None]) -> None:
    for line in sys.stdin:
        submit(int(line))
        print("submitted", flush=True)


def celery(slots: int, command: list[str]) -> None:
    def submit(count: int) -> None:
        for _ in range(count):
            task.delay(command)

    options = ["--app", "peers", "--quiet", "worker", "--concurrency", str(slots), "--loglevel", "error"]
    environment = {**os.environ, "PYTHONPATH": str(Path(__file__).parent), "C_FORCE_ROOT": "1"}
    command_line = [sys.executable, "-B", "-W", "ignore", "-m", "celery", *options]
    with subprocess.Popen(command_line, env=environment, stdout=subprocess.DEVNULL) as worker:
        try:
            serve(submit)
        finally:
            worker.terminate()


def hyperqueue(slots: int, command: list[str]) -> None:
    def submit(count: int) -> None:
        job = Job()
        for _ in range(count):
            job.program(command, stdout=None, stderr=None)
        client.submit(job)

    with LocalCluster(worker_config=WorkerConfig(cores=slots)) as cluster:
        client = cluster.client()
        serve(submit)


if __name__ == "__main__":
    (hyperqueue if os.environ["PEER"] == "HyperQueue" else celery)(int(sys.argv[1]), sys.argv[2:])

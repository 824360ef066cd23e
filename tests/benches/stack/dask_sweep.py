"""`dask_sweep.py JOBS TASKS LINE`: says when it is ready, runs the sweep at a line of input, and stays until killed."""

import os
import sys

from dask.distributed import Client
from dask_jobqueue import SLURMCluster

if __name__ == "__main__":
    jobs, tasks, line = int(sys.argv[1]), int(sys.argv[2]), sys.argv[3]
    cluster = SLURMCluster(
        cores=1,
        memory="1GB",
        walltime="01:00:00",
        scheduler_options={"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"},
        worker_extra_args=["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"],
    )
    cluster.adapt(minimum_jobs=0, maximum_jobs=jobs)
    with Client(cluster) as client:
        print("ready", flush=True)
        sys.stdin.readline()
        client.gather(client.map(os.system, [line] * tasks, pure=False))
        sys.stdin.readline()

"""Times `spillway.Executor` on the local stack beside Dask's on a local cluster. Each runs eight calls at once.

python bench.py [CALLS]
"""

import statistics
import sys
import time
from collections.abc import Callable
from concurrent.futures import Executor

import distributed
import numpy
import spillway
from local_stack import local_stack

SLOTS = 8


def seconds(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def measure(pool: Executor, calls: int) -> dict[str, str]:
    def total(numbers: range) -> int:
        return sum(map(abs, numbers))

    def check(results: object, expected: object) -> None:
        assert results == expected

    list(pool.map(time.sleep, [0.5] * SLOTS))
    trips = [seconds(lambda: pool.submit(abs, -1).result()) for _ in range(max(calls // 20, 3))]
    empty = seconds(lambda: check(list(pool.map(abs, range(calls))), list(range(calls))))
    # Dask's `map` ignores `chunksize`, so both get their chunks made by hand.
    chunks = [range(start, start + 250) for start in range(0, 10_000, 250)]
    chunked = seconds(lambda: check(sum(pool.map(total, chunks)), total(range(10_000))))
    naps = max(calls // 100, 1) * SLOTS
    busy = naps * 5 / SLOTS / seconds(lambda: list(pool.map(time.sleep, [5] * naps)))
    array = numpy.random.default_rng().random(calls * 10_000)
    moved = seconds(lambda: check(pool.submit(numpy.negative, array).result()[-1], -array[-1]))
    return {
        f"One empty call, median of {len(trips)}": f"{statistics.median(trips) * 1000:.0f} ms",
        f"A map of {calls:,} empty calls": f"{calls / empty:.0f} a second",
        "A map of 10,000 in chunks of 250": f"{chunked:.2f} s",
        f"Slots busy, over {naps} calls of 5 s": f"{busy:.0%}",
        f"{array.nbytes / 1e6:.0f} MB there and back": f"{moved:.2f} s",
    }


def main() -> None:
    calls = int(sys.argv[1]) if len(sys.argv) > 1 else 400
    with local_stack(), spillway.Executor() as pool:
        ours = measure(pool, calls)
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with distributed.Client(n_workers=SLOTS, threads_per_worker=1, **local) as dask:
        theirs = measure(dask.get_executor(pure=False), calls)
    print(f"| | Spillway | Dask {distributed.__version__} |\n|---|---|---|")
    for row in ours:
        print(f"| {row} | {ours[row]} | {theirs[row]} |")


if __name__ == "__main__":
    main()

"""The demo's task: counts the primes in a range, a block at a time."""

import json
import math
import os
from pathlib import Path

BLOCK = 1_000_000


def count(start: int, stop: int) -> int:
    sieve = bytearray([1]) * (stop - start)
    for factor in (2, *range(3, math.isqrt(stop) + 1, 2)):
        first = max(factor * factor, -(-start // factor) * factor) - start
        sieve[first::factor] = bytes(len(range(first, len(sieve), factor)))
    return sum(sieve)


def main() -> None:
    task = json.loads(Path(os.environ["SPILLWAY_INPUT"]).read_text())
    start, stop = max(2, task["from"]), task["to"]
    primes = sum(count(block, min(block + BLOCK, stop)) for block in range(start, stop, BLOCK))
    Path(os.environ["SPILLWAY_OUTPUT"]).write_text(json.dumps({"primes": primes}))


if __name__ == "__main__":
    main()

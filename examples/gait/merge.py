"""Makes one table of every subject's heel strikes. The folder `strikes` holds a folder for each trial before it."""

import csv
import json
import os
from pathlib import Path


def main() -> None:
    measured = sorted(Path(os.environ["SPILLWAY_INPUT_DIR"], "strikes").glob("*/*.json"), key=lambda path: path.name)
    with open(Path(os.environ["SPILLWAY_OUTPUT_DIR"], "cadence.csv"), "w", newline="") as file:
        table = csv.writer(file, lineterminator="\n")
        table.writerow(["subject", "strides", "steps_per_minute"])
        for path in measured:
            times = json.loads(path.read_text())
            stride_seconds = (times[-1] - times[0]) / (len(times) - 1)
            table.writerow([path.stem, len(times), round(120 / stride_seconds)])


if __name__ == "__main__":
    main()

"""Finds the heel strikes in one subject's recording. Its input is that subject's row of subjects.csv."""

import json
import os
from pathlib import Path

# Far enough apart that noise cannot make one strike into two.
LIFTED_MM = 100
LANDED_MM = 40


def strikes(heights: list[float], rate_hz: float) -> list[float]:
    times, is_lifted = [], False
    for frame, height in enumerate(heights):
        if is_lifted and height < LANDED_MM:
            times.append(frame / rate_hz)
        is_lifted = height > (LANDED_MM if is_lifted else LIFTED_MM)
    return times


def main() -> None:
    row = json.loads(Path(os.environ["SPILLWAY_INPUT"]).read_text())
    recording = Path(os.environ["SPILLWAY_INPUT_DIR"], "walks", f"{row['subject']}.csv")
    # The recording ends with the heel on the ground.
    heights = [float(line) for line in recording.read_text().splitlines()[1:]] + [0.0]
    times = strikes(heights, row["rate_hz"])
    Path(os.environ["SPILLWAY_OUTPUT_DIR"], f"{row['subject']}.json").write_text(json.dumps(times))
    Path(os.environ["SPILLWAY_OUTPUT"]).write_text(json.dumps({"strides": len(times)}))


if __name__ == "__main__":
    main()

"""Stands in for a motion-capture session: writes 30 s of each subject's heel height into the folder that is named.

Each subject walks at the cadence that expected.csv gives, under a marker's noise. The trials never see that file.
"""

import csv
import math
import random
import sys
from pathlib import Path

SECONDS = 30
LIFT_MM = 180
NOISE_MM = 6


def rows(name: str) -> list[dict[str, str]]:
    with open(Path(__file__).with_name(name), newline="") as file:
        return list(csv.DictReader(file))


def main(folder: Path) -> None:
    folder.mkdir(exist_ok=True)
    cadences = {row["subject"]: int(row["steps_per_minute"]) for row in rows("expected.csv")}
    for row in rows("subjects.csv"):
        subject, rate = row["subject"], int(row["rate_hz"])
        noise, strides_a_second = random.Random(subject), cadences[subject] / 120
        lifts = (max(0.0, -math.sin(2 * math.pi * strides_a_second * frame / rate)) for frame in range(SECONDS * rate))
        heights = (f"{LIFT_MM * lift + noise.gauss(0, NOISE_MM):.1f}\n" for lift in lifts)
        (folder / f"{subject}.csv").write_text("heel_mm\n" + "".join(heights))


if __name__ == "__main__":
    main(Path(sys.argv[1]))

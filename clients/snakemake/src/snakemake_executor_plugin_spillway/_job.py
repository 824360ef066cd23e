"""Runs one job on a worker: lays out the working folder, calls Snakemake, and hands in what that made.

It is sent along, so it imports only the standard library.
"""

import json
import os
import shutil
import signal
import subprocess
import sys
import tarfile
import time
from pathlib import Path
from typing import Any

# The members of an archive that say what to do with the others, which are named by their places in these lists.
CONTENTS = "contents.json"
PYTHON_VARIABLE = "JOB_PYTHON"


def stored_name(path: str) -> str:
    """Where a product lies among the trial's files. Its path may lead out of the working folder."""
    return "/".join("%2E%2E" if part == ".." else part for part in path.split("/"))


def unpack(name: str, sent: Path) -> dict[str, Any]:
    with tarfile.open(sent / name) as archive:
        contents: dict[str, Any] = json.load(archive.extractfile(CONTENTS) or sys.exit(f"{name} is damaged"))
        members = {member.name: member for member in archive}
        for folder in contents["folders"]:
            os.makedirs(folder, exist_ok=True)
        for place, (path, mode, modified) in enumerate(contents["files"]):
            Path(path).parent.mkdir(parents=True, exist_ok=True)
            if (member := members.get(str(place))) and (packed := archive.extractfile(member)):
                with open(path, "wb") as file:
                    shutil.copyfileobj(packed, file)
            else:
                shutil.move(sent / f"{name}.{place}", path)
            os.chmod(path, mode | 0o600)
            # Snakemake refuses an output that is older than an input, and the sender's clock may be ahead.
            os.utime(path, (min(modified, time.time() - 1),) * 2)
    return contents


def stand_in(names: list[str], own: set[str], nowhere: Path) -> None:
    """The Snakefile is read again here, and `glob_wildcards` must find what it found there.

    So each file that was not sent is a link to nothing: it is listed, and reading it fails.
    """
    nowhere.mkdir()
    for place, name in enumerate(names):
        path = Path(name)
        if own.isdisjoint(map(str, (path, *path.parents))) and not os.path.lexists(path):
            if name.endswith("/"):
                path.mkdir(parents=True)
            else:
                path.symlink_to(nowhere / str(place))


def keep(source: str | Path, target: str | Path) -> None:
    try:
        os.link(os.path.realpath(source), target)
    except OSError:  # In a container the two folders are separate mounts.
        shutil.copy2(source, target)


def hand_in(products: list[str], folder: Path) -> None:
    """A link stands for what it leads to, which may be an input."""
    for product in products:
        target = folder / stored_name(product)
        if not target.exists() and (os.path.isdir(product) or os.path.isfile(product)):
            target.parent.mkdir(parents=True, exist_ok=True)
            if os.path.isdir(product):
                shutil.copytree(product, target, copy_function=keep, ignore_dangling_symlinks=True)
            else:
                keep(product, target)


def main() -> None:
    sent, scratch = Path(os.environ["SPILLWAY_INPUT_DIR"], ".snakemake"), Path(os.environ["SPILLWAY_SCRATCH"])
    # Under the names of the sender's folders, so that a path through `..` leads to the same place.
    work = scratch / "root" / json.loads(Path(os.environ["SPILLWAY_INPUT"]).read_bytes())["folder"].lstrip("/")
    work.mkdir(parents=True)
    os.chdir(work)
    sources, job = unpack("sources", sent), unpack("job", sent)
    stand_in(sources["names"], {*job["inputs"], *job["products"]}, scratch / "not-sent")
    environment = {"XDG_CACHE_HOME": str(scratch / "cache"), **os.environ, **job["environment"]}
    # Snakemake gets the signal too, and its logs are still to be handed in.
    signal.signal(signal.SIGTERM, lambda *_: None)
    (scratch / "job.sh").write_text(job["command"], encoding="utf-8")
    code = subprocess.call(["sh", scratch / "job.sh"], env={**environment, PYTHON_VARIABLE: sys.executable})
    hand_in(job["products"], Path(os.environ["SPILLWAY_OUTPUT_DIR"]))
    sys.exit(code if code >= 0 else 128 - code)


if __name__ == "__main__":
    main()

"""The sender's side of `_job`: packs local files for a trial, and puts its products in their places."""

import io
import json
import os
import shutil
import stat
import tarfile
import tempfile
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from snakemake_interface_common.exceptions import WorkflowError

from . import _job
from ._spillway import Client

# These are uploaded by themselves, so that jobs share them, in the bucket and in a worker's cache.
LARGE_BYTES = 1 << 20
# The addresses of two archives' large files must fit the 32 KiB of a submit's `files`.
MAX_LARGE_FILES = 60


def relative(path: str) -> str | None:
    """None for an absolute path outside the working folder, which means the worker's own file."""
    is_foreign = os.path.isabs(path) and not Path(os.path.normpath(path)).is_relative_to(os.getcwd())
    return None if is_foreign else os.path.relpath(path)


def walk(path: str, above: tuple[str, ...] = ()) -> Iterator[str]:
    """A link stands for what it leads to."""
    yield path
    if os.path.isdir(path):
        if (real := os.path.realpath(path)) in above:
            raise WorkflowError(f"{path} is a link to a folder that holds it")
        for name in sorted(os.listdir(path)):
            yield from walk(os.path.join(path, name), (*above, real))


def visible_names() -> Iterator[str]:
    """All in the working folder that is not hidden, the shallowest first. A folder's name ends in a slash."""
    folders, seen = [""], {os.getcwd()}
    for folder in folders:
        for entry in sorted(os.scandir(folder or "."), key=lambda it: it.name):
            if entry.name.startswith(".") or entry.name == "__pycache__":
                continue
            yield (name := folder + entry.name + ("/" if os.path.isdir(entry) else ""))
            is_new = name.endswith("/") and os.path.realpath(entry) not in seen
            if is_new and os.access(entry, os.R_OK | os.X_OK):
                seen.update([os.path.realpath(entry)] if entry.is_symlink() else [])
                folders.append(name)


class Uploader:
    def __init__(self, client: Client) -> None:
        self._client = client
        # A reference genome is not hashed again for each job. After an hour the client looks whether it is still there.
        self._large: dict[tuple[str, int, int, int], str] = {}

    def pack(self, name: str, paths: Iterable[str], **more: Any) -> dict[str, str]:
        """Returns the `files` from which `_job.unpack(name)` makes these paths, and gives back `more`."""
        found = sorted({inner for path in paths for inner in walk(path)})
        files = [(path, os.stat(path)) for path in found if os.path.isfile(path)]
        by_size = sorted(range(len(files)), key=lambda place: -files[place][1].st_size)[:MAX_LARGE_FILES]
        large = {place for place in by_size if files[place][1].st_size >= LARGE_BYTES}
        contents = {
            "folders": [path for path in found if os.path.isdir(path)],
            "files": [(path, stat.S_IMODE(it.st_mode), it.st_mtime) for path, it in files],
            **more,
        }
        sources = {f".snakemake/{name}.{place}": self._upload_large(*files[place]) for place in large}
        with tempfile.NamedTemporaryFile(dir=".snakemake") as packed:
            with tarfile.open(fileobj=packed, mode="w") as archive:
                text = json.dumps(contents).encode()
                archive.addfile(member(_job.CONTENTS, len(text)), io.BytesIO(text))
                for place, (path, it) in enumerate(files):
                    if place not in large:
                        with open(path, "rb") as file:
                            archive.addfile(member(str(place), it.st_size), file)
            packed.flush()
            return {**sources, f".snakemake/{name}": self._client.upload(packed.name)}

    def _upload_large(self, path: str, it: os.stat_result) -> str:
        key = (path, it.st_size, it.st_ctime_ns, int(time.time() // 3600))
        if key not in self._large:
            self._large[key] = self._client.upload(os.path.abspath(path))
        return self._large[key]


def member(name: str, size: int) -> tarfile.TarInfo:
    info = tarfile.TarInfo(name)
    info.size = size
    return info


def install(products: Iterable[str], fetched: Path) -> None:
    """Only what the job declared is taken from the worker. It is dated by this clock, as its inputs are."""
    now = time.time()
    for product in sorted(products):
        if (source := fetched / _job.stored_name(product)).exists():
            for path in walk(str(source)):
                os.utime(path, (now, now))
            if os.path.isdir(product) and not os.path.islink(product):
                shutil.rmtree(product)
            elif os.path.lexists(product):
                os.remove(product)
            Path(product).parent.mkdir(parents=True, exist_ok=True)
            shutil.move(source, product)

"""The client's side of a pickled call: what is sent to `_worker`, and what comes back."""

import base64
import functools
import io
import linecache
import operator
import pickle
import py_compile
import re
import shutil
import tempfile
import weakref
import zipfile
from collections.abc import Sequence
from pathlib import Path
from types import CodeType
from typing import IO, Any

import cloudpickle

from . import _worker
from ._deployment import Json
from ._errors import RemoteError, SpillwayError, failure
from ._files import Files

IN_MEMORY_BYTES = 1 << 20
# An input is copied for each member of an array, and a file is fetched once for each worker.
MAX_INPUT_BYTES = 2_000
# No shell expands a variable in a command, so Python does.
BOOT = (
    "import os, sys; sys.path.insert(0, os.environ['SPILLWAY_INPUT_DIR'] + '/.spillway/runner.zip'); "
    "import spillway_worker; spillway_worker.main()"
)
NAMELESS = "<dynamic-code>"
BARE_FRAME = re.compile(r'^  File "(.*)", line (\d+), in .*\n(?!    )', re.MULTILINE)


class RemoteTraceback(Exception):
    """The cause of an exception that was raised on a worker."""

    def __str__(self) -> str:
        return f"on the worker, in trial {self.args[0]}\n{self.args[1].rstrip()}"


class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Puts back the names of files, which cloudpickle drops from code and a traceback needs."""

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, CodeType) and value.co_filename != NAMELESS:
            named = operator.methodcaller("replace", co_filename=value.co_filename)
            return named, (value.replace(co_filename=NAMELESS),)
        return super().reducer_override(value)


class Pickle:
    """A value as it was when it was submitted. A large one waits on the disk."""

    def __init__(self, value: Any) -> None:
        self._data, self._path = b"", None
        with tempfile.SpooledTemporaryFile(IN_MEMORY_BYTES) as file:
            Pickler(file).dump(value)
            self.size, self.sha256 = file.tell(), _worker.sha256_of(file)
            file.seek(0)
            if self.size <= IN_MEMORY_BYTES:
                self._data = file.read()
                return
            # By name, as a file that stayed open for each call would use up the process's limit.
            with tempfile.NamedTemporaryFile(prefix="spillway-", delete=False) as kept:
                self._path = Path(kept.name)
                weakref.finalize(self, self._path.unlink, missing_ok=True)
                shutil.copyfileobj(file, kept)

    def open(self) -> IO[bytes]:
        return io.BytesIO(self._data) if self._path is None else self._path.open("rb")


@functools.cache
def runner() -> bytes:
    """A zip file for `sys.path`. With its bytecode, no trial spends time compiling."""
    sources = {"spillway_worker.py": Path(_worker.__file__)}
    sources |= {f"cloudpickle/{path.name}": path for path in sorted(Path(cloudpickle.__file__).parent.glob("*.py"))}
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive, tempfile.TemporaryDirectory() as scratch:
        for name, path in sources.items():
            unchecked = py_compile.PycInvalidationMode.UNCHECKED_HASH
            py_compile.compile(str(path), f"{scratch}/code", name, doraise=True, invalidation_mode=unchecked)
            archive.writestr(zipfile.ZipInfo(name), path.read_bytes())
            archive.writestr(zipfile.ZipInfo(f"{name}c"), Path(scratch, "code").read_bytes())
    return packed.getvalue()


def pack(files: Files, tenant: str, function: Pickle, arguments: Sequence[Pickle]) -> tuple[Json, dict[str, str]]:
    """Uploads what is not there yet. Returns the `input` and `files` of an array with a member for each."""
    request: Json = {"python": _worker.python_version(), "count": len(arguments)}
    archive = io.BytesIO(runner())
    sources = {".spillway/runner.zip": files.upload_bytes(tenant, archive, _worker.sha256_of(archive))}
    with function.open() as file:
        sources[".spillway/function"] = files.upload_bytes(tenant, file, function.sha256)
    if sum(it.size for it in arguments) <= MAX_INPUT_BYTES:
        request["arguments"] = [base64.b64encode(it.open().read()).decode() for it in arguments]
        return request, sources
    with tempfile.SpooledTemporaryFile(IN_MEMORY_BYTES) as joined:
        offsets = []
        for it in arguments:
            offsets.append(_worker.OFFSET.pack(joined.tell()))
            with it.open() as file:
                shutil.copyfileobj(file, joined)
        joined.write(b"".join(offsets))
        sources[".spillway/arguments"] = files.upload_bytes(tenant, joined, _worker.sha256_of(joined))
    return request, sources


def unpack(files: Files, outcome: Json) -> list[Any] | BaseException:
    """The values of the trial's calls, or what it raised. The outcome must be of a trial that this process sent."""
    output = outcome["output"]
    if not isinstance(output, dict) or not (outcome["state"] == "succeeded" or "raised" in output):
        if outcome["state"] == "succeeded":
            return RemoteError(f"trial {outcome['id']!r} ended its process before the call returned")
        return failure(outcome)
    if "pickle" not in output and "sha256" not in output:
        return RemoteError(output["raised"])
    with tempfile.SpooledTemporaryFile(IN_MEMORY_BYTES) as file:
        if "pickle" in output:
            file.write(base64.b64decode(output["pickle"]))
        elif outcome["files"] is None:
            return failure(outcome)
        else:
            files.fetch(outcome["files"] + _worker.RESULT_FILE, output["size"], file)
            if _worker.sha256_of(file) != output["sha256"]:
                return SpillwayError(f"the result of trial {outcome['id']!r} is not the one that its call returned")
        file.seek(0)
        try:
            loaded = pickle.load(file)
        except BaseException as error:  # Unpickling runs code, which may even exit.
            what = output.get("raised", f"trial {outcome['id']!r} returned a value")
            unloadable = RemoteError(f"{what}, which cannot be unpickled here: {type(error).__name__}: {error}")
            unloadable.__cause__ = error
            return unloadable
    return _exception(outcome, *loaded) if "raised" in output else list(loaded)


def _exception(outcome: Json, whole: Any, trace: str) -> BaseException:
    error: BaseException = RemoteError(outcome["output"]["raised"]) if whole is None else whole
    if isinstance(whole, tuple):
        kind, args, attributes = whole
        error = kind.__new__(kind)
        error.args = args
        vars(error).update(attributes)
    error.__cause__ = RemoteTraceback(outcome["id"], BARE_FRAME.sub(_with_source, trace))
    return error


def _with_source(frame: re.Match[str]) -> str:
    """The worker has the code of a script or of a notebook's cell, and only this process has its text."""
    source = linecache.getline(frame[1], int(frame[2])).strip()
    return f"{frame[0]}    {source}\n" if source else frame[0]

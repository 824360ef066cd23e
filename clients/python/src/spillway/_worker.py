"""Runs pickled calls on a worker. The client sends it along, beside cloudpickle, so it imports nothing else of ours.

It must load on an older Python too, to say that the versions differ.
"""

from __future__ import annotations

import base64
import hashlib
import json
import os
import pickle
import platform
import struct
import sys
import traceback
from typing import IO, Any

# In base64, within the 64 KiB of an output.
MAX_INLINE_BYTES = 45_000
MAX_TEXT = 2_000
RESULT_FILE = "result.pickle"
# The file of an array's arguments ends with the offset of each member's.
OFFSET = struct.Struct("<Q")


class CannotLoad(Exception):
    """The call never began."""


def python_version() -> str:
    """Pickled code runs only where this is the same."""
    return f"{platform.python_implementation()} {sys.version_info[0]}.{sys.version_info[1]}"


class Result:
    """Takes a pickle of any size. A small one travels in the trial's output, and a large one as its output file."""

    def __init__(self) -> None:
        self.path = os.path.join(os.environ["SPILLWAY_OUTPUT_DIR"], RESULT_FILE)

    def store(self, value: Any) -> dict[str, Any]:
        import cloudpickle

        with open(self.path, "w+b") as file:
            try:
                cloudpickle.dump(value, file)
                size = file.tell()
                file.seek(0)
                if size > MAX_INLINE_BYTES:
                    return {"size": size, "sha256": sha256_of(file)}
                inline = base64.b64encode(file.read()).decode()
            except BaseException:
                os.remove(self.path)
                raise
        os.remove(self.path)
        return {"pickle": inline}


def sha256_of(file: IO[bytes]) -> str:
    sha256 = hashlib.sha256()
    file.seek(0)
    for block in iter(lambda: file.read(1 << 20), b""):
        sha256.update(block)
    return sha256.hexdigest()


def load(request: dict[str, Any]) -> tuple[Any, list[tuple[Any, Any]]]:
    if request["python"] != python_version():
        raise CannotLoad(
            f"the call was pickled by {request['python']}, and the worker's {sys.executable} is {python_version()}; "
            "use one version on both sides, or name another of the worker's with Executor(python=...)"
        )
    folder, index = os.environ["SPILLWAY_INPUT_DIR"], int(os.environ.get("SPILLWAY_INDEX", 0))
    try:
        with open(os.path.join(folder, ".spillway", "function"), "rb") as file:
            function = pickle.load(file)
        if "arguments" in request:
            return function, pickle.loads(base64.b64decode(request["arguments"][index]))
        with open(os.path.join(folder, ".spillway", "arguments"), "rb") as file:
            file.seek(OFFSET.size * (index - request["count"]), os.SEEK_END)
            file.seek(OFFSET.unpack(file.read(OFFSET.size))[0])
            return function, pickle.load(file)
    except ModuleNotFoundError as error:
        error.msg = (
            f"{error.msg} in the worker's {sys.executable}; install it there, or if it is your own, send it along "
            "with cloudpickle.register_pickle_by_value(module)"
        )
        error.args = (error.msg,)
        raise


def survives(value: Any) -> bool:
    import cloudpickle

    try:
        copy = pickle.loads(cloudpickle.dumps(value))
        return not isinstance(value, BaseException) or (type(copy), str(copy)) == (type(value), str(value))
    except Exception:
        return False


def describe(error: BaseException, result: Result) -> dict[str, Any]:
    """With its traceback, which pickle drops. The text stands in where the client cannot load the rest."""
    frames = error.__traceback__ and error.__traceback__.tb_next
    trace = "".join(traceback.format_exception(type(error), error, frames))
    sys.stderr.write(trace)
    summary = "".join(traceback.format_exception_only(type(error), error)).strip()
    described = {"raised": summary[:MAX_TEXT].encode("ascii", "backslashreplace").decode()[:MAX_TEXT]}
    whole: Any = error
    if not survives(error):
        # Pickle calls the class with `args`, which an `__init__` of its own may not take.
        args = tuple(arg if survives(arg) else repr(arg) for arg in error.args)
        whole = (type(error), args, {name: value for name, value in vars(error).items() if survives(value)})
    return {**described, **result.store((whole if whole is error or survives(whole) else None, trace))}


def main() -> None:
    with open(os.environ["SPILLWAY_INPUT"]) as file:
        request = json.load(file)
    process = os.getpid()
    # The function may change or clear the environment.
    output_path, result = os.environ["SPILLWAY_OUTPUT"], Result()
    try:
        function, calls = load(request)
        values = []
        for args, kwargs in calls:  # A comprehension would be a frame of the traceback.
            values.append(function(*args, **kwargs))
        output = result.store(values)
    except CannotLoad as error:
        print(error, file=sys.stderr)
        output = {"raised": str(error)}
    except BaseException as error:
        if os.getpid() != process:  # A child that the function forked is leaving.
            raise
        output = describe(error, result)
    with open(output_path, "w") as file:
        json.dump(output, file)
    sys.exit(1 if "raised" in output else 0)

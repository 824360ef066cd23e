"""A `spillway local` for the packages' tests and benchmarks, with this process pointed at it."""

import os
import shlex
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")

CLIENTS = Path(__file__).resolve().parent
# For the Pythons that the tests start, as pytest.ini has it for their own.
SOURCES = f"{CLIENTS}/python/src:{CLIENTS}/snakemake/src"
SPILLWAY = CLIENTS.parent / os.environ.get("CARGO_TARGET_DIR", "target") / "debug" / "spillway"


def wait_for(what: str, look: Callable[[], T], seconds: float = 120) -> T:
    deadline = time.monotonic() + seconds
    while not (found := look()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.05)
    return found


def source(folder: Path) -> None:
    """Leaves no variable that could lead anywhere but to the stack."""
    for name in [name for name in os.environ if name.startswith(("AWS_", "SPILLWAY_"))]:
        del os.environ[name]
    for line in (folder / "env").read_text().splitlines():
        name, _, value = shlex.split(line)[1].partition("=")
        os.environ[name] = value
    assert os.environ["AWS_ENDPOINT_URL"].startswith("http://127.0.0.1:")


@contextmanager
def local_stack() -> Iterator[Path]:
    """Yields the stack's folder. SPILLWAY_TEST_STACK names that of one that runs already."""
    if running := os.environ.get("SPILLWAY_TEST_STACK"):
        source(Path(running))
        yield Path(running)
        return
    # The workers' `python3` is this one.
    environment = {**os.environ, "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    with tempfile.TemporaryDirectory(prefix="spillway-test-") as scratch:
        folder, config = Path(scratch, "stack"), CLIENTS / "spillway.toml"
        command = [str(SPILLWAY), "local", "--config", str(config), "--dir", str(folder), "--boot-time", "1s"]
        with subprocess.Popen(command, env=environment, stdin=subprocess.DEVNULL) as local:
            try:
                # The first start installs the emulators.
                wait_for("the stack", lambda: (folder / "env").exists() or local.poll() is not None, 900)
                source(folder)
                yield folder
            finally:
                local.terminate()

import json
import linecache
import math
import os
import re
import signal
import subprocess
import sys
import threading
import time
import traceback
from collections.abc import Callable
from concurrent import futures
from pathlib import Path
from typing import Any

import numpy
import pytest
import spillway
from local_stack import CLIENTS, wait_for
from spillway import Client, Executor, _worker


def blocker(folder: Path) -> Callable[..., Any]:
    """A function that notes its process in the folder, and returns when `go` is there."""

    def block(name: Any = "it") -> Any:
        (folder / f"{name}.new").write_text(str(os.getpid()))
        (folder / f"{name}.new").rename(folder / f"{name}.pid")
        while not (folder / "go").exists():
            time.sleep(0.05)
        return name

    return block


def started(folder: Path, name: Any = "it") -> int:
    wait_for(f"call {name} to start", (folder / f"{name}.pid").exists)
    return int((folder / f"{name}.pid").read_text())


def states(pool: Executor) -> list[str]:
    return sorted(row["state"] for row in pool.client.results(pool.batch))


def sent(calls: Any) -> list[Any]:
    batches = [parameters["Entries"] for name, parameters in calls if name == "SendMessageBatch"]
    return [json.loads(entry["MessageBody"]) for batch in batches for entry in batch]


def test_values_of_any_kind_and_size_go_there_and_back(pool: Executor) -> None:
    class Point:
        x = 1

    large, scale = numpy.random.default_rng(1).random(1_200_000), 2
    nan, point, doubled, many = (
        pool.submit(lambda: float("nan")),
        pool.submit(lambda it, *, fn: (it, fn), Point(), fn=None),
        pool.submit(lambda it: it * scale, large),
        pool.map(lambda text, count: text * count, ["é" * 900] * 3, [0, 1, 100]),
    )
    assert math.isnan(nan.result()) and type(point.result()[0]) is Point
    assert (doubled.result() == large * 2).all()
    assert [len(it) for it in many] == [0, 900, 90_000]


def test_an_exception_comes_back_as_itself(pool: Executor) -> None:
    class Diverged(ArithmeticError):
        def __init__(self, step: int, loss: float) -> None:
            super().__init__(f"loss {loss} at step {step}")
            self.step, self.lock = step, threading.Lock()

    def train() -> None:
        raise Diverged(3, math.inf)

    def huge() -> None:
        raise ValueError("é" * 100_000)

    own, plain, large = pool.submit(train), pool.submit(open, "/no/such"), pool.submit(huge)
    with pytest.raises(Diverged, match="^loss inf at step 3$") as raised:
        own.result()
    assert raised.value.step == 3
    assert "in train\n    raise Diverged(3, math.inf)" in "".join(traceback.format_exception(raised.value))
    assert (type(plain.exception()), plain.exception().filename) == (FileNotFoundError, "/no/such")
    assert large.exception().args == ("é" * 100_000,)
    assert "Diverged: loss inf at step 3" in pool.client.trial(own.trial_id).wait()["summary"]


def test_a_traceback_has_the_lines_of_a_notebooks_cell(pool: Executor, monkeypatch: pytest.MonkeyPatch) -> None:
    cell, names = "def train(rate):\n    return [1 / it for it in rate]\n", {"__name__": "__main__"}
    monkeypatch.setitem(linecache.cache, "/no/such/cell.py", (len(cell), None, cell.splitlines(True), "cell.py"))
    exec(compile(cell, "/no/such/cell.py", "exec"), names)
    cause = str(pool.submit(names["train"], [0]).exception().__cause__)
    assert '"/no/such/cell.py", line 2, in train\n    return [1 / it for it in rate]\n' in cause


def test_what_cannot_travel_fails_only_its_own_call(pool: Executor) -> None:
    def foreign() -> Any:
        Path("only_there.py").write_text("class Thing: pass")
        sys.path.insert(0, os.getcwd())
        return __import__("only_there").Thing()

    failing = [
        (pool.submit(id, threading.Lock()), TypeError, "cannot pickle"),
        (pool.submit(lambda: threading.Lock()), TypeError, "cannot pickle"),
        (pool.submit(foreign), spillway.RemoteError, "cannot be unpickled here.*only_there"),
        (pool.submit(os._exit, 0), spillway.RemoteError, "before the call returned"),
        (pool.submit(lambda: os.kill(os.getpid(), signal.SIGKILL)), spillway.TrialFailed, "SIGKILL|signal 9"),
    ]
    for future, kind, cause in failing:
        with pytest.raises(kind, match=cause):
            future.result()
    assert pool.submit(abs, -1).result() == 1


def test_a_worker_needs_only_python_and_names_what_it_lacks(client: Client) -> None:
    with Executor(client=client, python=[sys.executable, "-I", "-S"]) as pool:
        plain, needy = pool.submit(lambda: sys.flags.no_site), pool.submit(lambda: numpy.zeros(1))
    assert plain.result() == 1
    with pytest.raises(ModuleNotFoundError, match="'numpy' in the worker's /"):
        needy.result()


def test_another_python_is_named(pool: Executor, monkeypatch: pytest.MonkeyPatch) -> None:
    theirs = _worker.python_version()
    monkeypatch.setattr(_worker, "python_version", lambda: "CPython 3.99")
    with pytest.raises(spillway.RemoteError, match=f"pickled by CPython 3.99, .* is {theirs}"):
        pool.submit(abs, 1).result()


def test_a_task_that_takes_no_command_gets_the_lines_to_add(client: Client) -> None:
    for task in ("nothing", "twice"):
        with pytest.raises(spillway.Rejected, match=rf"\[tasks.{task}\]\nany_command = true"):
            Executor(task, client=client)


def test_calls_get_the_executors_settings(client: Client, tmp_path: Path) -> None:
    (tmp_path / "w").write_text("weights")
    with Executor(client=client, tenant="ada", needs={"cpus": 2}, timeout=90, files={"w": tmp_path / "w"}) as pool:
        future = pool.submit(lambda: Path(os.environ["SPILLWAY_INPUT_DIR"], "w").read_text())
    status = client.trial(future.trial_id).status()
    assert (future.result(), status["tenant"], status["batch"]) == ("weights", "ada", pool.batch)
    assert (status["needs"]["cpus"], status["timeout_seconds"]) == (2, 90)
    with Executor(client=client, needs={"gpus": 8}) as pool, pytest.raises(spillway.TrialFailed) as failed:
        pool.submit(abs, 1).result()
    assert failed.value.outcome["code"] == "no_fit"


@pytest.mark.last
def test_a_map_of_10000_is_one_message_and_one_cancel(client: Client, calls: Any) -> None:
    ballast = os.urandom(100_000)
    with Executor(client=client, max_workers=1) as pool:
        results = pool.map(lambda n: (n * n, len(ballast)) if n < 3 else time.sleep(600), range(10_000))
        assert [next(results) for _ in range(3)] == [(0, 100_000), (1, 100_000), (4, 100_000)]
        pool.terminate()
    assert [(it.get("array"), it.get("action")) for it in sent(calls)] == [(10_000, None), (None, "cancel")]
    assert sum(ballast in it["Body"] for name, it in calls if name == "PutObject") == 1


def test_a_map_goes_in_chunks_and_may_be_endless(pool: Executor) -> None:
    assert list(pool.map(abs, range(-10_000, 0), chunksize=3_000)) == list(range(10_000, 0, -1))
    assert list(pool.map(abs, [])) == []
    assert states(pool) == ["succeeded"] * 4
    endless = pool.map(abs, iter(lambda: -1, 0), buffersize=1)
    assert [next(endless), next(endless)] == [1, 1]


def test_only_a_call_that_waits_can_be_cancelled(client: Client, tmp_path: Path) -> None:
    with Executor(client=client, max_workers=1) as pool:
        first = pool.submit(blocker(tmp_path), 0)
        started(tmp_path, 0)
        second, third, fourth = (pool.submit(blocker(tmp_path), name) for name in (1, 2, 3))
        wait_for("the calls to be sent", lambda: len(client.results(pool.batch, wait=False)) == 4)
        assert (first.cancel(), first.running(), third.cancel(), third.cancel()) == (False, True, True, True)
        assert futures.wait([first, third], timeout=0).done == {third}
        assert client.trial(third.trial_id).wait()["state"] == "cancelled"
        (tmp_path / "go").touch()
    assert [first.result(), second.result(), fourth.result()] == [0, 1, 3] and not (tmp_path / "2.pid").exists()


def test_shutdown_cancels_those_that_wait_and_waits_for_the_rest(client: Client, tmp_path: Path) -> None:
    pool = Executor(client=client, max_workers=1)
    results = pool.map(blocker(tmp_path), range(4))
    started(tmp_path, 0)
    pool.shutdown(wait=False, cancel_futures=True)
    cancelled = lambda: client.trials(batch=pool.batch, state="cancelled")  # noqa: E731
    wait_for("the cancels", lambda: len(cancelled()) == 3)
    (tmp_path / "go").touch()
    pool.shutdown()
    assert next(results) == 0 and states(pool) == ["cancelled"] * 3 + ["succeeded"]
    with pytest.raises(futures.CancelledError):
        next(results)


def test_a_cancel_from_elsewhere_ends_the_futures(client: Client, tmp_path: Path) -> None:
    with Executor(client=client, max_workers=1) as pool:
        running = pool.submit(blocker(tmp_path))
        wait_for("the call to run", running.running)
        waiting = pool.submit(abs, 1)
        client.cancel(batch=pool.batch, reason="too dear")
    with pytest.raises(futures.CancelledError, match="too dear"):
        running.result()
    assert waiting.cancelled()


def test_a_stranger_in_the_batch_is_never_unpickled(pool: Executor, tmp_path: Path) -> None:
    class Marks:
        def __reduce__(self) -> Any:
            return open, (str(tmp_path / "unpickled"), "w")

    stranger = Executor(client=pool.client, batch=pool.batch)
    stranger._dispatcher._deliver = lambda outcomes: None
    future = stranger.submit(Marks)
    assert "pickle" in pool.client.trial(wait_for("its id", lambda: future.trial_id)).result()
    assert pool.submit(abs, -1).result() == 1 and states(pool) == ["succeeded"] * 2
    stranger.terminate()
    assert not (tmp_path / "unpickled").exists()


def test_futures_outlast_a_lost_network(pool: Executor, monkeypatch: pytest.MonkeyPatch) -> None:
    def fail_once(owner: Any, name: str) -> None:
        def fail(*_: Any) -> None:
            monkeypatch.setattr(owner, name, real)
            raise spillway.Unavailable("no network")

        real = getattr(owner, name)
        monkeypatch.setattr(owner, name, fail)

    for owner, name in [(pool.client._aws, "send"), (pool.client._aws, "get_many"), (pool.client._files, "fetch")]:
        fail_once(owner, name)
    assert pool.submit(bytes, 100_000).result() == bytes(100_000)


def script(text: str, *args: Any) -> subprocess.Popen[str]:
    command = [sys.executable, "-c", f"import atexit, os, pathlib, spillway, sys, time\n{text}", *map(str, args)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def test_the_interpreter_waits_for_calls_and_then_takes_no_more() -> None:
    text = """
pool = spillway.Executor()
atexit.register(pool.submit, abs, 1)
pool.submit(bytes, 9 << 20).add_done_callback(lambda it: print(len(it.result())))
"""
    out, err = script(text).communicate()
    assert out == f"{9 << 20}\n" and "RuntimeError: cannot schedule new futures" in err


@pytest.mark.parametrize("waits", ["with pool: future.result()", "pool.shutdown()"])
def test_ctrl_c_ends_what_runs(client: Client, tmp_path: Path, waits: str) -> None:
    text = f"""
def block(path):
    path.with_suffix(".new").write_text(str(os.getpid()))
    path.with_suffix(".new").rename(path)
    time.sleep(600)
pool = spillway.Executor(batch=sys.argv[1])
future = pool.submit(block, pathlib.Path(sys.argv[1], "it.pid"))
{waits}
"""
    process = script(text, tmp_path)
    pid = started(tmp_path)
    process.send_signal(signal.SIGINT)
    assert "KeyboardInterrupt" in process.communicate()[1]
    assert [row["state"] for row in client.results(str(tmp_path))] == ["cancelled"]
    assert not Path(f"/proc/{pid}").exists()


def test_the_optuna_example_finds_a_good_rate(tmp_path: Path) -> None:
    printed = subprocess.check_output([sys.executable, CLIENTS.parent / "examples/optuna/search.py"], text=True)
    found = re.fullmatch(r"(\d+) fits, (\d+) diverged; the least error is (\S+), at .*\n", printed)
    assert found and found[1] == "16" and int(found[2]) > 0 and float(found[3]) < 0.05, printed

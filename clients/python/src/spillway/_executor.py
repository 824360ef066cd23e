"""`concurrent.futures` on a deployment's workers."""

import concurrent.futures
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import islice
from types import TracebackType
from typing import Any, ParamSpec, TypeVar

from ._client import Client, Source, duration, new_id
from ._deployment import body_of
from ._dispatch import Call, Dispatcher
from ._errors import Rejected
from ._pickles import BOOT, Pickle

P = ParamSpec("P")
T = TypeVar("T")

_dispatchers: "weakref.WeakSet[Dispatcher]" = weakref.WeakSet()


def _finish(dispatchers: Sequence[Dispatcher]) -> None:
    """Whoever interrupts the wait has left, and their trials must not run on at their cost."""
    try:
        for dispatcher in dispatchers:
            dispatcher.close()
            dispatcher.join()
    except KeyboardInterrupt:
        for dispatcher in dispatchers:
            dispatcher.terminate()
        raise


# As the standard executors do. It runs before their hook, which stops the threads that transfers need.
threading._register_atexit(lambda: _finish(list(_dispatchers)))  # type: ignore[attr-defined]


class Executor(concurrent.futures.Executor):
    """Runs each call as a trial of `task`, which must have `any_command = true`.

    `max_workers` limits how many run at once. `python` is the worker's interpreter, or a command that ends in one.
    The other arguments are those of `Client.submit`, for every call. All calls are in the batch `self.batch`.
    """

    def __init__(
        self,
        task: str = "python",
        *,
        needs: Mapping[str, Any] | None = None,
        tenant: str | None = None,
        batch: str | None = None,
        max_workers: int | None = None,
        priority: int | None = None,
        image: str | None = None,
        timeout: str | float | None = None,
        files: Mapping[str, Source] | None = None,
        python: str | Sequence[str] = "python3",
        client: Client | None = None,
    ) -> None:
        if max_workers is not None and max_workers <= 0:
            raise ValueError("max_workers must be greater than 0")
        self.client = client or Client()
        self.batch = new_id("calls") if batch is None else batch
        tenant = str(self.client.tenant if tenant is None else tenant)
        template = {
            "task": task,
            "args": [*([python] if isinstance(python, str) else python), "-c", BOOT],
            "files": {name: self.client._source(source, tenant) for name, source in (files or {}).items()},
            "needs": None if needs is None else dict(needs),
            "tenant": tenant,
            "batch": self.batch,
            "max_running": max_workers,
            "priority": priority,
            "image": image,
            "timeout": duration(timeout),
        }
        try:
            self.client._aws.check(body_of({**template, "id": new_id("call")}))
        except Rejected as error:
            if error.code not in ("unknown_task", "args_not_accepted"):
                raise
            advice = f"An executor needs a task such as this, and `spillway config push`:\n[tasks.{task}]"
            raise Rejected(f"{error}\n{advice}\nany_command = true", error.code) from None
        self._dispatcher = Dispatcher(self.client, template)
        self._functions: weakref.WeakValueDictionary[str, Pickle] = weakref.WeakValueDictionary()
        _dispatchers.add(self._dispatcher)

    def submit(self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> "concurrent.futures.Future[T]":
        return self._submit(fn, [[(args, kwargs)]], is_chunk=False)[0]

    def _submit(self, fn: Callable[..., Any], chunks: Iterable[list[Any]], is_chunk: bool) -> list[Call]:
        """What cannot be pickled fails its own future, as in a process pool."""
        function: Pickle | Exception
        try:
            function = Pickle(fn)
            function = self._functions.setdefault(function.sha256, function)
        except Exception as error:
            function = error
        calls = []
        for chunk in chunks:
            calls.append(call := Call(self._dispatcher, is_chunk))
            if isinstance(function, Exception):
                call.end(function)
                continue
            try:
                call.pickles = (function, Pickle(chunk))
            except Exception as error:
                call.end(error)
        self._dispatcher.add(calls)
        return calls

    def map(
        self,
        fn: Callable[..., T],
        *iterables: Iterable[Any],
        timeout: float | None = None,
        chunksize: int = 1,
        buffersize: int | None = None,
    ) -> Iterator[T]:
        """A trial makes `chunksize` calls. With `buffersize`, only that many trials are ahead of the reader."""
        if chunksize < 1:
            raise ValueError("chunksize must be >= 1.")
        if buffersize is not None and buffersize < 1:
            raise ValueError("buffersize must be None or > 0")
        deadline = None if timeout is None else time.monotonic() + timeout
        rows = zip(*iterables, strict=False)
        chunks: Iterator[list[Any]] = iter(lambda: [(args, {}) for args in islice(rows, chunksize)], [])
        calls = deque(self._submit(fn, islice(chunks, buffersize), is_chunk=True))

        def results() -> Iterator[T]:
            try:
                while calls:
                    values = calls[0].result(None if deadline is None else deadline - time.monotonic())
                    calls.popleft()
                    if buffersize is not None and (more := list(islice(chunks, 1))):
                        calls.extend(self._submit(fn, more, is_chunk=True))
                    # A value that was yielded is no longer held here.
                    values.reverse()
                    while values:
                        yield values.pop()
            finally:
                for call in calls:
                    call.cancel()

        return results()

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """As the standard one, except that Ctrl-C during the wait cancels every call."""
        calls = self._dispatcher.close()
        for call in calls if cancel_futures else ():
            call.cancel()
        if wait:
            _finish([self._dispatcher])

    def terminate(self) -> None:
        """Shuts down, and cancels every call. The processes of those that run are ended."""
        self._dispatcher.terminate()

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        if isinstance(error, KeyboardInterrupt):
            self.terminate()
        self.shutdown()

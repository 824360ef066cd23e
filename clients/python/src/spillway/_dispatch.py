"""Carries an executor's calls to the deployment and their results back, on a thread that lives while any is open."""

import logging
import threading
import time
from collections import deque
from collections.abc import Iterable
from concurrent.futures import CancelledError, Future, InvalidStateError
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from ._client import Client, cancel_body, new_id
from ._deployment import Json, body_of, each
from ._errors import Rejected, SpillwayError, TrialCancelled, Unavailable
from ._pickles import Pickle, pack, unpack
from ._watch import WINDOW, Pace, Watch

MAX_ARRAY = 100_000
# Each worker fetches the arguments of a whole array.
MAX_ARRAY_BYTES = 8 << 20
CANCELS_AT_ONCE = 200
FRESH_SECONDS = 0.1
SILENT_SECONDS = 30

log = logging.getLogger("spillway")


class Call(Future[Any]):
    """The future of one trial, which makes one call or a chunk of a map's."""

    def __init__(self, dispatcher: "Dispatcher", is_chunk: bool) -> None:
        super().__init__()
        self.is_chunk = is_chunk
        self.pickles: tuple[Pickle, Pickle] | None = None
        self.trial_id: str | None = None
        self.parcel: Parcel | None = None
        self._dispatcher, self._once = dispatcher, threading.Lock()

    def cancel(self) -> bool:
        if not (self.running() or self.done()):
            self._dispatcher.freshen(self)
        if not super().cancel():
            return False
        self.begin()
        self._dispatcher.withdraw(self)
        return True

    def begin(self) -> None:
        """Marks it as running, or if it is cancelled, tells `wait` and `as_completed`."""
        with self._condition:
            if self._once.acquire(blocking=False):
                self.set_running_or_notify_cancel()

    def end(self, outcome: list[Any] | BaseException) -> None:
        self.begin()
        with suppress(InvalidStateError):  # It was cancelled meanwhile.
            if isinstance(outcome, BaseException):
                self.set_exception(outcome)
            else:
                self.set_result(outcome if self.is_chunk else outcome[0])

    def abort(self, reason: str) -> None:
        """A future that runs cannot become a cancelled one, so it raises the same error."""
        if not Future.cancel(self):
            self.end(CancelledError(reason))
        self.begin()


@dataclass(eq=False)
class Parcel:
    """One message: calls of one function, as an array if they are several."""

    id: str
    function: Pickle | None
    arguments: list[Pickle] = field(default_factory=list)
    size: int = 0
    ids: list[str] = field(default_factory=list)
    body: str | None = None
    # How many of its calls are still wanted, and the ids of those whose cancels are still to be sent.
    wanted: int = 0
    doomed: deque[str] = field(default_factory=deque)


class Dispatcher:
    def __init__(self, client: Client, template: Json) -> None:
        self._client, self._template = client, template
        self._changed = threading.Condition()
        self._cancelling = threading.Lock()
        self._thread: threading.Thread | None = None
        self._is_closed = False
        self._new: dict[Call, None] = {}
        self._unsent: deque[Parcel] = deque()
        self._open: dict[str, Call] = {}
        self._to_cancel: dict[Parcel, None] = {}
        self._withdrawn: list[str] = []
        self._looked_at = 0.0
        # Only the thread uses these.
        self._watch, self._pace, self._warned = Watch(client._aws), Pace(), ""
        self._said_at = 0.0

    def add(self, calls: Iterable[Call]) -> None:
        with self._changed:
            if self._is_closed:
                raise RuntimeError("cannot schedule new futures after shutdown")
            if self._thread is None:
                thread = threading.Thread(target=self._run, name="spillway-executor", daemon=True)
                thread.start()
                self._thread = thread
            self._new |= dict.fromkeys(call for call in calls if not call.done())
            self._changed.notify_all()

    def close(self) -> list[Call]:
        """Takes no more calls, and returns those that are open, the earliest first."""
        with self._changed:
            self._is_closed = True
            return [*self._open.values(), *self._new]

    def join(self) -> None:
        """Returns when every call has ended and every cancel is sent."""
        if threading.current_thread() is not self._thread:
            with self._changed:
                self._changed.wait_for(self._is_idle)

    def terminate(self) -> None:
        """Cancels what runs too. It sends the cancels itself, as the thread may be in a long upload."""
        calls = self.close()
        with self._changed:
            for call in calls:
                self.withdraw(call)
        try:
            self._send_cancels()
        finally:
            for call in calls:
                call.abort("the executor was terminated")

    def withdraw(self, call: Call) -> None:
        with self._changed:
            self._new.pop(call, None)
            if call.parcel and call.trial_id and self._forget(call):
                call.parcel.doomed.append(call.trial_id)
                self._withdrawn.append(call.trial_id)
                self._to_cancel[call.parcel] = None
            self._changed.notify_all()

    def freshen(self, call: Call) -> None:
        """Whether a call can be cancelled must not rest on an old look."""
        with self._changed:
            if not (call.parcel and call.parcel.body) or time.monotonic() - self._looked_at < FRESH_SECONDS:
                return
            calls = {it.trial_id or "": it for it in (call, *islice(self._open.values(), WINDOW))}
        with suppress(SpillwayError):
            for answer in self._client._aws.get_many("/outcomes", list(calls)):
                for trial_id in answer["running"] + [it["id"] for it in answer["ended"] if it["attempt"]]:
                    calls[trial_id].begin()
        self._looked_at = time.monotonic()

    def _forget(self, call: Call) -> bool:
        with self._changed:
            if call.parcel is None or self._open.pop(call.trial_id or "", None) is None:
                return False
            call.parcel.wanted -= 1
            return True

    def _is_idle(self) -> bool:
        return not (self._new or self._open or self._to_cancel)

    def _run(self) -> None:
        next_look = 0.0
        while True:
            with self._changed:
                if self._is_idle():
                    self._thread = None
                    self._unsent.clear()
                    self._changed.notify_all()
                    return
                if not (self._new or self._unsent or self._to_cancel):
                    self._changed.wait(next_look - time.monotonic())
                self._pack_new()
            try:
                self._send_cancels()
                if self._unsent:
                    self._send(self._unsent[0])
                    self._unsent.popleft()
                    self._pace.quicken()
                    next_look = min(next_look, time.monotonic() + self._pace.pause())
                if time.monotonic() >= next_look:
                    rest = self._look()
                    next_look = time.monotonic() + self._pace.pause(rest)
            except SpillwayError as error:
                # The trials go on, so their futures outlast a lost network or a login that has expired.
                self._warn(f"{error}; trying again")
                time.sleep(Pace.LONGEST)
            except BaseException as error:  # A bug must not leave anybody waiting for ever.
                for call in self.close():
                    self.withdraw(call)
                    call.end(error)
                with suppress(Exception):
                    self._send_cancels()
                self._to_cancel = {}

    def _warn(self, text: str) -> None:
        if text != self._warned:
            log.warning("%s", text)
        self._warned = text

    def _pack_new(self) -> None:
        filling: dict[str, Parcel] = {}
        members: dict[Parcel, list[Call]] = {}
        for call in self._new:
            assert call.pickles is not None
            (function, arguments), call.pickles = call.pickles, None
            parcel = filling.get(function.sha256)
            if parcel is None or parcel.wanted == MAX_ARRAY or parcel.size + arguments.size > MAX_ARRAY_BYTES:
                parcel = filling[function.sha256] = Parcel(new_id("call"), function)
            parcel.arguments.append(arguments)
            parcel.size += arguments.size
            parcel.wanted += 1
            members.setdefault(parcel, []).append(call)
        for parcel, calls in members.items():
            parcel.ids = [parcel.id] if len(calls) == 1 else [f"{parcel.id}[{at}]" for at in range(len(calls))]
            for trial_id, call in zip(parcel.ids, calls, strict=True):
                call.parcel, call.trial_id = parcel, trial_id
                self._open[trial_id] = call
            self._unsent.append(parcel)
        self._new.clear()

    def _send(self, parcel: Parcel) -> None:
        aws, template = self._client._aws, self._template
        try:
            if parcel.function is not None and parcel.wanted:
                request, files = pack(self._client._files, template["tenant"], parcel.function, parcel.arguments)
                array = len(parcel.ids) if len(parcel.ids) > 1 else None
                files = {**template["files"], **files}
                body = body_of({**template, "id": parcel.id, "input": request, "files": files, "array": array})
                aws.check(body)
                parcel.body, parcel.function, parcel.arguments = body, None, []
            self._send_cancels()
            if parcel.body is not None and parcel.wanted:
                aws.send([parcel.body])
        except Unavailable:
            raise
        except (SpillwayError, OSError) as error:
            self._fail(parcel, error)
        for trial_id in parcel.ids:
            if trial_id in self._open:
                self._watch.add(trial_id)

    def _fail(self, parcel: Parcel, error: Exception) -> None:
        for trial_id in parcel.ids:
            if call := self._open.get(trial_id):
                call.end(error)
                self._forget(call)
            self._watch.discard(trial_id)

    def _send_cancels(self) -> None:
        with self._cancelling:
            self._send_next_cancels()

    def _send_next_cancels(self) -> None:
        """One message cancels an array of which nothing is wanted. Until then its members go one by one."""
        with self._changed:
            whole = [parcel for parcel in self._to_cancel if not parcel.wanted]
            members = ((parcel, it) for parcel in self._to_cancel if parcel.wanted for it in parcel.doomed)
            single = list(islice(members, CANCELS_AT_ONCE))
        ids = [parcel.id for parcel in whole] + [trial_id for _, trial_id in single]
        if not ids:
            return
        try:
            self._client._aws.send([cancel_body("its future was cancelled", id=it) for it in ids])
        except Unavailable:
            raise
        except SpillwayError as error:
            log.error("%s; run `spillway cancel --batch %s`", error, self._template["batch"])
        with self._changed:
            for parcel in whole:
                parcel.doomed.clear()
            for parcel, trial_id in single:
                with suppress(ValueError):
                    parcel.doomed.remove(trial_id)
            self._to_cancel = {parcel: None for parcel in self._to_cancel if parcel.doomed}
            self._changed.notify_all()

    def _look(self) -> float:
        """Returns the least time until the next look."""
        with self._changed:
            while self._withdrawn:
                self._watch.discard(self._withdrawn.pop())
        began, news = time.monotonic(), self._watch.look()
        for trial_id in news.running:
            if call := self._open.get(trial_id):
                call.begin()
        self._looked_at = max(self._looked_at, began)
        if news.ended:
            self._pace.quicken()
            self._deliver(news.ended)
        elif not news.running and min(self._pace.quiet_for(), began - self._said_at) > SILENT_SECONDS:
            self._say_why()
        # A push of the config may have come between a message's check and its arrival.
        for parcel in {call.parcel for call in map(self._open.get, news.missing) if call and call.parcel}:
            try:
                self._client._aws.check(parcel.body or "")
            except Rejected as error:
                self._fail(parcel, error)
        return news.rest

    def _deliver(self, outcomes: list[Json]) -> None:
        def load(outcome: Json) -> list[Any] | BaseException:
            try:
                return unpack(self._client._files, outcome)
            except Unavailable as error:
                self._warn(f"{error}; trying again")
                again.append(outcome["id"])
                return error
            except Exception as error:
                return error

        again: list[str] = []
        # Nothing is unpickled but the result of a call that this executor still waits for.
        asked = [(call, it) for it in outcomes if (call := self._open.get(it["id"]))]
        wanted = [outcome for _, outcome in asked]
        loaded = each(load, wanted) if any(it["files"] for it in wanted) else list(map(load, wanted))
        for (call, outcome), result in zip(asked, loaded, strict=True):
            if outcome["id"] in again:
                self._watch.add(outcome["id"])
                continue
            if isinstance(result, TrialCancelled) and outcome["state"] == "cancelled":
                call.abort(str(result))
            else:
                call.end(result)
            self._forget(call)

    def _say_why(self) -> None:
        self._said_at = time.monotonic()
        with self._changed:
            first = next(iter(self._open), None)
        if first is not None:
            trial = self._client._aws.get("/trial", id=first)
            self._warn(f"the calls of batch {self._template['batch']} wait: {trial['summary']}")

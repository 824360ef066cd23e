"""Finds the ends of many trials, at a cost that follows the ends and not the number that wait."""

import time
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import islice

from ._deployment import Deployment, Json

WINDOW = 50
WIDEST_WINDOW = 400
# Reads of trials that have not ended are billed too, and bring nothing.
IDLE_READS_EACH_SECOND = 300
# Intake takes a moment, so an id is given this long to arrive.
ARRIVAL_SECONDS = 20.0


@dataclass
class News:
    ended: list[Json] = field(default_factory=list)
    running: list[str] = field(default_factory=list)
    # Unknown for ARRIVAL_SECONDS, or for that long again.
    missing: list[str] = field(default_factory=list)
    # The least time until the next look.
    rest: float = 0.0


class Watch:
    """Holds ids in the order in which they are likely to run. It is for one thread at a time."""

    def __init__(self, deployment: Deployment, ids: Iterable[str] = ()) -> None:
        self._deployment = deployment
        self._live = dict.fromkeys(ids)
        self._running: list[str] = []
        self._round: list[str] = []
        self._unknown_since: dict[str, float] = {}
        self._window = WINDOW

    def __len__(self) -> int:
        return len(self._live)

    def add(self, trial_id: str) -> None:
        self._live[trial_id] = None

    def discard(self, trial_id: str) -> None:
        self._live.pop(trial_id, None)
        self._unknown_since.pop(trial_id, None)

    def look(self) -> News:
        """Asks after those that ran, those that are next, and a few of a round of all. Each end is told once."""
        asked = dict.fromkeys(it for it in self._running if it in self._live)
        asked |= dict.fromkeys(list(islice((it for it in self._live if it not in asked), self._window)))
        self._round = self._round or list(reversed(self._live))
        asked |= dict.fromkeys(it for it in self._round[-self._window :] if it in self._live)
        news, now = News(), time.monotonic()
        for answer in self._deployment.get_many("/outcomes", list(asked)):
            news.ended += answer["ended"]
            news.running += answer["running"]
            for trial_id in answer["unknown"]:
                if now - self._unknown_since.setdefault(trial_id, now) >= ARRIVAL_SECONDS:
                    self._unknown_since[trial_id] = now
                    news.missing.append(trial_id)
        del self._round[-self._window :]
        changes = len(news.ended) + len(set(news.running) - set(self._running))
        self._window = max(WINDOW, min(changes * 2, WIDEST_WINDOW))
        self._running = news.running
        news.rest = min((len(asked) - len(news.ended)) / IDLE_READS_EACH_SECOND, Pace.LONGEST)
        for outcome in news.ended:
            self.discard(outcome["id"])
        return news


class Pace:
    """Pauses grow with the time since the last news, so an end is seen at most a tenth later than it could be."""

    LONGEST = 2.0

    def __init__(self, timeout: float | None = None, shortest: float = 0.05) -> None:
        self._shortest = shortest
        self._last_news = time.monotonic()
        self._deadline = None if timeout is None else self._last_news + timeout

    def quicken(self) -> None:
        self._last_news = time.monotonic()

    def quiet_for(self) -> float:
        return time.monotonic() - self._last_news

    def pause(self, at_least: float = 0.0) -> float:
        return min(max(self.quiet_for() / 10, self._shortest, at_least), self.LONGEST)

    def sleep(self, awaited: str, at_least: float = 0.0) -> None:
        left = self.LONGEST if self._deadline is None else self._deadline - time.monotonic()
        if left <= 0:
            raise TimeoutError(f"the wait for {awaited} ran out; nothing was cancelled")
        time.sleep(min(self.pause(at_least), left))

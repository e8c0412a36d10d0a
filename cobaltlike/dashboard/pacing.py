"""Bounds the work that pages can cause in a daemon."""

from collections.abc import Awaitable, Callable, Hashable
from typing import Any

from twisted.internet.defer import Deferred, DeferredLock
from twisted.python.failure import Failure

from cobaltlike.faults import Unavailable
from cobaltlike.timing.waiting import Clock, sleep

MAX_QUESTIONS = 16

_PAUSE_FACTOR = 4
_SHORTEST_PAUSE_S = 0.05
_LONGEST_PAUSE_S = 30


class Pacer:
    """Answers one question at a time, and then pauses for four times as long as that took.

    Those who ask the same share one answer. One who leaves does not shorten the pause.
    """

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._turn = DeferredLock()
        self._askers: dict[Hashable, list[Deferred[Any]]] = {}

    async def ask(self, question: Hashable, work: Callable[[], Awaitable[Any]]) -> Any:
        is_new = question not in self._askers
        if is_new and len(self._askers) >= MAX_QUESTIONS:
            raise Unavailable(f"the dashboard has {MAX_QUESTIONS} such questions to answer first")
        askers = self._askers.setdefault(question, [])
        answer: Deferred[Any] = Deferred(askers.remove)
        askers.append(answer)
        if is_new:
            Deferred.fromCoroutine(self._answer(question, work))
        return await answer

    async def _answer(self, question: Hashable, work: Callable[[], Awaitable[Any]]) -> None:
        async with self._turn:
            began = self._clock.monotonic()
            try:
                result = await work() if self._askers[question] else None
            except Exception:
                result = Failure()
            pause_s = _PAUSE_FACTOR * (self._clock.monotonic() - began)
            for answer in list(self._askers.pop(question)):
                answer.callback(result)
            await sleep(self._clock, min(max(pause_s, _SHORTEST_PAUSE_S), _LONGEST_PAUSE_S))

"""Blocking work, off the reactor."""

from collections.abc import Callable
from queue import SimpleQueue
from threading import Thread
from typing import Any, Protocol, TypeVar

from twisted.internet.defer import Deferred

T = TypeVar("T")


class Worker(Protocol):
    """Runs blocking functions away from the reactor, one at a time."""

    async def run(self, work: Callable[[], T]) -> T:
        """Do work, after all the work that was given before it."""


class ThreadWorker:
    """A Worker with a thread of its own.

    The process does not wait for it at exit: all work must survive a kill anyway.
    """

    def __init__(self, reactor: Any) -> None:
        self._reactor = reactor
        self._queue: SimpleQueue[tuple[Callable[[], Any], Deferred[Any]]] = SimpleQueue()
        self._thread = Thread(target=self._serve, daemon=True)

    async def run(self, work: Callable[[], T]) -> T:
        if self._thread.ident is None:
            self._thread.start()
        done: Deferred[tuple[T, Exception | None]] = Deferred()
        self._queue.put((work, done))
        result, error = await done
        if error:
            raise error
        return result

    def _serve(self) -> None:
        while True:
            self._do(*self._queue.get())

    def _do(self, work: Callable[[], Any], done: Deferred[Any]) -> None:
        try:
            outcome = work(), None
        except Exception as error:
            self._reactor.callFromThread(done.callback, (None, error))
        else:
            self._reactor.callFromThread(done.callback, outcome)

"""Twisted on asyncio, which pysnmp needs, with the loop's own timers.

Twisted's timers go by the wall clock, and would all stand still if that were set back.
"""

import asyncio
import gc
import os
import sys
import time
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any

import txaio
from twisted.internet.asyncioreactor import AsyncioSelectorReactor
from twisted.internet.main import installReactor

#: How long a thread that plans or commits may keep the reactor from the interpreter.
_TURN_S = 0.0002
_YOUNG_OBJECTS = 5000


def install_reactor() -> Any:
    loop = asyncio.new_event_loop()
    asyncio.set_event_loop(loop)
    reactor = Reactor(loop)
    installReactor(reactor)
    txaio.config.loop = reactor
    sys.setswitchinterval(_TURN_S)
    gc.set_threshold(_YOUNG_OBJECTS)
    reactor.callWhenRunning(gc.freeze)  # Or every full collection would go over all modules.
    reactor.callWhenRunning(gc.enable)
    return reactor


class Reactor(AsyncioSelectorReactor):
    """Twisted's asyncio reactor, with timers that go by the monotonic clock."""

    monotonic = staticmethod(time.monotonic)

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop
        self._from_threads: deque[Callable[[], Any]] = deque()
        self._wakeup = os.eventfd(0, os.EFD_CLOEXEC | os.EFD_NONBLOCK)
        loop.add_reader(self._wakeup, self._run_calls_from_threads)
        super().__init__(loop)

    def callLater(self, delay: float, callable: Callable[..., Any], *args: Any, **kw: Any) -> Any:
        return _Timer(self._loop, delay, partial(callable, *args, **kw))

    def callFromThread(self, f: Any, *args: Any, **kwargs: Any) -> None:  # type: ignore[override]
        """Each commit ends with one of these. asyncio's own way drains a socket each time."""
        self._from_threads.append(partial(f, *args, **kwargs))
        os.eventfd_write(self._wakeup, 1)

    def addReader(self, reader: Any) -> None:
        """Without the context for log lines that Twisted sets up for each read. We show none."""
        super().addReader(reader)  # type: ignore[no-untyped-call]
        if (fd := self._readers.get(reader)) is not None:
            self._loop.add_reader(fd, self._readOrWrite, reader, True)

    def stop(self) -> None:
        super().stop()  # type: ignore[no-untyped-call]
        self._loop.call_soon(self.runUntilCurrent)  # This is where it shuts down.

    def _run_calls_from_threads(self) -> None:
        for _ in range(os.eventfd_read(self._wakeup)):  # It counts them.
            try:
                self._from_threads.popleft()()
            except Exception as error:
                context = {"message": "a call from a thread failed", "exception": error}
                self._loop.call_exception_handler(context)


class _Timer:
    """As much of a DelayedCall as Twisted's own protocols use."""

    __slots__ = ("_call", "_handle", "_loop")

    def __init__(self, loop: asyncio.AbstractEventLoop, delay_s: float, call: Callable[[], Any]):
        self._loop = loop
        self._call = call
        self._handle: asyncio.Handle | None = None
        self.reset(delay_s)

    def active(self) -> bool:
        return self._handle is not None

    def cancel(self) -> None:
        if self._handle is not None:
            self._handle.cancel()
            self._handle = None

    def reset(self, delay_s: float) -> None:
        self.cancel()
        loop = self._loop
        self._handle = (
            loop.call_later(delay_s, self._fire) if delay_s else loop.call_soon(self._fire)
        )

    def _fire(self) -> None:
        self._handle = None
        self._call()

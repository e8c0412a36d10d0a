"""Notices Linux kernel panics on a console, and tells the system daemon."""

import re

from cobaltlike.component.log import log
from cobaltlike.component.rpc.client import Peer
from cobaltlike.console.session import Task
from cobaltlike.faults import Fault
from cobaltlike.timing.backoff import Backoff
from cobaltlike.timing.waiting import Clock, sleep

#: The line that begins a panic. The one that ends it has the same words after "end".
PANIC = "(?<!end )Kernel panic - not syncing"

_PANIC = re.compile(PANIC.encode())
_OVERLAP = len("end Kernel panic - not syncing")
_PAUSE_S = 60  # Between two reports, unless the node has moved on.
_SILENCE_S = 1
_TRACE_S = 10
_TRIES = 6


class PanicWatch:
    """Watches one node's console."""

    def __init__(self, clock: Clock, system: Peer, node: str) -> None:
        self._clock = clock
        self._system = system
        self._node = node
        self._tail = b""
        self._reads = 0
        self._last: tuple[int, float] | None = None  # The node's revision, and the time.
        self._task = Task()

    def feed(self, data: bytes, revision: int) -> None:
        self._reads += 1
        seen, text = len(self._tail), self._tail + data
        self._tail = text[-_OVERLAP:]
        if not any(found.end() > seen for found in _PANIC.finditer(text)):
            return
        now = self._clock.monotonic()
        if not (self._last and self._last[0] == revision and now < self._last[1] + _PAUSE_S):
            self._last = revision, now
            self._task.start(self._report(self._clock.seconds()))

    def stop(self) -> None:
        self._task.cancel()

    async def _report(self, time: float) -> None:
        await self._await_trace()
        backoff = Backoff(first_s=1, longest_s=16)
        for tries_left in reversed(range(_TRIES)):
            try:
                await self._system.call("report_panic", self._node, time)
            except Fault as fault:
                if not tries_left:
                    log.warn("cannot report a panic of {node}: {why}", node=self._node, why=fault)
                await sleep(self._clock, backoff.failed())
            else:
                return

    async def _await_trace(self) -> None:
        for _ in range(_TRACE_S // _SILENCE_S):
            reads = self._reads
            await sleep(self._clock, _SILENCE_S)
            if reads == self._reads:
                return

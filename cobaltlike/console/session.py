"""Keeps one console connected, and reads it no faster than a limit."""

from collections.abc import Callable, Coroutine
from typing import Any

from twisted.internet.defer import CancelledError, Deferred
from twisted.internet.error import ConnectingCancelledError

from cobaltlike.component.log import log, log_bug
from cobaltlike.drivers.console import ConsoleDriver, ConsoleError, Line
from cobaltlike.timing.backoff import Backoff
from cobaltlike.timing.waiting import Clock, Timer, sleep

#: In bytes a second. That is five times what a line of 115,200 baud carries.
MAX_RATE = 64 << 10

_STARTS_PER_S = 50
_STEADY_S = 30  # A session that has lasted so long was not a failure.
_BACKLOG_S = 5
_QUIET_TICKS = 4
_SHORTEST_TICK_S = 0.005


class Task:
    """Runs one coroutine at a time in the background."""

    def __init__(self) -> None:
        self._running: Deferred[None] | None = None

    def start(self, work: Coroutine[Any, Any, None]) -> None:
        self.cancel()
        self._running = Deferred.fromCoroutine(self._guarded(work))

    def cancel(self) -> None:
        running, self._running = self._running, None
        if running is not None:
            running.cancel()

    async def _guarded(self, work: Coroutine[Any, Any, None]) -> None:
        try:
            await work
        except (CancelledError, ConnectingCancelledError):
            pass
        except Exception:
            log_bug("a console's task")


class StartQueue:
    """Spreads out the opening of sessions, each of which may start a process."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._next = clock.monotonic()

    async def wait_turn(self) -> None:
        now = self._clock.monotonic()
        turn = max(self._next, now)
        self._next = turn + 1 / _STARTS_PER_S
        await sleep(self._clock, turn - now)


class Session:
    """The Listener of one console. `on_change` is called when it opens and when it closes."""

    def __init__(
        self,
        clock: Clock,
        starts: StartQueue,
        node: str,
        on_data: Callable[[bytes], None],
        on_change: Callable[[], None],
    ) -> None:
        self.line: Line | None = None
        self.problem = ""  # Why the last one ended.
        self.since = clock.seconds()
        self._clock = clock
        self._starts = starts
        self._node = node
        self._on_data = on_data
        self._on_change = on_change
        self._console: tuple[ConsoleDriver, str] | None = None
        self._task = Task()
        self._backoff = Backoff(first_s=0.5, longest_s=60)
        self._is_backing_off = False
        self._opened = 0.0
        self._reads = 0
        self._paid_until = clock.monotonic()  # When all that was read is within the rate.
        self._pause: Timer | None = None
        self._last_paused: float | None = None

    @property
    def is_behind(self) -> bool:
        """Whether the limit on the rate may have left old text in a buffer."""
        paused = self._last_paused
        return paused is not None and self._clock.monotonic() < paused + _BACKLOG_S

    def connect(self, driver: ConsoleDriver, target: str) -> None:
        self._console = driver, target
        self.reconnect()

    def reconnect(self) -> None:
        """Start afresh, which discards what is buffered in both directions."""
        self._task.cancel()
        if self._console:
            self._task.start(self._keep_open(*self._console))

    def hurry(self) -> None:
        """Try again now, and soon after that, since the other end may just have got power."""
        if self._is_backing_off:
            self._backoff.reset()
            self.reconnect()

    def close(self) -> None:
        self._console = None
        self._task.cancel()

    async def quiet(self, seconds: float) -> None:
        """Return after a silence this long. It is counted in ticks, so a stall of ours is none."""
        silent = 0
        while silent < _QUIET_TICKS:
            reads = self._reads
            await sleep(self._clock, max(seconds / _QUIET_TICKS, _SHORTEST_TICK_S))
            silent = silent + 1 if reads == self._reads and self._pause is None else 0

    def opened(self, line: Line) -> None:
        self.line = line
        self.since = self._clock.seconds()
        self._opened = self._paid_until = self._clock.monotonic()
        self._on_change()

    def received(self, data: bytes) -> None:
        now = self._clock.monotonic()
        self._reads += 1
        self._paid_until = max(self._paid_until, now - 1) + len(data) / MAX_RATE
        if self._paid_until > now and self.line and self._pause is None:
            self.line.pause()
            self._last_paused = self._paid_until + 0.1
            self._pause = self._clock.callLater(self._last_paused - now, self._resume, self.line)
        if self.line or self._paid_until <= now:
            self._on_data(data)

    def _resume(self, line: Line) -> None:
        self._pause = None
        self._reads += 1
        line.resume()

    async def _keep_open(self, driver: ConsoleDriver, target: str) -> None:
        while True:
            await self._starts.wait_turn()
            try:
                await driver.run(target, self)
            except ConsoleError as error:
                self._note(str(error))
            except (CancelledError, ConnectingCancelledError):
                raise
            except Exception:
                log_bug(f"the console of {self._node}")
                self.problem = "an internal error; see the log"
            finally:
                self._closed()
            self._is_backing_off = True
            try:
                await sleep(self._clock, self._backoff.failed())
            finally:
                self._is_backing_off = False

    def _note(self, problem: str) -> None:
        if self.line and self._clock.monotonic() > self._opened + _STEADY_S:
            self._backoff.reset()
        if not self._backoff.is_failing:
            log.info("console of {node}: {problem}; will retry", node=self._node, problem=problem)
        self.problem = problem

    def _closed(self) -> None:
        if self._pause:
            self._pause.cancel()
        self._pause = self._last_paused = None
        if self.line:
            self.line = None
            self.since = self._clock.seconds()
            self._on_change()

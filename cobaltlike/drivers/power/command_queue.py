"""One queue of commands to a power device: merged, paced, and one at a time."""

from collections.abc import Awaitable, Callable, Iterable, Mapping
from functools import partial
from typing import NamedTuple, TypeVar

from twisted.internet.defer import Deferred, DeferredSemaphore

from cobaltlike.drivers.power import Busy, PowerDriver, PowerError, Unreachable
from cobaltlike.drivers.power.network_boot import BootRequest, NetworkBoot
from cobaltlike.drivers.power.pacing import Pacing
from cobaltlike.parsing.durations import as_words
from cobaltlike.timing.waiting import Clock, sleep, within

T = TypeVar("T")
_States = Mapping[str, bool | None]


class _Request(NamedTuple):
    on: bool | None  # None asks for the state.
    outlet: str
    boot: BootRequest
    done: Deferred[bool | None]


class ConcurrencyLimit:
    """Limits how many commands run at once.

    Devices that did not answer last time have a separate limit, so that a rack without power does
    not delay the others.
    """

    def __init__(self, width: int, clock: Clock) -> None:
        self._semaphores = {silent: DeferredSemaphore(width) for silent in (False, True)}
        self._clock = clock

    async def run(self, command: Callable[[], Awaitable[T]], silent: bool) -> T:
        semaphore = self._semaphores[silent]
        queued = not semaphore.tokens
        async with semaphore:
            if queued:
                # Without this, many commands that fail at once would overflow the stack.
                await sleep(self._clock, 0)
            return await command()


class CommandQueue:
    """The commands that wait for one power device. It merges and paces them."""

    def __init__(
        self,
        driver: PowerDriver,
        pacing: Pacing,
        limit: ConcurrencyLimit,
        clock: Clock,
        network_boot: NetworkBoot | None,
    ) -> None:
        self.device_per_outlet = driver.device_per_outlet
        self._driver = driver
        self._pacing = pacing
        self._limit = limit
        self._network_boot = network_boot
        self._clock = clock
        self._requests: list[_Request] = []
        self._busy = False
        self._staggering = False
        self._silent = False
        self._next_command_at = 0.0

    async def read(self, outlet: str) -> bool | None:
        return await self._enqueue(None, outlet, BootRequest())

    async def switch(self, outlet: str, on: bool, boot: BootRequest) -> None:
        await self._enqueue(on, outlet, boot)

    def _enqueue(self, on: bool | None, outlet: str, boot: BootRequest) -> Deferred[bool | None]:
        request = _Request(on, outlet, boot, Deferred())
        self._requests.append(request)
        self._wake()
        return request.done

    def _wake(self) -> None:
        if not self._busy:
            self._busy = True
            # Requests that are made at the same moment go out as one command.
            self._clock.callLater(0, lambda: Deferred.fromCoroutine(self._work()))

    async def _work(self) -> None:
        while batch := self._next_batch():
            await self._carry_out(batch)
            if batch[0].on and self._pacing.stagger_s:
                self._staggering = True
                self._clock.callLater(self._pacing.stagger_s, self._end_stagger)
        self._busy = False

    def _next_batch(self) -> list[_Request]:
        """The oldest requests of one kind. Power-ons go singly, with a pause, against inrush."""
        wanted = [
            request for request in self._requests if not request.done.called
        ]  # Not cancelled.
        ready = [request for request in wanted if not (request.on and self._staggering)]
        if not ready:
            return []
        size = 1 if ready[0].on and self._pacing.stagger_s else self._driver.batch_size
        batch = [request for request in ready if request.on is ready[0].on][:size]
        taken = {id(request) for request in batch}
        self._requests = [request for request in wanted if id(request) not in taken]
        return batch

    def _end_stagger(self) -> None:
        self._staggering = False
        self._wake()

    async def _carry_out(self, batch: list[_Request]) -> None:
        try:
            states = await self._paced(batch)
        except TimeoutError:
            timeout = as_words(self._pacing.command_timeout_s)
            _fail(batch, Unreachable(f"gave no answer in {timeout}"))
        except Unreachable as error:
            # Those that wait would each take as long to learn the same.
            waiting = self._requests
            self._requests = []
            _fail([*batch, *waiting], error)
        except Exception as error:
            if len(batch) == 1:
                _fail(batch, error)
                return
            for request in batch:  # One bad outlet must not fail the others.
                await self._carry_out([request])
        else:
            _answer(batch, states)

    async def _paced(self, batch: list[_Request]) -> _States:
        if (pause_s := self._next_command_at - self._clock.monotonic()) > 0:
            await sleep(self._clock, pause_s)
        silent = self._silent
        self._silent = False
        try:
            return await self._limit.run(partial(self._prepare_and_send, batch), silent)
        except (TimeoutError, Unreachable):
            self._silent = True
            raise
        finally:
            self._next_command_at = self._clock.monotonic() + self._pacing.pause_s

    async def _prepare_and_send(self, batch: list[_Request]) -> _States:
        """The boot device is set in the power-on's own turn, as a BMC may forget it after 60 s."""
        boot = self._network_boot
        if not (boot and batch[0].on):
            return await self._command(batch)
        problems = {each.outlet: await boot.set(each.outlet, each.boot) for each in batch}
        try:
            return await self._command(batch)
        except (TimeoutError, Unreachable, Busy):
            problems.clear()  # The power-on is repeated, or reported as failed.
            raise
        finally:
            for outlet, problem in problems.items():
                boot.report(outlet, problem)

    async def _command(self, batch: list[_Request]) -> _States:
        on = batch[0].on
        outlets = [request.outlet for request in batch]
        timeout_s = self._pacing.command_timeout_s
        if on is None:
            return await within(self._clock, timeout_s, self._driver.read(outlets))
        await within(self._clock, timeout_s, self._driver.switch(outlets, on))
        return dict.fromkeys(outlets)


def _answer(requests: Iterable[_Request], states: _States) -> None:
    for request in requests:
        if request.outlet not in states:
            _fail([request], PowerError("has no state: check the device that the outlet is on"))
        elif not request.done.called:
            request.done.callback(states[request.outlet])


def _fail(requests: Iterable[_Request], error: Exception) -> None:
    for request in requests:
        if not request.done.called:
            request.done.errback(error)

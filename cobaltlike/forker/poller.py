"""The forker's event loop."""

import select
from collections.abc import Callable


class Poller:
    """Calls a handler for each descriptor that is ready."""

    def __init__(self) -> None:
        self._poll = select.poll()
        self._handlers: dict[int, Callable[[], None]] = {}

    def on(self, descriptor: int, events: int, handler: Callable[[], None]) -> None:
        self._handlers[descriptor] = handler
        self._poll.register(descriptor, events)

    def off(self, descriptor: int) -> None:
        del self._handlers[descriptor]
        self._poll.unregister(descriptor)

    def handle_events(self, timeout_s: float | None) -> None:
        events = self._poll.poll(timeout_s and timeout_s * 1000)
        for descriptor, handler in [(fd, self._handlers[fd]) for fd, _ in events]:
            if self._handlers.get(descriptor) is handler:  # An earlier one may have closed it.
                handler()

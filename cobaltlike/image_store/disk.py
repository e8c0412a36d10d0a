"""Runs the work on the image store's files away from the reactor."""

from collections.abc import Callable
from functools import partial
from typing import TypeVar

from twisted.internet.defer import DeferredQueue

from cobaltlike.component.threads import Worker
from cobaltlike.faults import Fault

T = TypeVar("T")

_THREADS = 4


class DiskThreads:
    """A few threads, each of which takes the next piece of work. An OSError becomes a Fault."""

    def __init__(self, new_worker: Callable[[], Worker]) -> None:
        self._idle: DeferredQueue[Worker] = DeferredQueue()
        for _ in range(_THREADS):
            self._idle.put(new_worker())

    async def run(self, work: Callable[..., T], *arguments: object) -> T:
        worker = await self._idle.get()
        try:
            return await worker.run(partial(work, *arguments))
        except OSError as error:
            raise Fault(f"the image store cannot use its disk: {error.strerror}") from None
        finally:
            self._idle.put(worker)

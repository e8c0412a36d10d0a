"""Makes long plans off the reactor's thread. A Snapshot does not change meanwhile."""

from collections.abc import Callable
from typing import TypeVar

from cobaltlike.component.threads import Worker
from cobaltlike.scheduler.snapshot import Snapshot

T = TypeVar("T")

#: With fewer jobs and reserved windows, a plan takes little longer than handing it over would.
_LARGE = 100


class PlanThread:
    """Runs planning work in a worker thread if the snapshot is large, and otherwise inline."""

    def __init__(self, worker: Worker) -> None:
        self._worker = worker

    async def run(self, snapshot: Snapshot, work: Callable[[], T]) -> T:
        return await self._worker.run(work) if snapshot.size >= _LARGE else work()

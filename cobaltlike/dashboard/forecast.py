"""The scheduler's reservations and its forecast."""

from itertools import islice

from cobaltlike.component.reconciler import Reconciler
from cobaltlike.dashboard.daemon_monitor import Link
from cobaltlike.dashboard.jobs import Work
from cobaltlike.dashboard.view_model import Board
from cobaltlike.model.job_timeline import forecast_pause_s
from cobaltlike.model.jobs import JobState, Queue
from cobaltlike.model.reservations import Reservation
from cobaltlike.timing.waiting import Clock, sleep

_REFRESH_S = 30  # Scores move with time.
_WINDOWS = 30
_FETCH = "the forecast"


class Future:
    def __init__(
        self, clock: Clock, scheduler: Link, queue_manager: Link, work: Work, board: Board
    ) -> None:
        self._clock = clock
        self._link = scheduler
        self._work = work
        self._board = board
        self.fetcher: Reconciler[str] = Reconciler("fetching", clock, self._fetch)
        self.switches = scheduler.mirror.table("switches", bool, self._switched)
        scheduler.mirror.table("reservations", Reservation, self._reserved)
        queue_manager.mirror.table("queues", Queue, self.poke)
        scheduler.on_sync.append(self.poke)

    def poke(self, *change: object) -> None:
        self.fetcher.poke(_FETCH)

    def _switched(self, name: str, old: bool | None, new: bool | None) -> None:
        self._board.put("facts", name, new)
        self.poke()

    def _reserved(self, name: str, old: Reservation | None, new: Reservation | None) -> None:
        row = new and {
            "name": name,
            "nodes": new.nodes,
            "users": new.users or (),
            "maintenance": new.queue is None,
            "windows": list(map(tuple, islice(new.windows(new.start), _WINDOWS))),
        }
        self._board.put("reservations", name, row)
        self.poke()

    async def _fetch(self, key: str) -> float | None:
        if not any(job.state is JobState.QUEUED for job in self._work.jobs.values()):
            self._board.put("facts", "forecast", None)
            return None
        began = self._clock.monotonic()
        try:
            self._board.put("facts", "forecast", await self._link.call("get_forecast"))
        except BaseException:
            self._board.put("facts", "forecast", None)
            raise
        await sleep(self._clock, forecast_pause_s(self._clock.monotonic() - began))
        return self._clock.seconds() + _REFRESH_S

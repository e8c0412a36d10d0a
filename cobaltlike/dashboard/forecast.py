"""The scheduler's reservations and its forecast."""

from cobaltlike.component.reconciler import Reconciler
from cobaltlike.dashboard.daemon_monitor import DaemonMonitor
from cobaltlike.dashboard.jobs import JobTracker
from cobaltlike.dashboard.view_model import ViewModel
from cobaltlike.model.job_timeline import forecast_pause_s
from cobaltlike.model.jobs import JobState, Queue
from cobaltlike.model.reservations import Reservation
from cobaltlike.parsing.local_time import own_zone_name
from cobaltlike.timing.waiting import Clock, sleep

_REFRESH_S = 30  # Scores move with time.
_FETCH = "the forecast"


class ForecastTracker:
    """Keeps the reservations and the start estimates current in the view model."""

    def __init__(
        self,
        clock: Clock,
        scheduler: DaemonMonitor,
        queue_manager: DaemonMonitor,
        tracker: JobTracker,
        view_model: ViewModel,
    ) -> None:
        self._clock = clock
        self._monitor = scheduler
        self._tracker = tracker
        self._view_model = view_model
        self.fetcher: Reconciler[str] = Reconciler("fetching", clock, self._fetch)
        self.switches = scheduler.mirror.table("switches", bool, self._switched)
        scheduler.mirror.table("reservations", Reservation, self._reserved)
        queue_manager.mirror.table("queues", Queue, self.poke)
        scheduler.on_sync.append(self.poke)

    def poke(self, *change: object) -> None:
        self.fetcher.poke(_FETCH)

    def _switched(self, name: str, old: bool | None, new: bool | None) -> None:
        self._view_model.put("facts", name, new)
        self.poke()

    def _reserved(self, name: str, old: Reservation | None, new: Reservation | None) -> None:
        row = new and {
            "name": name,
            "nodes": new.nodes,
            "users": new.users or (),
            "maintenance": new.queue is None,
            "start": new.start,
            "duration_s": new.duration_s,
            "cycle_s": new.cycle_s,
            "zone": new.zone or own_zone_name(),
        }
        self._view_model.put("reservations", name, row)
        self.poke()

    async def _fetch(self, key: str) -> float | None:
        if not any(job.state is JobState.QUEUED for job in self._tracker.jobs.values()):
            self._view_model.put("facts", "forecast", None)
            return None
        began = self._clock.monotonic()
        try:
            self._view_model.put("facts", "forecast", await self._monitor.call("get_forecast"))
        except BaseException:
            self._view_model.put("facts", "forecast", None)
            raise
        await sleep(self._clock, forecast_pause_s(self._clock.monotonic() - began))
        return self._clock.seconds() + _REFRESH_S

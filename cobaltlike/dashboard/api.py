"""The dashboard's parts. It stores nothing, and has only the methods that every daemon has."""

from collections.abc import Awaitable, Callable, Mapping

from cobaltlike.component.base import Component
from cobaltlike.component.rpc.client import Peer
from cobaltlike.config.network import DASHBOARD
from cobaltlike.dashboard.daemon_monitor import DaemonMonitor, ForkerMonitor
from cobaltlike.dashboard.forecast import ForecastTracker
from cobaltlike.dashboard.jobs import JobTracker
from cobaltlike.dashboard.nodes import NodeTracker
from cobaltlike.dashboard.questions import Questions
from cobaltlike.dashboard.view_model import ViewModel
from cobaltlike.timing.waiting import Clock


class Dashboard(Component):
    """The dashboard daemon. It keeps one view of the testbed, which all pages share."""

    name = implementation = DASHBOARD

    def __init__(
        self,
        clock: Clock,
        peers: Mapping[str, Peer],
        forker_answers: Callable[[], Awaitable[bool]] | None = None,
    ) -> None:
        super().__init__(clock, None)
        view_model = self.view_model = ViewModel(clock)
        monitors = self.monitors = {
            name: DaemonMonitor(name, clock, peer, view_model, peers["system"])
            for name, peer in peers.items()
        }
        self.nodes = NodeTracker(monitors["system"], view_model)
        self.jobs = JobTracker(clock, monitors["queue-manager"], view_model)
        self.forecast = ForecastTracker(
            clock, monitors["scheduler"], monitors["queue-manager"], self.jobs, view_model
        )
        self.forker = ForkerMonitor(clock, forker_answers, view_model) if forker_answers else None
        self.questions = Questions(clock, monitors, self.nodes)
        view_model.subscribers.add(self._rows_changed)

    def start(self) -> None:
        for monitor in self.monitors.values():
            self.keep_running(monitor.mirror.follow())
            self.keep_running(monitor.poll_health())
            self.keep_running(monitor.follow_sharing())
        if self.forker:
            self.keep_running(self.forker.poll_health())

    def stop(self) -> None:
        self.jobs.fetcher.stop()
        self.forecast.fetcher.stop()
        super().stop()

    async def save(self, path: str | None = None) -> str:
        """Not exposed, as there is no state."""
        raise NotImplementedError

    def _rows_changed(self, row_keys: set[tuple[str, str | int]]) -> None:
        if any(table in ("jobs", "nodes", "leases") for table, _ in row_keys):
            self.forecast.poke()

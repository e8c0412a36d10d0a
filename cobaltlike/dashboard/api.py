"""The dashboard's parts. It stores nothing, and has only the methods that every daemon has."""

from collections.abc import Callable, Mapping

from cobaltlike.component.base import Component
from cobaltlike.component.rpc.client import Peer
from cobaltlike.config.network import DASHBOARD
from cobaltlike.dashboard.daemon_monitor import ForkerWatch, Link
from cobaltlike.dashboard.forecast import Future
from cobaltlike.dashboard.jobs import Work
from cobaltlike.dashboard.nodes import Machine
from cobaltlike.dashboard.view_model import Board
from cobaltlike.timing.waiting import Clock


class Dashboard(Component):
    """Keeps one picture of the testbed, whatever the number of pages that show it."""

    name = implementation = DASHBOARD

    def __init__(
        self, clock: Clock, peers: Mapping[str, Peer], forker_runs: Callable[[], bool] | None = None
    ) -> None:
        super().__init__(clock, None)
        board = self.board = Board(clock)
        links = self.links = {name: Link(name, clock, peer, board) for name, peer in peers.items()}
        self.machine = Machine(links["system"], board)
        self.work = Work(clock, links["queue-manager"], board)
        self.future = Future(clock, links["scheduler"], links["queue-manager"], self.work, board)
        self.forker = ForkerWatch(clock, forker_runs, board) if forker_runs else None
        board.viewers.add(self._board_changed)

    def start(self) -> None:
        for link in self.links.values():
            self.keep_running(link.mirror.follow())
            self.keep_running(link.keep_pulse())
        if self.forker:
            self.keep_running(self.forker.keep_pulse())

    def stop(self) -> None:
        self.work.fetcher.stop()
        self.future.fetcher.stop()
        super().stop()

    async def save(self, path: str | None = None) -> str:
        """Not exposed, as there is no state."""
        raise NotImplementedError

    def _board_changed(self, places: set[tuple[str, str | int]]) -> None:
        if any(table in ("jobs", "nodes", "leases") for table, _ in places):
            self.future.poke()

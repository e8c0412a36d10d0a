"""An admin's reservation that others are in the way of, and the earliest start that would fit."""

from collections.abc import Iterable

from msgspec.structs import replace

from cobaltlike.faults import Code, Fault
from cobaltlike.model.reservations import DAY_S, Reservation
from cobaltlike.planner.machine import Machine
from cobaltlike.scheduler.reservations.free_times import advice, free_starts, obstacles_of

#: It looks so far beyond the end of the last reservation in its way.
_HORIZON_S = 31 * DAY_S


class Clash(Fault):
    """Raised in a transaction, which is no place for the search of `with_advice`."""

    def __init__(
        self,
        message: str,
        hint: str,
        wanted: Reservation,
        others: Iterable[Reservation],
        machine: Machine,
        eligible: int,
    ) -> None:
        super().__init__(message, Code.RESERVATION, hint)
        self._wanted = replace(wanted, lead_s=0)  # Admins' reservations may touch each other.
        self._others = [other for other in others if other.name != wanted.name]
        self._machine = machine
        self._eligible = eligible

    def with_advice(self, now: float) -> Fault:
        """This may run in a thread."""
        wanted = self._wanted
        count = wanted.count or len(wanted.nodes)
        if wanted.cycle_s or self._eligible.bit_count() < count:
            return self
        masks = ((other, self._machine.mask(other.nodes)) for other in self._others)
        others = [(replace(o, lead_s=0), nodes) for o, nodes in masks if nodes & self._eligible]
        since = max(wanted.start, now)
        until = max([since, *(other.end for other, _ in others)]) + _HORIZON_S
        obstacles = [one for pair in others for one in obstacles_of(*pair, wanted, since, until)]
        starts = free_starts(obstacles, self._eligible, count, since, until)
        hints = filter(None, [self.hint, advice(wanted, starts, until)])
        return Fault(self.message, self.code, "; ".join(hints))

"""Finds the nodes for a user's reservation, or the times at which there are enough."""

from functools import cached_property

from msgspec.structs import replace

from cobaltlike.model.reservations import Reservation
from cobaltlike.parsing.hostlists import some_of
from cobaltlike.parsing.text import counted
from cobaltlike.planner.explain import why_too_few
from cobaltlike.planner.machine import Machine
from cobaltlike.planner.masks import pick, union
from cobaltlike.scheduler.reservations import bounds
from cobaltlike.scheduler.reservations.changes import running_in, suited
from cobaltlike.scheduler.reservations.free_times import (
    ALL_NODES,
    Obstacle,
    Starts,
    advice,
    free_starts,
    taken_at,
)
from cobaltlike.scheduler.reservations.obstacles import Obstacles
from cobaltlike.scheduler.reservations.specs import refusal
from cobaltlike.scheduler.snapshot import Snapshot
from cobaltlike.scheduler.state import SchedulerState

_LISTED = 3


class Placement:
    """One wanted reservation against a snapshot. Its methods may run in a thread.

    `starts` and `placed` go by the same obstacles, so the one accepts what the other offers.
    """

    def __init__(self, db: SchedulerState, wanted: Reservation, with_rules: bool = True) -> None:
        snapshot = self._snapshot = Snapshot(db)
        self._machine = snapshot.machine
        self._wanted = wanted
        self._count = wanted.count or len(wanted.nodes)
        self._eligible = eligible_nodes(wanted, snapshot.machine)
        self._most_nodes = bounds.most_nodes(db) if with_rules else None
        self.until = bounds.latest_start(db)
        if not with_rules:  # It looks as far, but from its own start.
            self.until += max(wanted.start - snapshot.now, 0)
        self._finder = Obstacles(db, snapshot, wanted, max(self.until, wanted.start))

    def starts(self) -> list[Starts]:
        """From its start on, when it would fit."""
        since = max(self._wanted.start, self._snapshot.now)
        return free_starts(self._obstacles, self._eligible, self._count, since, self.until)

    def placed(self) -> Reservation:
        """The reservation with its nodes. A refusal has the earliest start that fits."""
        wanted = self._wanted
        usable = self._eligible & ~taken_at(self._obstacles, wanted.start)
        if usable.bit_count() < self._count or self._in_use & ~usable:
            raise refusal(self._clash(), self._advice())
        return self._with(pick(usable, self._count, self._preferences()))

    def with_spares(self, lost: list[str]) -> Reservation:
        """The reservation with other nodes for as many of these as possible."""
        own = self._machine.mask(self._wanted.nodes)
        gone = self._machine.mask(lost) & ~self._in_use
        short = self._count - (own & ~gone).bit_count()
        usable = self._eligible & ~own & ~taken_at(self._obstacles, self._wanted.start)
        spares = pick(usable, short, self._preferences())
        if not spares:
            return self._wanted
        kept = pick(gone, short - spares.bit_count(), [self._machine.in_service])
        return self._with(own & ~gone | spares | kept)

    def _with(self, nodes: int) -> Reservation:
        return replace(self._wanted, nodes=tuple(self._machine.names(nodes)))

    def _preferences(self) -> list[int]:
        """Last come the nodes that are free in time with no job having to give way."""
        builder = self._snapshot.builder
        wanted = self._wanted
        begins = wanted.start - wanted.lead_s
        on_time = union(nodes for time, nodes in builder.releases() if time <= begins)
        own = self._machine.mask(wanted.nodes)
        return [self._in_use, own, builder.plain(wanted.attrs), self._machine.free | on_time]

    def _starts_from_now(self) -> list[Starts]:
        since = 60 * (self._snapshot.now // 60 + 1)
        obstacles = self._obstacles_from(since)
        return free_starts(obstacles, self._eligible, self._count, since, self.until)

    def _clash(self) -> str:
        wanted = self._wanted
        present = [one for one in self._obstacles if one.holds_at(wanted.start)]
        rules = [one for one in present if one.nodes == ALL_NODES]
        reasons = list(dict.fromkeys(one.reason for one in rules or present))
        if len(reasons) > _LISTED:
            reasons[_LISTED:] = [f"there are {len(reasons) - _LISTED} more obstacles"]
        period = f"from {wanted.shown(wanted.start)} to {wanted.shown(wanted.end)}"
        nodes = counted(self._count, "node") if wanted.count else some_of(wanted.nodes)
        return f"{nodes} cannot be reserved {period} ({'; '.join(reasons)})"

    def _advice(self) -> str:
        wanted = self._wanted
        if self._in_use:
            return ""
        later = self.starts()
        if not later and (earlier := self._starts_from_now()):
            return f"no later start fits, and the earliest is '{wanted.shown(earlier[0].first)}'"
        return advice(wanted, later, self.until)

    @cached_property
    def _obstacles(self) -> list[Obstacle]:
        return self._obstacles_from(self._wanted.start)

    def _obstacles_from(self, since: float) -> list[Obstacle]:
        found = [one for one in self._finder.on_nodes(since) if one.nodes & self._eligible]
        if self._most_nodes is not None:
            found += self._finder.by_rules(self._count, self._most_nodes)
        return found

    @cached_property
    def _in_use(self) -> int:
        jobs = running_in(self._snapshot.jobs, self._wanted)
        own = self._machine.mask(self._wanted.nodes)
        return own & self._machine.mask(name for job in jobs for name in job.location)


def eligible_nodes(wanted: Reservation, machine: Machine) -> int:
    nodes = suited(wanted, machine) & machine.in_service
    return nodes if wanted.count else nodes & machine.mask(wanted.nodes)


def require_enough_nodes(wanted: Reservation, machine: Machine) -> None:
    """Raise Fault if it would not fit even an idle machine."""
    eligible = eligible_nodes(wanted, machine)
    queue = f"queue {wanted.parent_queue}"
    able = f" and can start image {wanted.image}" if wanted.image else ""
    if not wanted.count:
        if others := set(wanted.nodes) - set(machine.names(eligible)):
            problem = f"only nodes of {queue} that are in service{able} can be reserved"
            raise refusal(f"{problem}, and so not {some_of(others)}")
    elif eligible.bit_count() < wanted.count:
        if wanted.attrs or wanted.where:
            among = machine.in_queue(str(wanted.parent_queue))
            if why := why_too_few(machine, wanted.attrs, wanted.where, wanted.count, among):
                raise refusal(f"{queue} has too few such nodes", why)
        needs = f"it needs {counted(wanted.count, 'node')}"
        raise refusal(f"{needs}, and {queue} has {eligible.bit_count()} that are in service{able}")

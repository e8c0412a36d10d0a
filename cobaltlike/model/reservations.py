"""A reservation, as the scheduler keeps and publishes it."""

from collections.abc import Iterator
from datetime import datetime, timedelta
from itertools import count
from typing import NamedTuple

from msgspec import Struct

from cobaltlike.parsing.fields import Scalar
from cobaltlike.parsing.local_time import as_typed, wall_time, zone_named

DAY_S = 86400


class Window(NamedTuple):
    """One period in which a reservation holds."""

    start: float
    end: float


class Reservation(Struct, frozen=True, gc=False, omit_defaults=True, kw_only=True):
    """Nodes that are kept for some users, or for maintenance, once or again and again."""

    name: str
    res_id: int
    cycle_id: int | None = None
    start: float  # Of the present window, or the next.
    duration_s: float
    cycle_s: float | None = None
    zone: str | None = None  # A cycle of whole days keeps its time on this clock, or on the host's.
    nodes: tuple[str, ...] = ()
    count: int | None = None  # If set, the scheduler chooses the nodes, and replaces sick ones.
    attrs: dict[str, Scalar] = {}
    where: str = ""  # Without a count, the nodes are those that matched when it was set.
    users: tuple[str, ...] | None = None
    owner: str | None = None  # The user who made it within the site's bounds. None for an admin's.
    parent_queue: str | None = None  # A user's has nodes of this queue, and counts as a job in it.
    project: str | None = None
    queue: str | None = None  # None for maintenance.
    image: str | None = None
    boot_methods: tuple[str, ...] = ()  # What a user's image needs of each node,
    disk_needed: int = 0  # as in a job.
    lead_s: float = 0  # How long before a window its nodes are taken, to build the image.
    block_passthrough: bool = False

    @property
    def end(self) -> float:
        return self.start + self.duration_s

    @property
    def own_queue(self) -> str:
        return f"R.{self.name}"

    @property
    def is_maintenance(self) -> bool:
        return self.queue is None

    @property
    def keeps_local_time(self) -> bool:
        return bool(self.cycle_s) and (self.cycle_s or 0) % DAY_S == 0

    def is_for(self, queue: str, user: str) -> bool:
        return queue == self.queue and (not self.users or user in self.users)

    def windows(self, after: float) -> Iterator[Window]:
        """Those that end after this time. For a recurring reservation, they never stop."""
        if not self.cycle_s:
            if self.end > after:
                yield Window(self.start, self.end)
            return
        skipped = max(int((after - self.end) // self.cycle_s) - 1, 0)
        for start in self._starts(skipped, self.cycle_s):
            if start + self.duration_s > after:
                yield Window(start, start + self.duration_s)

    def shown(self, time: float) -> str:
        """A time in the zone of whoever made the reservation, as setres reads it."""
        return as_typed(time, self.zone)

    def wall_start(self, number: int) -> datetime:
        first = wall_time(self.start, zone_named(self.zone))
        return first + timedelta(seconds=number * (self.cycle_s or 0))

    def _starts(self, skipped: int, cycle_s: float) -> Iterator[float]:
        if not self.keeps_local_time:
            yield from (self.start + number * cycle_s for number in count(skipped))
        if not skipped:
            yield self.start
        # Adding to a time with a zone moves its wall clock.
        first = datetime.fromtimestamp(self.start, zone_named(self.zone))
        cycle = timedelta(seconds=cycle_s)
        for number in count(skipped or 1):
            yield (first + number * cycle).timestamp()


class Notice(Struct, frozen=True, gc=False, omit_defaults=True):
    """What a user is told when an admin or the scheduler has changed their reservation."""

    time: float
    user: str
    reservation: str
    text: str  # A sentence that names the reservation.
    expires: float
    is_mailed: bool = False  # The queue-manager has it, and mails it if the site has a server.


class Booking(Struct, frozen=True, gc=False, omit_defaults=True):
    """What the system daemon is told of a node's present or next reservation."""

    name: str
    begins: float  # From here the node is kept free, which is before `start` if it has an image.
    start: float
    end: float
    queue: str | None = None
    image: str | None = None
    users: tuple[str, ...] | None = None
    project: str | None = None  # Its jobs must be charged to this.

    def is_for(self, queue: str | None, user: str, project: str | None = None) -> bool:
        """Another scheduler names no project, but jobs in its own queue have had theirs checked."""
        is_charged = self.project in (None, project) or queue == f"R.{self.name}"
        is_open = is_charged and (not self.users or user in self.users)
        return is_open and queue is not None and queue == self.queue

    def is_maintenance_at(self, time: float) -> bool:
        return self.queue is None and self.start <= time < self.end

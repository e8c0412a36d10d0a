"""Reserving nodes from Python."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any, NamedTuple

from cobaltlike.client._connection import Connection
from cobaltlike.client._needs import Moment, epoch_of, listed
from cobaltlike.faults import Fault
from cobaltlike.parsing.durations import parse_duration
from cobaltlike.parsing.text import is_name, quoted

Length = str | float | timedelta

_FIELDS = dict.fromkeys(
    [
        "name",
        "res_id",
        "queue",
        "start",
        "duration",
        "partitions",
        "kernel",
        "project",
        "users",
        "owner",
    ],
    "*",
)


class FreeTime(NamedTuple):
    """A reservation may start at `first`, and at each whole minute up to `last`. Both are epoch."""

    first: float
    last: float


@dataclass(frozen=True)
class Reservation:
    """A reservation as it was when it was looked up. Its jobs go to `queue`."""

    name: str
    queue: str
    start: float
    end: float
    hosts: tuple[str, ...]
    image: str | None
    project: str | None
    users: tuple[str, ...]
    owner: str | None  #: None for one that an admin has made.
    _id: int = field(repr=False)
    _scheduler: Connection = field(repr=False, compare=False)

    def change(
        self,
        *,
        nodes: int | None = None,
        duration: Length | None = None,
        start: Moment | None = None,
    ) -> "Reservation":
        """Returns it as it is afterwards."""
        updates = _spec(nodes, duration, start) | {"defer": False}
        rows = self._scheduler.call("set_reservations", [_FIELDS | self._key()], updates)
        if not rows:
            raise Fault(f"reservation {self.name} is over")
        return _reservation(rows[0], self._scheduler)

    def release(self) -> None:
        """Give it back, if it is not over."""
        self._scheduler.call("del_reservations", [self._key()])

    def _key(self) -> dict[str, Any]:
        """A later reservation may have the same name."""
        return {"name": self.name, "res_id": self._id}


class Reserving:
    """The methods of a Cluster that are about reservations."""

    _scheduler: Connection

    def reserve(
        self,
        name: str,
        nodes: int,
        duration: Length,
        start: Moment = "now",
        *,
        where: str | None = None,
        image: str | None = None,
        queue: str | None = None,
        project: str | None = None,
        users: Sequence[str] = (),
    ) -> Reservation:
        """Reserve so many nodes, as setres does. A clash's Fault names the earliest start."""
        if not is_name(name):  # "*" would ask for a field.
            raise Fault(f"{quoted(name)} is not a name for a reservation")
        from cobaltlike.parsing.local_time import own_zone_name  # Slow to import.

        spec = _spec(
            nodes, duration, start, where=where, kernel=image, queue=queue, project=project
        )
        spec |= {"name": name, "users": listed("users", users), "timezone": own_zone_name()}
        spec["users"] = spec["users"] or None
        (row,) = self._scheduler.call("add_reservations", [_FIELDS | spec])
        return _reservation(row, self._scheduler)

    def free(
        self,
        nodes: int,
        duration: Length,
        start: Moment | None = None,
        *,
        where: str | None = None,
        image: str | None = None,
        queue: str | None = None,
        project: str | None = None,
    ) -> list[FreeTime]:
        """When `reserve` would accept these, from `start` on. Raises Fault if you may not."""
        spec = _spec(
            nodes, duration, start, where=where, kernel=image, queue=queue, project=project
        )
        reply = self._scheduler.call("get_free_times", spec)
        if reply["refusal"]:
            raise Fault(reply["refusal"])
        return [FreeTime(**period) for period in reply["starts"]]

    def reservations(self) -> list[Reservation]:
        """Everybody's reservations, by their starts."""
        rows = self._scheduler.call("get_reservations", [_FIELDS])
        return [_reservation(row, self._scheduler) for row in rows]

    def reservation_notices(self) -> list[str]:
        """What an admin or the scheduler has lately done to your reservations, the oldest first."""
        return [notice["text"] for notice in self._scheduler.call("get_reservation_notices")]


def _spec(
    nodes: int | None, duration: Length | None, start: Moment | None, **others: str | None
) -> dict[str, Any]:
    spec = {"nodecount": nodes, "duration": _seconds(duration), "start": epoch_of(start, "start")}
    return {key: value for key, value in (spec | others).items() if value is not None}


def _seconds(duration: Length | None) -> float | None:
    """Text is read as by setres -d, and a number is minutes, as for a walltime."""
    if isinstance(duration, timedelta):
        return duration.total_seconds()
    if not isinstance(duration, str):
        return duration and duration * 60
    try:
        return parse_duration(duration, bare_unit_s=60)
    except ValueError as error:
        raise Fault(f"duration: {error}") from None


def _reservation(row: dict[str, Any], scheduler: Connection) -> Reservation:
    return Reservation(
        name=row["name"],
        queue=row["queue"],
        start=row["start"],
        end=row["start"] + row["duration"],
        hosts=tuple(row["partitions"].split(":")),
        image=row["kernel"],
        project=row["project"],
        users=tuple(row["users"].split(":")) if row["users"] else (),
        owner=row["owner"],
        _id=row["res_id"],
        _scheduler=scheduler,
    )

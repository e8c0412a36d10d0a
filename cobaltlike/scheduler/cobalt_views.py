"""Reservations in Cobalt's terms."""

from operator import attrgetter

from cobaltlike.model.reservations import Reservation
from cobaltlike.parsing.queries import View
from cobaltlike.timing.waiting import Clock

_PLAIN = ("name", "res_id", "cycle_id", "start", "project", "attrs", "block_passthrough")


def _whole(seconds: float | None) -> float | None:
    return int(seconds) if seconds and seconds == int(seconds) else seconds


def reservation_view(clock: Clock) -> View[Reservation]:
    return View(
        "name",
        {
            "tag": lambda one: "reservation",
            **{name: attrgetter(name) for name in _PLAIN},
            # Cobalt's nodelist needs text. No queue can have this name.
            "queue": lambda one: one.queue or "(maintenance)",
            "duration": lambda one: _whole(one.duration_s),
            "cycle": lambda one: _whole(one.cycle_s),
            "timezone": attrgetter("zone"),
            "partitions": lambda one: ":".join(one.nodes),
            "where": lambda one: one.where or None,
            "nodecount": attrgetter("count"),
            "resource_list": lambda one: {"nodect": len(one.nodes), "nproc": len(one.nodes)},
            "users": lambda one: ":".join(one.users) if one.users else None,
            "owner": attrgetter("owner"),
            "parent_queue": attrgetter("parent_queue"),
            "kernel": attrgetter("image"),
            "maintenance": lambda one: one.queue is None,
            "active": lambda one: one.start <= clock.seconds() < one.end,
        },
    )

"""Which reservations overlap in time, and which nodes that leaves."""

import math
from collections.abc import Iterable, Iterator
from datetime import datetime
from functools import lru_cache
from itertools import islice

from cobaltlike.model.reservations import DAY_S, Reservation
from cobaltlike.parsing.local_time import instant, wall_time, zone_named
from cobaltlike.planner.masks import pick
from cobaltlike.planner.requests import RequestBuilder

#: Two recurring reservations are compared for so many windows of the rarer one.
COMPARED_WINDOWS = 1000

_CLOCK_CHECK_S = 3660 * DAY_S
#: No zone's daylight saving moves its clocks further.
SHIFT_S = 2 * 3600
_EPOCH = datetime(1970, 1, 1)


def first_overlap(one: Reservation, other: Reservation, now: float) -> float | None:
    """The first time from now on at which both are active, or None."""
    if _never_overlap(one, other):
        return None
    rare, frequent = sorted((one, other), key=lambda each: -(each.cycle_s or float("inf")))
    for window in islice(rare.windows(max(now, frequent.start)), COMPARED_WINDOWS):
        other_window = next(frequent.windows(max(window.start, now)), None)
        if other_window and other_window.start < window.end:
            return max(window.start, other_window.start, now)
    return None


def _never_overlap(one: Reservation, other: Reservation) -> bool:
    """Whether the cycles alone show that two never meet. This spares comparing their windows."""
    if not (one.cycle_s and other.cycle_s) or one.cycle_s % 1 or other.cycle_s % 1:
        return False
    # Whichever two windows are taken, their starts differ by the same amount, modulo this.
    period_s = math.gcd(int(one.cycle_s), int(other.cycle_s))
    margin_s = SHIFT_S * (one.keeps_local_time + other.keeps_local_time)
    lag_s = (other.start - one.start) % period_s
    if one.duration_s + margin_s <= lag_s <= period_s - other.duration_s - margin_s:
        return True
    if not (one.keeps_local_time and other.keeps_local_time and one.zone == other.zone):
        return False
    start, length_s = _on_the_wall_clock(one.start, one.duration_s, one.cycle_s, one.zone)
    other_start, other_length_s = _on_the_wall_clock(
        other.start, other.duration_s, other.cycle_s, other.zone
    )
    return length_s <= (other_start - start) % period_s <= period_s - other_length_s


@lru_cache(maxsize=4096)
def _on_the_wall_clock(
    start: float, duration_s: float, cycle_s: float, zone_name: str | None
) -> tuple[float, float]:
    """A recurring window's start by its zone's clock, and the most that it lasts by that clock.

    That is more than its duration if the clocks ever go forward during a window.
    """
    zone = zone_named(zone_name)
    timing = Reservation(
        name="", res_id=0, start=start, duration_s=duration_s, cycle_s=cycle_s, zone=zone_name
    )
    first = (wall_time(start, zone) - _EPOCH).total_seconds()
    lengths_s = (
        (wall_time(window.end, zone) - _EPOCH).total_seconds() - first - number * cycle_s
        for number, window in enumerate(islice(timing.windows(start), COMPARED_WINDOWS))
    )
    return first, max(duration_s, round(max(lengths_s), 3))


def overlapping(
    reservation: Reservation, others: Iterable[Reservation], now: float
) -> Iterator[tuple[Reservation, float]]:
    """The other reservations that overlap this one in time, each with the first such time."""
    for other in others:
        if other.name != reservation.name and (time := first_overlap(reservation, other, now)):
            yield other, time


def sharing_nodes(
    reservation: Reservation, others: Iterable[Reservation], now: float
) -> Iterator[tuple[Reservation, float]]:
    """As `overlapping`, but only those that have a node in common with it."""
    nodes = set(reservation.nodes)
    return overlapping(reservation, (one for one in others if not nodes.isdisjoint(one.nodes)), now)


def require_sound_clock(reservation: Reservation) -> None:
    """Raises ValueError if a window would start at a time that the clocks skip or repeat."""
    if reservation.keeps_local_time and reservation.cycle_s:
        zone = zone_named(reservation.zone)
        for number in range(int(_CLOCK_CHECK_S // reservation.cycle_s) + 1):
            instant(reservation.wall_start(number), zone)


def choose_nodes(
    reservation: Reservation, builder: RequestBuilder, taken: Iterable[str]
) -> list[str]:
    """Nodes for a reservation by count: its healthy ones, filled up as far as possible."""
    machine = builder.machine
    usable = machine.in_service & machine.having(reservation.attrs) & ~machine.mask(taken)
    begins = reservation.start - reservation.lead_s
    on_time = machine.free | sum(nodes for time, nodes in builder.releases() if time <= begins)
    preferences = (machine.mask(reservation.nodes), on_time, builder.plain(reservation.attrs))
    return machine.names(pick(usable, reservation.count or 0, preferences))

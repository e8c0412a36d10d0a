"""Finding and listing reservations."""

import time
from typing import Any

from cobaltlike.cli.common.output import hosts, print_json, print_table
from cobaltlike.client._connection import Connection
from cobaltlike.faults import Fault
from cobaltlike.parsing.durations import as_clock
from cobaltlike.parsing.text import quoted, suggestion

_FIELDS = (
    *("name", "queue", "users", "start", "duration", "cycle", "timezone", "partitions"),
    *("nodecount", "attrs", "kernel", "maintenance", "active", "project", "res_id", "cycle_id"),
    *("block_passthrough", "where", "owner", "parent_queue"),
)
#: Cobalt's columns and then ours, each with the least detail at which it is shown.
_COLUMNS = {
    **dict.fromkeys(["Reservation", "Queue", "User", "Start", "Duration"], 0),
    **dict.fromkeys(["End Time", "Cycle Time"], 1),
    **dict.fromkeys(["Passthrough", "Partitions"], 0),
    **dict.fromkeys(["Project", "ResID", "CycleID"], 2),
    **dict.fromkeys(["Remaining", "T-Minus"], 0),
    **dict.fromkeys(["Image", "Zone"], 2),
}
_DAY_S = 86400


def find(scheduler: Connection, names: list[str]) -> list[dict[str, Any]]:
    """These reservations, or all of them."""
    everyone = scheduler.call("get_reservations", [dict.fromkeys(_FIELDS, "*")])
    known = [one["name"] for one in everyone]
    for name in names:
        if name not in known:
            notices = scheduler.call("get_reservation_notices")
            last = next(
                (f"your {one['text']}" for one in reversed(notices) if one["name"] == name), ""
            )
            hint = "" if last else suggestion(name, known)
            raise Fault(f"there is no reservation {quoted(name)}{hint}", hint=last)
    return [one for one in everyone if one["name"] in (names or known)]


def show(
    reservations: list[dict[str, Any]], as_json: bool, detail: int = 0, with_zone: bool = True
) -> None:
    if as_json:
        print_json(reservations)
        return
    columns = _COLUMNS | ({"Image": 0} if any(one["kernel"] for one in reservations) else {})
    columns |= {"Where": 1} if any(one["where"] for one in reservations) else {}
    columns |= {"Owner": 0} if any(one["owner"] for one in reservations) else {}
    columns |= (
        {"Project": 0} if any(one["owner"] and not one["users"] for one in reservations) else {}
    )
    headers = [header for header, least in columns.items() if least <= detail]
    form = "%a %b %d %H:%M:%S %Y %z (%Z)" if with_zone else "%c"
    rows = (_cells(one, form, time.time()) for one in reservations)
    print_table(headers, ([row[header] for header in headers] for row in rows))


def _cells(one: dict[str, Any], form: str, now: float) -> dict[str, object]:
    start = one["start"]
    end = start + one["duration"]
    cycle_s = one["cycle"]
    cycle = cycle_s and (_hours(cycle_s) if cycle_s < _DAY_S else f"{cycle_s / _DAY_S:.1f} days")
    return {
        "Reservation": one["name"],
        "Queue": one["queue"],
        "User": str(one["users"]),
        "Start": time.strftime(form, time.localtime(start)),
        "Duration": _hours(one["duration"]),
        "End Time": time.strftime(form, time.localtime(end)),
        "Cycle Time": str(cycle),
        "Passthrough": "Blocked" if one["block_passthrough"] else "Allowed",
        "Partitions": hosts(one["partitions"].split(":")),
        "Project": str(one["project"]),
        "ResID": one["res_id"],
        "CycleID": one["cycle_id"],
        "Remaining": _countdown(end - now) if one["active"] else "inactive",
        "T-Minus": "active" if one["active"] else _countdown(start - now),
        "Image": one["kernel"],
        "Zone": one["timezone"],
        "Where": one["where"],
        "Owner": one["owner"],
    }


def _hours(seconds: float) -> str:
    """HH:MM, and the seconds only if there are any."""
    return as_clock(seconds).removesuffix(":00")


def _countdown(seconds: float) -> str:
    days, rest = divmod(int(max(seconds, 0)), _DAY_S)
    return f"{days}d {as_clock(rest)}" if days else as_clock(rest)

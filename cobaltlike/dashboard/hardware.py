"""The kinds of node, and when some of one kind are free."""

import math
import re
import shlex
from datetime import datetime, tzinfo
from typing import Any

from cobaltlike.dashboard.daemon_monitor import DaemonMonitor
from cobaltlike.faults import Code, Fault, Unavailable
from cobaltlike.inventory.headings import is_secret
from cobaltlike.parsing import fields
from cobaltlike.parsing.durations import as_words
from cobaltlike.parsing.local_time import zone_named
from cobaltlike.parsing.text import quoted
from cobaltlike.timing.waiting import Clock

Row = dict[str, Any]

#: We do not know who looks, so the scheduler is asked about a user who has no jobs and no project.
_STAND_IN = "nobody"
_LISTED_STARTS = 5
_READERS = {
    "nodes": ("nodes", fields.positive),
    "time": ("seconds", fields.minutes),
    "queue": ("queue", fields.name),
    "image": ("image", fields.image),
}


async def kinds(system: DaemonMonitor) -> list[Row]:
    """As `cobaltlike nodes types`, but no attribute that may be a login tells kinds apart."""
    types: list[Row] = await system.call("get_node_types")
    pairs = [pair for one in types for pair in one["attributes"].items()]
    secret = {key for key, value in pairs if is_secret(key, value)}
    if not secret:
        return types
    if keys := list(dict.fromkeys(key for key, _ in pairs if key not in secret)):
        return list(await system.call("get_node_types", keys))
    return [_merged(types)]


def _merged(types: list[Row]) -> Row:
    counts = {key: sum(one[key] for one in types) for key in ("in_service", "free")}
    nodes = [name for one in types for name in one["nodes"]]
    releases = sorted((r for one in types for r in one["releases"]), key=lambda r: r["time"])
    return {"attributes": {}, "where": None, "nodes": nodes, "releases": releases} | counts


async def when_free(
    system: DaemonMonitor,
    scheduler: DaemonMonitor,
    clock: Clock,
    /,
    *,
    nodes: str,
    time: str,
    where: str = "",
    queue: str = "default",
    image: str = "default",
    zone: str = "",
) -> Row:
    """When such a `job` would start, and when such a `reservation` could. Each has its `command`.

    `where` must be that of a kind. Any other could probe attributes that the page does not show.
    """
    given = {"nodes": nodes, "time": time, "queue": queue, "image": image}
    wish = fields.read(given, _READERS, Code.JOB, _READERS)
    try:
        local = zone_named(zone)
    except ValueError as error:
        raise Fault(str(error)) from None
    if where and where not in (one["where"] for one in await kinds(system)):
        raise Fault(f"no kind of node is selected by {quoted(where)}")
    wish["where"] = where
    return {
        "job": await _as_job(scheduler, wish),
        "reservation": await _as_reservation(scheduler, wish, clock.seconds(), local),
    }


async def _as_job(scheduler: DaemonMonitor, wish: Row) -> Row:
    spec = {"nodes": wish["nodes"], "walltime": as_words(wish["seconds"]), "kernel": wish["image"]}
    spec |= {"user": _STAND_IN, "mode": "interactive", "outputdir": "/"} | _selection(wish)
    words = ["qsub", "-I", "-n", str(wish["nodes"]), "-t", spec["walltime"], *_flags(wish)]
    command = shlex.join([*words, "--image", wish["image"]])
    return await _reply(scheduler, "test_job", spec) | {"command": command}


async def _as_reservation(
    scheduler: DaemonMonitor, wish: Row, now: float, zone: tzinfo | None
) -> Row:
    """The command's start has its offset, since the shell may be in another zone than the page."""
    spec = {"nodecount": wish["nodes"], "duration": math.ceil(wish["seconds"])} | _selection(wish)
    reply = await _reply(scheduler, "get_free_times", spec, _STAND_IN)
    if not reply.get("starts"):
        return reply
    first = reply["starts"][0]["first"]
    moment = datetime.fromtimestamp(first).astimezone(zone)
    start = "now" if first < now + 1 or first % 60 else moment.isoformat(" ", "minutes")
    words = ["-s", start, "-d", as_words(wish["seconds"]), "-N", str(wish["nodes"]), *_flags(wish)]
    command = f'setres -n "$(id -un)-{moment:%m%d-%H%M}" {shlex.join(words)}'
    return reply | {"starts": reply["starts"][:_LISTED_STARTS], "command": command}


def _selection(wish: Row) -> Row:
    return {key: wish[key] for key in ("queue", "where") if wish[key]}


def _flags(wish: Row) -> list[str]:
    where = ["--where", wish["where"]] if wish["where"] else []
    return where if wish["queue"] == "default" else [*where, "-q", wish["queue"]]


async def _reply(scheduler: DaemonMonitor, method: str, *arguments: object) -> Row:
    """A refusal of one way to get nodes is a part of the answer, and leaves the other standing."""
    try:
        reply = dict(await scheduler.call(method, *arguments))
    except Unavailable:
        raise
    except Fault as fault:
        reply = {"refusal": str(fault)}
    for key in ("reason", "refusal"):
        if reply.get(key):
            reply[key] = re.sub(rf"\b{_STAND_IN}\b", "a new user", reply[key])
    return reply

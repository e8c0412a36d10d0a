"""Say how each daemon is.

The exit status is 0 if all is well, 1 for a warning, and 2 if jobs cannot run because a daemon is
down, as Nagios and its kin expect.

examples:
  cobaltlike status
  cobaltlike status --json
"""

import os
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import msgspec

from cobaltlike.cli.common.arguments import Parser
from cobaltlike.cli.common.output import cell, hosts, print_json
from cobaltlike.client._connection import Connection
from cobaltlike.faults import Fault
from cobaltlike.host.sockets import DEFAULT_FOLDER, listener_pid
from cobaltlike.model.health import Health
from cobaltlike.parsing.durations import as_words
from cobaltlike.parsing.text import counted
from cobaltlike.parsing.urls import CONSOLE, IMAGE_STORE, LOCATOR

_LEVELS = ("ok", "warning", "down")
_TIMEOUT_S = 10
_NODES = [{"name": "*", "status": "*"}]
_JOBS = [{"jobid": "*", "state": "*"}]


class DaemonStatus(NamedTuple):
    """One line of the output: a daemon, its health, and the details."""

    daemon: str
    health: str
    detail: str


def main(program: str, arguments: list[str]) -> int:
    parser = Parser(program, __doc__)
    parser.add_json()
    options = parser.parse_args(arguments)
    reports = list(_reports(os.environ.get("COBALTLIKE_SERVER") or DEFAULT_FOLDER))
    if options.json:
        print_json([report._asdict() for report in reports])
    else:
        width = max(len(report.daemon) for report in reports)
        for daemon, health, detail in reports:
            print(f"{daemon:{width}}  {health:7}  {cell(detail)}")
    return max(map(_exit_status, reports))


def _exit_status(report: DaemonStatus) -> int:
    """Jobs can run without these three, so the worst that they can give is a warning."""
    level = _LEVELS.index(report.health)
    return min(level, 1) if report.daemon in ("dashboard", IMAGE_STORE, CONSOLE) else level


def _reports(server: str) -> Iterator[DaemonStatus]:
    yield from map(_ask, ("system", "queue-manager", "scheduler"))
    if "://" in server:
        yield from map(_ask, (LOCATOR, IMAGE_STORE))
        if _is_listed(CONSOLE):
            yield _ask(CONSOLE)
        return
    yield _forker(server)
    # A site need not have these. One that has ever run here has left its pid file.
    for name in (LOCATOR, IMAGE_STORE, CONSOLE, "dashboard"):
        if os.path.exists(Path(server, f"{name}.pid")):
            yield _ask(name)


def _is_listed(name: str) -> bool:
    try:
        return bool(Connection(LOCATOR, patience_s=0, timeout_s=_TIMEOUT_S).call("locate", name))
    except Fault:
        return False


def _forker(folder: str) -> DaemonStatus:
    try:
        if listener_pid(folder, "forker") is not None:
            return DaemonStatus("forker", "ok", "listening")
    except OSError as error:
        if isinstance(error, PermissionError):  # Its socket is for the daemons alone.
            return DaemonStatus("forker", "ok", "not checked: only an admin may ask it")
    return DaemonStatus("forker", "down", "forker is not running, so no script starts")


def _ask(name: str) -> DaemonStatus:
    daemon = Connection(name, patience_s=0, timeout_s=_TIMEOUT_S)
    try:
        health = msgspec.convert(daemon.call("get_health"), Health)
        facts, warnings = _work_of(name, daemon)
    except Fault as fault:
        return DaemonStatus(name, "down", str(fault))
    warnings += health.troubles()
    age = f"up {as_words(round(health.now - health.started))}"
    return DaemonStatus(name, "warning" if warnings else "ok", "; ".join([*warnings, *facts, age]))


def _work_of(name: str, daemon: Connection) -> tuple[list[str], list[str]]:
    """Facts, and warnings."""
    if name == "system":
        statuses = Counter(node["status"] for node in daemon.call("get_resources", _NODES))
        sick = statuses["quarantined"]
        warnings = [f"{counted(sick, 'node')} quarantined"] if sick else []
        return [_tally(statuses, "node")], warnings
    if name == "queue-manager":
        return [_tally(Counter(job["state"] for job in daemon.call("get_jobs", _JOBS)), "job")], []
    if name == "scheduler" and not daemon.call("sched_status"):
        return [], ["scheduling is disabled"]
    if name == CONSOLE:
        consoles = daemon.call("get_consoles")
        states = Counter("connected" if one["connected"] else "not connected" for one in consoles)
        failing = [one["node"] for one in consoles if one["problem"]]
        return [_tally(states, "console")], [f"no console on {hosts(failing)}"] if failing else []
    return [], []


def _tally(counts: Counter[str], noun: str) -> str:
    parts = ", ".join(f"{count} {state}" for state, count in counts.most_common())
    total = counted(counts.total(), noun)
    return f"{total} ({parts})" if parts else total

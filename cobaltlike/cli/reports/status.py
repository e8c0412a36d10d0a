"""Say how each daemon is.

The exit status is 0 if all is well, 1 for a warning, and 2 if jobs cannot run because a daemon is
down, as Nagios and its kin expect.

examples:
  cobaltlike status
  cobaltlike status --json
"""

import os
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

import msgspec

from cobaltlike.cli.common.arguments import Parser
from cobaltlike.cli.common.output import cell, hosts, print_json
from cobaltlike.client._connection import Connection
from cobaltlike.faults import Fault
from cobaltlike.host.sockets import DEFAULT_FOLDER, forker_answers
from cobaltlike.model.health import FORKER_TIMEOUT_S, HEALTH_TIMEOUT_S, Health
from cobaltlike.parsing.durations import as_words
from cobaltlike.parsing.text import counted
from cobaltlike.parsing.urls import CONSOLE, IMAGE_STORE, LOCATOR

_LEVELS = ("ok", "warning", "down")
_NODES = [{"name": "*", "status": "*", "activity": "*"}]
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
    reports = _reports(os.environ.get("COBALTLIKE_SERVER") or DEFAULT_FOLDER)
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


def _reports(server: str) -> list[DaemonStatus]:
    """All are asked at once, so that several that hang take no longer than one."""
    checks = [partial(_ask, name) for name in ("system", "queue-manager", "scheduler")]
    checks.append(partial(_forker, server))
    if "://" in server:
        others = [LOCATOR, IMAGE_STORE]
    else:  # A site need not have these. One that has ever run here has left its pid file.
        optional = (LOCATOR, IMAGE_STORE, CONSOLE, "dashboard")
        others = [name for name in optional if os.path.exists(Path(server, f"{name}.pid"))]
    checks += [partial(_ask, name) for name in others]
    with ThreadPoolExecutor(len(checks) + 1) as pool:
        answers = [pool.submit(check) for check in checks]
        if "://" in server and _is_listed(CONSOLE):
            answers.append(pool.submit(_ask, CONSOLE))
        return [answer.result() for answer in answers]


def _connect(name: str) -> Connection:
    return Connection(name, patience_s=0, timeout_s=HEALTH_TIMEOUT_S)


def _is_listed(name: str) -> bool:
    try:
        return bool(_connect(LOCATOR).call("locate", name))
    except Fault:
        return False


def _forker(server: str) -> DaemonStatus:
    try:
        is_up = _forker_answers(server)
    except Fault:
        return DaemonStatus("forker", "warning", "not checked: system cannot be asked about it")
    if is_up:
        return DaemonStatus("forker", "ok", "listening")
    return DaemonStatus("forker", "down", "forker is not running or hangs, so no script starts")


def _forker_answers(server: str) -> bool:
    if "://" not in server:
        with suppress(PermissionError):  # Its socket is for the daemons alone.
            return forker_answers(server, FORKER_TIMEOUT_S)
    return bool(_connect("system").call("check_forker"))


def _ask(name: str) -> DaemonStatus:
    daemon = _connect(name)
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
        statuses = Counter(map(_node_state, daemon.call("get_resources", _NODES)))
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


def _node_state(node: dict[str, str]) -> str:
    """As in nodelist, but more exact about idle nodes and those that are going down."""
    is_finer = node["activity"] in ("standby", "reserved", "draining")
    return node["activity" if is_finer else "status"]


def _tally(counts: Counter[str], noun: str) -> str:
    parts = ", ".join(f"{count} {state}" for state, count in counts.most_common())
    total = counted(counts.total(), noun)
    return f"{total} ({parts})" if parts else total
